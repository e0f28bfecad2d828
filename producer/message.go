package producer

import (
	"bytes"
	"context"
	"errors"
	"fmt"

	"github.com/IBM/sarama"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/internal/delivery/refusal"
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
		return s.refuse(s.unencodable(m.Topic, err))
	}
	return s.Send(ctx, r)
}

// unencodable blames the record for an encoder's error, unless that error points
// elsewhere: an encoder may ask a schema registry, which can be down.
func (s *NonTransactionalSender) unencodable(topic string, err error) *pawl.Error {
	if !refusal.BlamesRecord(s.settings.Classifier.Classify(err)) {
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

// HasInterceptors reports whether Send passes records through interceptors. They may
// change a record, so [NonTransactionalSender.Check] cannot tell what becomes of it.
func (s *NonTransactionalSender) HasInterceptors() bool { return len(s.interceptors) > 0 }

// intercepted returns what the interceptors make of r. sarama would run them
// again on every retry.
func (s *NonTransactionalSender) intercepted(r Record) (Record, error) {
	m := &sarama.ProducerMessage{Topic: r.Topic, Timestamp: r.Timestamp, Partition: r.Partition, Metadata: r.Metadata}
	if r.Key != nil {
		m.Key = sarama.ByteEncoder(bytes.Clone(r.Key))
	}
	if r.Value != nil {
		m.Value = sarama.ByteEncoder(bytes.Clone(r.Value))
	}
	for _, h := range r.Headers {
		m.Headers = append(m.Headers, sarama.RecordHeader{Key: []byte(h.Key), Value: bytes.Clone(h.Value)})
	}
	if err := s.intercept(m); err != nil {
		return r, s.refuse(failure(r.Topic, -1, err))
	}
	changed, err := encode(m)
	if err != nil {
		return r, s.refuse(s.unencodable(r.Topic, err))
	}
	changed.Metadata, changed.Context = r.Metadata, r.Context
	return changed, nil
}

func (s *NonTransactionalSender) intercept(m *sarama.ProducerMessage) error {
	s.intercepting.Lock()
	defer s.intercepting.Unlock()
	return usercode.Func{Name: "an interceptor", FatalAs: "interceptor_panicked"}.Call(func() error {
		for _, interceptor := range s.interceptors {
			interceptor.OnSend(m)
		}
		return nil
	})
}
