package mocks

import (
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/IBM/sarama"

	"github.com/pawl/pawl/producer"
)

// arrivalTimeout is how long a Producer waits for a record that a test names.
const arrivalTimeout = 10 * time.Second

// Producer holds a sender's records until the test answers them, in any order.
// Records are numbered from 0 as they arrive. A method that names one waits up to
// 10 seconds for it, and then fails the test; so call them on the test's goroutine.
//
// Held records are like requests on the wire. Once the sender has latched, it hears
// their answers for another 400 ms, and then counts the rest as aborted.
type Producer struct {
	t    testing.TB
	fake *fake

	mu      sync.Mutex
	held    []*held
	acked   []producer.Record
	arrived chan struct{} // closed and replaced when held grows
}

type held struct {
	message  *sarama.ProducerMessage
	record   producer.Record
	answered bool
}

// NewProducer returns a sender, and the producer that holds its records. The
// sender is closed when the test ends.
func NewProducer(t testing.TB, opts ...producer.Option) (*producer.NonTransactionalSender, *Producer) {
	t.Helper()
	p := &Producer{t: t, arrived: make(chan struct{})}
	p.fake = newFake(func(_ *fake, m *sarama.ProducerMessage) {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.held = append(p.held, &held{message: m, record: toRecord(m)})
		close(p.arrived)
		p.arrived = make(chan struct{})
	})
	return adopt(t, p.fake, 0, opts), p
}

// Record returns record i.
func (p *Producer) Record(i int) producer.Record {
	p.t.Helper()
	return p.await(i).record
}

// Ack acknowledges the given records. When it returns, the sender knows.
func (p *Producer) Ack(records ...int) {
	p.t.Helper()
	for _, i := range records {
		p.answer(i, nil)
	}
}

// Fail fails record i with err. When it returns, the sender has latched.
func (p *Producer) Fail(i int, err error) {
	p.t.Helper()
	if err == nil {
		p.t.Fatalf("mocks: failing record %d takes an error", i)
	}
	p.answer(i, err)
}

// Acknowledged returns the acknowledged records, in the order of their answers.
func (p *Producer) Acknowledged() []producer.Record {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Clone(p.acked)
}

func (p *Producer) answer(i int, err error) {
	p.t.Helper()
	h := p.await(i)
	p.mu.Lock()
	twice, offset := h.answered, len(p.acked)
	if h.answered = true; err == nil && !twice {
		p.acked = append(p.acked, h.record)
	}
	p.mu.Unlock()
	if twice {
		p.t.Fatalf("mocks: record %d has had its answer", i)
	}
	p.fake.answer(h.message, int64(offset), err)
}

func (p *Producer) await(i int) *held {
	p.t.Helper()
	timer := time.NewTimer(arrivalTimeout)
	defer timer.Stop()
	for {
		p.mu.Lock()
		all, arrived := p.held, p.arrived
		p.mu.Unlock()
		if 0 <= i && i < len(all) {
			return all[i]
		}
		select {
		case <-arrived:
		case <-timer.C:
			p.t.Fatalf("mocks: record %d was never sent; %d were", i, len(all))
		}
	}
}
