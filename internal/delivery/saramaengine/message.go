package saramaengine

import (
	"cmp"
	"context"
	"errors"
	"strings"
	"time"

	"github.com/IBM/sarama"

	"github.com/pawl/pawl/internal/delivery/engine"
	"github.com/pawl/pawl/internal/delivery/envelope"
	"github.com/pawl/pawl/internal/delivery/inbox"
	"github.com/pawl/pawl/internal/oneline"
)

// spareKeyBytes is the room for headers' keys that a recycled message may always keep.
const spareKeyBytes = 64

// message is an envelope with sarama's view of it.
type message struct {
	envelope.Envelope
	native      sarama.ProducerMessage
	key, value  sarama.ByteEncoder
	inbox       *inbox.Inbox
	headerKeys  []byte
	partition   int32 // the record's own
	partitioned bool  // native.Partition is the partitioner's choice
}

func newEnvelopes(in *inbox.Inbox, n int) []*envelope.Envelope {
	messages, envelopes := make([]message, n), make([]*envelope.Envelope, n)
	for i := range messages {
		m := &messages[i]
		m.Carrier, m.inbox = m, in
		envelopes[i] = &m.Envelope
	}
	return envelopes
}

// Submit implements envelope.Carrier.
func (m *message) Submit(context.Context) { m.inbox.Push(&m.Envelope) }

// Load implements envelope.Carrier.
func (m *message) Load(key, value []byte, timestamp time.Time, partition int32, headers, keyBytes int) {
	// The whole message is replaced: sarama keeps retries and sequence numbers in its private fields.
	n := &m.native
	*n = sarama.ProducerMessage{
		Topic: m.Topic, Headers: envelope.Refill(n.Headers, headers), Timestamp: timestamp,
		Partition: partition, Offset: -1, Metadata: m,
	}
	m.key, m.value, m.partition, m.partitioned = key, value, partition, false
	// A nil encoder is null. A ByteEncoder of nil would count as a key, and send
	// all such records to one partition. The pointers spare two allocations.
	if key != nil {
		n.Key = &m.key
	}
	if value != nil {
		n.Value = &m.value
	}
	m.headerKeys = m.headerKeys[:0]
	// It is sized once, as earlier keys would keep what append leaves behind. And it is
	// never nil, or an empty key would be null.
	if room := cap(m.headerKeys); m.headerKeys == nil || room < keyBytes || room > 2*keyBytes+spareKeyBytes {
		m.headerKeys = make([]byte, 0, keyBytes)
	}
}

// AddHeader implements envelope.Carrier.
func (m *message) AddHeader(key string, value []byte) {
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
func explain(err error, cfg *sarama.Config, limitName string) error {
	switch {
	case err == nil:
		return errors.New("the producer reported a failure without a cause")
	case errors.Is(err, sarama.ErrMessageSizeTooLarge), errors.Is(err, sarama.ErrMessageSetSizeTooLarge):
		return engine.TooLarge(err, cmp.Or(limitName, "Producer.MaxMessageBytes"), cfg.Producer.MaxMessageBytes)
	}
	return err
}
