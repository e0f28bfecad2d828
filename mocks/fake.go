package mocks

import (
	"sync"

	"github.com/IBM/sarama"

	"github.com/pawl/pawl/producer"
)

// fake is as much of a sarama.AsyncProducer as a sender uses.
type fake struct {
	sarama.AsyncProducer // nil

	input     chan *sarama.ProducerMessage
	successes chan *sarama.ProducerMessage
	errors    chan *sarama.ProducerError

	mu     sync.RWMutex // read-locked over a result, so that its channel stays open
	closed bool
}

// newFake calls receive with each message, in order, until it is closed.
func newFake(receive func(*fake, *sarama.ProducerMessage)) *fake {
	f := &fake{
		input:     make(chan *sarama.ProducerMessage),
		successes: make(chan *sarama.ProducerMessage),
		errors:    make(chan *sarama.ProducerError),
	}
	go func() {
		for m := range f.input {
			receive(f, m)
		}
		f.mu.Lock()
		defer f.mu.Unlock()
		f.closed = true
		close(f.successes)
		close(f.errors)
	}()
	return f
}

func (f *fake) Input() chan<- *sarama.ProducerMessage     { return f.input }
func (f *fake) Successes() <-chan *sarama.ProducerMessage { return f.successes }
func (f *fake) Errors() <-chan *sarama.ProducerError      { return f.errors }
func (f *fake) IsTransactional() bool                     { return false }
func (f *fake) AsyncClose()                               { close(f.input) }

// answer gives m its result, and returns once the sender has taken that in.
func (f *fake) answer(m *sarama.ProducerMessage, offset int64, err error) {
	f.mu.RLock()
	defer f.mu.RUnlock()
	if f.closed {
		return
	}
	if err == nil {
		m.Offset = offset
		f.successes <- m
	} else {
		f.errors <- &sarama.ProducerError{Msg: m, Err: err}
	}
	// The sender reads results one at a time and ignores this one.
	f.successes <- nil
}

func toRecord(m *sarama.ProducerMessage) producer.Record {
	r := producer.Record{Topic: m.Topic, Timestamp: m.Timestamp, Partition: m.Partition, Metadata: m.Metadata}
	r.Key, _ = m.Key.(sarama.ByteEncoder)
	r.Value, _ = m.Value.(sarama.ByteEncoder)
	for _, h := range m.Headers {
		r.Headers = append(r.Headers, producer.Header{Key: string(h.Key), Value: h.Value})
	}
	return r
}
