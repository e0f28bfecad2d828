package client

import (
	"context"
	"sync"
	"time"

	"github.com/IBM/sarama"
)

// rawSarama is an async producer with a count of the records in flight. It
// ignores contexts, as sarama does: a select would slow every Send.
type rawSarama struct {
	results
	cfg      Config
	producer sarama.AsyncProducer
	messages sync.Pool
	pending  sync.WaitGroup
	readers  sync.WaitGroup
}

// saramaMessage holds its encoders, so that pointing at them allocates nothing.
type saramaMessage struct {
	sarama.ProducerMessage
	key, value sarama.ByteEncoder
}

func saramaConfig(cfg Config, tuned bool) *sarama.Config {
	c := sarama.NewConfig()
	c.Producer.RequiredAcks = sarama.WaitForAll
	c.Producer.Idempotent = true
	c.Net.MaxOpenRequests = 1 // idempotence demands it
	c.Producer.Return.Successes = true
	c.Producer.Partitioner = sarama.NewMurmur2Partitioner
	if tuned && cfg.BarrierRecords > 0 {
		// Left alone, sarama sends a checkpoint's first records at once in small
		// requests, one round trip after another. This makes it one request.
		c.Producer.Flush.Messages = cfg.BarrierRecords
		c.Producer.Flush.Frequency = 20 * time.Millisecond
	}
	return c
}

func openSarama(cfg Config, tuned bool) (Client, error) {
	p, err := sarama.NewAsyncProducer(cfg.Brokers, saramaConfig(cfg, tuned))
	if err != nil {
		return nil, err
	}
	s := &rawSarama{cfg: cfg, producer: p}
	s.messages.New = func() any {
		m := &saramaMessage{}
		m.Topic, m.Key, m.Value, m.Metadata = cfg.Topic, &m.key, &m.value, m
		return m
	}
	s.readers.Go(func() {
		for m := range p.Successes() {
			s.messages.Put(m.Metadata)
			s.add(1, nil)
			s.pending.Done()
		}
	})
	s.readers.Go(func() {
		for failure := range p.Errors() {
			s.add(1, failure.Err)
			s.pending.Done()
		}
	})
	return s, nil
}

func (s *rawSarama) Send(_ context.Context, key, value []byte) error {
	m := s.messages.Get().(*saramaMessage)
	m.key, m.value = s.cfg.keep(m.key, m.value, key, value)
	m.Timestamp = time.Time{}
	s.pending.Add(1)
	s.producer.Input() <- &m.ProducerMessage
	return nil
}

func (s *rawSarama) Flush(context.Context) error {
	s.pending.Wait()
	return s.err()
}

func (s *rawSarama) Close(context.Context) error {
	s.producer.AsyncClose()
	s.readers.Wait()
	return s.err()
}
