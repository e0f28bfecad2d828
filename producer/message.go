package producer

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/IBM/sarama"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/internal/delivery/refusal"
	"github.com/pawl/pawl/internal/delivery/transport"
	"github.com/pawl/pawl/internal/usercode"
)

// SendMessage is Send for code that already builds sarama's messages. It runs
// m's encoders on the calling goroutine and copies what they return. It never
// writes to m: the partition, the offset and m.Metadata come in the [Result].
// An encoder's error is logged, so keep keys and values out of it.
func (s *NonTransactionalSender) SendMessage(ctx context.Context, m *sarama.ProducerMessage) error {
	if m == nil {
		return s.refuse(invalid("", "nil_message", errors.New("the message is nil")))
	}
	r, err := encode(m)
	if err != nil {
		return s.reject(r, Locator{}, s.unencodable(m.Topic, err))
	}
	return s.Send(ctx, r)
}

// unencodable blames the record for an encoder's error, unless that error points
// elsewhere: an encoder may ask a schema registry, which can be down.
func (s *NonTransactionalSender) unencodable(topic string, err error) *pawl.Error {
	if !refusal.BlamesRecord(s.settings.classifier.Classify(err)) {
		return s.judge(topic, -1, err)
	}
	return invalid(topic, "encoding_failed", err)
}

// encode returns m as a record that shares m's bytes.
func encode(m *sarama.ProducerMessage) (r Record, err error) {
	defer (&usercode.Func{Name: "an encoder"}).Catch(&err)
	r = Record{Topic: m.Topic, Timestamp: m.Timestamp, Partition: m.Partition, Metadata: m.Metadata}
	if m.Key != nil {
		if r.Key, err = m.Key.Encode(); err != nil {
			return r, fmt.Errorf("encoding its key: %w", err)
		}
	}
	if m.Value != nil {
		if r.Value, err = m.Value.Encode(); err != nil {
			return r, fmt.Errorf("encoding its value: %w", err)
		}
	}
	if len(m.Headers) > 0 {
		r.Headers = make([]Header, len(m.Headers))
		for i, h := range m.Headers {
			r.Headers[i] = Header{Key: string(h.Key), Value: h.Value}
		}
	}
	return r, nil
}

// unencoded is the error of an encoder that an interceptor has put into a message.
type unencoded struct{ error }

// interceptWith returns what passes a copy of a record through interceptors, or nil if there are none.
func interceptWith(interceptors []sarama.ProducerInterceptor) func(context.Context, Record) (Record, transport.Done, error) {
	if len(interceptors) == 0 {
		return nil
	}
	var turn sync.Mutex // sarama never runs interceptors side by side, so neither do we
	return func(_ context.Context, r Record) (_ Record, _ transport.Done, err error) {
		m := toMessage(r.clone())
		turn.Lock()
		defer turn.Unlock()
		defer (&usercode.Func{Name: "an interceptor", FatalAs: "interceptor_panicked"}).Catch(&err)
		for _, interceptor := range interceptors {
			interceptor.OnSend(m)
		}
		changed, err := encode(m)
		if err != nil {
			return r, nil, unencoded{err}
		}
		changed.Metadata, changed.Context = r.Metadata, r.Context
		return changed, nil, nil
	}
}

// clone returns a copy of r that shares no bytes with it.
func (r Record) clone() Record {
	r.Key, r.Value, r.Headers = bytes.Clone(r.Key), bytes.Clone(r.Value), slices.Clone(r.Headers)
	for i := range r.Headers {
		r.Headers[i].Value = bytes.Clone(r.Headers[i].Value)
	}
	return r
}

// toMessage returns r as a message that shares r's bytes. A nil ByteEncoder would count as a key.
func toMessage(r Record) *sarama.ProducerMessage {
	m := &sarama.ProducerMessage{Topic: r.Topic, Timestamp: r.Timestamp, Partition: r.Partition, Metadata: r.Metadata, Offset: -1}
	if r.Key != nil {
		m.Key = sarama.ByteEncoder(r.Key)
	}
	if r.Value != nil {
		m.Value = sarama.ByteEncoder(r.Value)
	}
	for _, h := range r.Headers {
		m.Headers = append(m.Headers, sarama.RecordHeader{Key: []byte(h.Key), Value: h.Value})
	}
	return m
}

// saramaPartitioner asks one of sarama's, about a message that it reuses.
type saramaPartitioner struct {
	inner      sarama.Partitioner
	message    sarama.ProducerMessage
	key, value sarama.ByteEncoder // pointers to these spare two allocations
}

func (p *saramaPartitioner) Partition(r *Record, l *transport.Layout) (int32, error) {
	m := &p.message
	m.Topic, m.Key, m.Value, m.Timestamp, m.Partition, m.Metadata = r.Topic, nil, nil, r.Timestamp, r.Partition, r.Metadata
	if p.key = r.Key; r.Key != nil {
		m.Key = &p.key
	}
	if p.value = r.Value; r.Value != nil {
		m.Value = &p.value
	}
	m.Headers = slices.Grow(m.Headers[:0], len(r.Headers))[:len(r.Headers)]
	for i, h := range r.Headers {
		m.Headers[i].Key, m.Headers[i].Value = append(m.Headers[i].Key[:0], h.Key...), h.Value
	}
	choices := l.All
	if len(l.Writable) < len(choices) {
		dynamic, ok := p.inner.(sarama.DynamicConsistencyPartitioner)
		if keepsKeys := ok && dynamic.MessageRequiresConsistency(m) || !ok && p.inner.RequiresConsistency(); !keepsKeys {
			choices = l.Writable
		}
	}
	choice, err := p.inner.Partition(m, int32(len(choices))) //nolint:gosec // a count of partitions
	if err != nil {
		return -1, err
	}
	return transport.Chosen(choices, int(choice))
}
