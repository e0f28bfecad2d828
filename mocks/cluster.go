package mocks

import (
	"context"
	"slices"
	"sync"

	"github.com/IBM/sarama"

	"github.com/pawl/pawl/producer"
)

// Cluster stands in for Kafka under a pipeline: use its Dial method as the
// stream's Dial. It acknowledges records unless told otherwise, and its history
// spans all of its senders. It is safe for concurrent use.
type Cluster struct {
	mu      sync.Mutex
	records []producer.Record
	dials   int
	dialErr error
	judge   func(producer.Record) error
}

// NewCluster returns an empty cluster.
func NewCluster() *Cluster { return &Cluster{} }

// Dial returns a new sender, which the caller closes.
func (c *Cluster) Dial(_ context.Context, opts ...producer.Option) (*producer.NonTransactionalSender, error) {
	c.mu.Lock()
	c.dials++
	err := c.dialErr
	c.mu.Unlock()
	if err != nil {
		return nil, err
	}
	failed := false
	f := newFake(func(f *fake, m *sarama.ProducerMessage) {
		// As with a dialled sender, nothing lands behind a record that has failed.
		failed = failed || !c.receive(f, m)
	})
	return wrap(standIn{AsyncProducer: f}, opts)
}

// FailDials makes Dial return err. Nil heals it.
func (c *Cluster) FailDials(err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.dialErr = err
}

// FailRecords has judge see each record, and fails those for which it returns an
// error. Calls for one sender never overlap. A nil judge acknowledges everything.
func (c *Cluster) FailRecords(judge func(producer.Record) error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.judge = judge
}

// Records returns every acknowledged record in order, duplicates included.
func (c *Cluster) Records() []producer.Record {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Clone(c.records)
}

// Dials returns how often Dial was called.
func (c *Cluster) Dials() int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.dials
}

// receive answers m, and reports whether it was stored.
func (c *Cluster) receive(f *fake, m *sarama.ProducerMessage) bool {
	r := toRecord(m)
	c.mu.Lock()
	judge := c.judge
	c.mu.Unlock()
	if judge != nil {
		if err := judge(r); err != nil {
			f.answer(m, -1, err)
			return false
		}
	}
	c.mu.Lock()
	offset := len(c.records)
	c.records = append(c.records, r)
	c.mu.Unlock()
	f.answer(m, int64(offset), nil)
	return true
}
