package saramaengine

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/IBM/sarama"

	"github.com/pawl/pawl/internal/delivery/engine"
	"github.com/pawl/pawl/internal/delivery/envelope"
	"github.com/pawl/pawl/internal/delivery/inbox"
	"github.com/pawl/pawl/internal/fault"
)

// adopted runs a producer that the caller built. It may be a mock, so nothing is
// assumed: a message may get two results or none, and may be kept afterwards.
type adopted struct {
	life     context.Context
	producer sarama.AsyncProducer
	cfg      *sarama.Config
	sink     engine.Sink
	inbox    *inbox.Inbox
	mock     bool // see AdoptMock
	done     chan struct{}
	closed   atomic.Bool // by someone else; sarama's second close would panic out of reach

	// sent finds a message by identity, which leaves its Metadata to the caller's
	// own partitioner, interceptors and checkers.
	mu   sync.Mutex
	sent map[*sarama.ProducerMessage]*message
}

// Adopt returns the opener of an engine over p, which was built from cfg.
func Adopt(p sarama.AsyncProducer, cfg *sarama.Config) engine.Opener { return adopt(p, cfg, false) }

// AdoptMock is Adopt for a producer that stands in for a dialled one. The sender stops it
// when it latches, and reuses its envelopes, so p gets copies that it may keep.
func AdoptMock(p sarama.AsyncProducer, cfg *sarama.Config) engine.Opener { return adopt(p, cfg, true) }

func adopt(p sarama.AsyncProducer, cfg *sarama.Config, mock bool) engine.Opener {
	return func(_, life context.Context, s *engine.Settings, sink engine.Sink) (engine.Engine, error) {
		switch {
		case p == nil:
			return nil, refusal("the producer is nil")
		case cfg == nil:
			return nil, refusal("the config is nil: pass the one that the producer was built from")
		}
		if err := check(cfg, s); err != nil {
			return nil, err
		}
		if p.IsTransactional() {
			return nil, refusal("the producer has a Producer.Transaction.ID: the sender does not use transactions")
		}
		own := *cfg
		a := &adopted{
			life: life, producer: p, cfg: &own, sink: sink, inbox: inbox.New(), mock: mock,
			done: make(chan struct{}), sent: map[*sarama.ProducerMessage]*message{},
		}
		go a.run()
		return a, nil
	}
}

func (a *adopted) NewEnvelopes(n int) []*envelope.Envelope { return newEnvelopes(a.inbox, n) }
func (a *adopted) Traits() engine.Traits                   { return traits(a.cfg, a.mock) }
func (a *adopted) Done() <-chan struct{}                   { return a.done }

func (a *adopted) run() {
	defer close(a.done)
	var reader sync.WaitGroup
	defer reader.Wait()
	// If the owner closed the producer behind our back, a send on its Input or a
	// second close panics.
	defer func() {
		if recover() != nil {
			a.closedEarly()
		}
	}()
	reader.Go(a.read)
	a.inbox.Feed(a.life, a.put)
	if !a.closed.Load() {
		a.producer.AsyncClose()
	}
}

func (a *adopted) put(e *envelope.Envelope, _ time.Time) bool {
	// Checkers and partitioners expect what a caller would have written.
	m, _ := e.Carrier.(*message)
	native := &m.native
	native.Metadata = m.Metadata
	if m.key != nil {
		native.Key = m.key
	}
	if m.value != nil {
		native.Value = m.value
	}
	if a.mock {
		native = m.clone()
	}
	a.mu.Lock()
	a.sent[native] = m
	a.mu.Unlock()
	select {
	case a.producer.Input() <- native:
		return true
	case <-a.life.Done():
		return false
	}
}

// clone returns a copy of m's message that shares no bytes with it.
func (m *message) clone() *sarama.ProducerMessage {
	c := m.native
	if m.key != nil {
		c.Key = slices.Clone(m.key)
	}
	if m.value != nil {
		c.Value = slices.Clone(m.value)
	}
	c.Headers = nil
	for _, h := range m.native.Headers {
		c.Headers = append(c.Headers, sarama.RecordHeader{Key: slices.Clone(h.Key), Value: slices.Clone(h.Value)})
	}
	return &c
}

func (a *adopted) read() {
	successes, failures := a.producer.Successes(), a.producer.Errors()
	var acked []*sarama.ProducerMessage
	var failed []*sarama.ProducerError
	for successes != nil || failures != nil {
		acked, failed = acked[:0], failed[:0]
		select {
		case m, ok := <-successes:
			if acked = append(acked, m); !ok {
				successes = nil
			}
		case f, ok := <-failures:
			if failed = append(failed, f); !ok {
				failures = nil
			}
		}
		// With buffered channels, select loses the order of results. Take all that
		// are ready, so that an earlier success is not held back by a later failure,
		// and a failure is not hidden by a success for the same message.
		for range len(successes) {
			acked = append(acked, <-successes)
		}
		for range len(failures) {
			failed = append(failed, <-failures)
		}
		a.settle(acked, failed)
		if successes == nil || failures == nil {
			a.closedEarly()
		}
	}
}

func (a *adopted) settle(acked []*sarama.ProducerMessage, failed []*sarama.ProducerError) {
	lost := make([]*message, len(failed))
	for i, f := range failed {
		if f != nil {
			lost[i] = a.claim(f.Msg)
		}
	}
	for _, native := range acked {
		if m := a.claim(native); m != nil {
			a.sink.Acked(&m.Envelope, native.Partition, native.Offset)
		}
	}
	for i, f := range failed {
		switch m := lost[i]; {
		case f == nil:
		case m == nil && a.life.Err() != nil:
		case m == nil:
			a.sink.Broken("", -1, explain(f.Err, a.cfg, ""))
		case a.life.Err() != nil:
			a.sink.Aborted(&m.Envelope)
		default:
			// Whether the partitioner ran shows only if it changed something.
			partition := int32(-1)
			if f.Msg.Partition != m.partition {
				partition = f.Msg.Partition
			}
			a.sink.Failed(&m.Envelope, partition, explain(f.Err, a.cfg, ""))
		}
	}
}

// claim returns the message behind native, the first time only.
func (a *adopted) claim(native *sarama.ProducerMessage) *message {
	a.mu.Lock()
	defer a.mu.Unlock()
	m := a.sent[native]
	delete(a.sent, native)
	return m
}

func (a *adopted) closedEarly() {
	if a.life.Err() == nil {
		a.closed.Store(true)
		a.sink.Stopped(fault.Fatal("producer_closed", errors.New("the producer was closed while the sender was using it")))
	}
}
