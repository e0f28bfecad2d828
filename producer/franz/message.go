package franz

import (
	"context"
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/pawl/pawl/internal/delivery/engine"
	"github.com/pawl/pawl/internal/delivery/envelope"
)

// message is an envelope with franz-go's view of it.
//
// It may be reused once its promise has run. franz-go empties a batch, under the
// lock that it holds to encode one, before it queues the batch's promises, and
// reads nothing of a record after calling its promise.
type message struct {
	envelope.Envelope
	native    kgo.Record
	headers   []kgo.RecordHeader // for native's, which a hook may replace with a slice of its own
	placement placement
	engine    *dialled
	promise   func(*kgo.Record, error) // settle, bound once
}

// NewEnvelopes implements engine.Engine.
func (d *dialled) NewEnvelopes(n int) []*envelope.Envelope {
	messages, envelopes := make([]message, n), make([]*envelope.Envelope, n)
	for i := range messages {
		m := &messages[i]
		m.Carrier, m.engine, m.promise = m, d, m.settle
		envelopes[i] = &m.Envelope
	}
	return envelopes
}

// Load implements envelope.Carrier. Like AddHeader, it writes field by field: a literal is built on
// the stack and copied, and the processor stalls on reading what it has only just written.
func (m *message) Load(key, value []byte, timestamp time.Time, partition int32, headers, _ int) {
	m.placement.chosen, m.placement.err = false, nil // franz-go may still be asking the context itself
	m.headers = envelope.Refill(m.headers, headers)
	n := &m.native
	*n = kgo.Record{}
	n.Topic, n.Key, n.Value, n.Headers = m.Topic, key, value, m.headers
	n.Timestamp, n.Partition, n.Context = timestamp, partition, &m.placement
}

// AddHeader implements envelope.Carrier.
func (m *message) AddHeader(key string, value []byte) {
	i := len(m.native.Headers)
	m.native.Headers = m.native.Headers[:i+1]
	h := &m.native.Headers[i]
	h.Key, h.Value = key, value
}

// Submit implements envelope.Carrier.
func (m *message) Submit(trace context.Context) {
	m.placement.values = trace
	m.engine.inbox.Push(&m.Envelope)
}

// produce gives e to the client. Produce blocks only at its buffer's limits, which
// are out of reach.
func (d *dialled) produce(e *envelope.Envelope, now time.Time) bool {
	if !d.valve.Pass(e) {
		return false
	}
	m, _ := e.Carrier.(*message)
	if m.native.Timestamp.IsZero() {
		m.native.Timestamp = now
	}
	d.client.Produce(d.unbroken, &m.native, m.promise)
	return true
}

func (m *message) settle(r *kgo.Record, err error) {
	d := m.engine
	m.placement.values = nil // the hooks have run
	switch {
	case err == nil:
		d.sink.Acked(&m.Envelope, r.Partition, r.Offset)
	case m.placement.err != nil:
		d.sink.Failed(&m.Envelope, -1, m.placement.err)
	case errors.Is(err, context.Canceled) && d.unbroken.Err() != nil:
		d.sink.Aborted(&m.Envelope) // the record that halted the client latches, before or after this
	case d.life.Err() != nil && !isFinalAnswer(err):
		d.sink.Aborted(&m.Envelope)
	case m.placement.chosen:
		d.sink.Failed(&m.Envelope, r.Partition, d.explain(err))
	default:
		d.sink.Failed(&m.Envelope, -1, d.explain(err))
	}
}

// explain adds to a record's failure what the operator can do about it.
func (d *dialled) explain(err error) error {
	if errors.Is(err, kerr.MessageTooLarge) || errors.Is(err, kerr.RecordListTooLarge) {
		return engine.TooLarge(err, d.limitName, d.batchBytes)
	}
	return err
}
