package saramaengine

import (
	"errors"
	"strings"
	"time"

	"github.com/IBM/sarama"

	"github.com/pawl/pawl/internal/engine"
	"github.com/pawl/pawl/internal/oneline"
)

// keyRoom is how many bytes a recycled message may keep for each header's key.
const keyRoom = 128

// message is an envelope with sarama's view of it.
type message struct {
	engine.Envelope
	native      sarama.ProducerMessage
	key, value  sarama.ByteEncoder
	inbox       *engine.Inbox
	headerKeys  []byte
	partition   int32 // the record's own
	partitioned bool  // native.Partition is the partitioner's choice
}

func newEnvelopes(in *engine.Inbox, n int) []*engine.Envelope {
	messages, envelopes := make([]message, n), make([]*engine.Envelope, n)
	for i := range messages {
		m := &messages[i]
		m.Carrier, m.inbox = m, in
		envelopes[i] = &m.Envelope
	}
	return envelopes
}

// Submit implements engine.Carrier.
func (m *message) Submit() { m.inbox.Push(&m.Envelope) }

// Load implements engine.Carrier.
func (m *message) Load(key, value []byte, timestamp time.Time, partition int32, headers int) {
	n := &m.native
	n.Topic, n.Timestamp, n.Partition, n.Offset, n.Metadata = m.Topic, timestamp, partition, -1, m
	m.key, m.value, m.partition, m.partitioned = key, value, partition, false
	// A nil encoder is null. A ByteEncoder of nil would count as a key, and send
	// all such records to one partition. The pointers spare two allocations.
	n.Key, n.Value = nil, nil
	if key != nil {
		n.Key = &m.key
	}
	if value != nil {
		n.Value = &m.value
	}
	n.Headers, m.headerKeys = engine.Refill(n.Headers, headers), m.headerKeys[:0]
	if cap(m.headerKeys) > keyRoom*(cap(n.Headers)+1) {
		m.headerKeys = nil
	}
}

// AddHeader implements engine.Carrier.
func (m *message) AddHeader(key string, value []byte) {
	if m.headerKeys == nil {
		m.headerKeys = make([]byte, 0, 32) // an empty key must not be null
	}
	start := len(m.headerKeys)
	m.headerKeys = append(m.headerKeys, key...)
	end := len(m.headerKeys)
	m.native.Headers = append(m.native.Headers, sarama.RecordHeader{Key: m.headerKeys[start:end:end], Value: value})
}

// oneLine rewords an error that has a line for each broker, without the repeats.
func oneLine(err error) error {
	if err == nil || !strings.Contains(err.Error(), "\n") {
		return err
	}
	return &reworded{oneline.Join(err.Error()), err}
}

type reworded struct {
	text  string
	cause error
}

func (r *reworded) Error() string { return r.text }
func (r *reworded) Unwrap() error { return r.cause }

// explain adds to a record's failure what the operator can do about it.
func explain(err error, cfg *sarama.Config) error {
	switch {
	case err == nil:
		return errors.New("the producer reported a failure without a cause")
	case errors.Is(err, sarama.ErrMessageSizeTooLarge), errors.Is(err, sarama.ErrMessageSetSizeTooLarge):
		return engine.TooLarge(err, "Producer.MaxMessageBytes", cfg.Producer.MaxMessageBytes)
	}
	return err
}
