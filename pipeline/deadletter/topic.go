package deadletter

import (
	"context"
	"fmt"
	"slices"
	"strconv"

	"github.com/pawl/pawl/classify"
	"github.com/pawl/pawl/pipeline"
	"github.com/pawl/pawl/producer"
)

// Topic writes dead letters to a Kafka topic, with their keys, values and headers,
// and with these headers added: pawl-dead-stream, pawl-dead-at, pawl-dead-topic,
// pawl-dead-error and, if the record had one, pawl-dead-timestamp-ms.
//
// A record that was too large needs a topic and a dialer with higher limits, and
// the topic should not be compacted, or Write fails and the stream stops. An outage
// restarts it.
type Topic struct {
	name string
	dial pipeline.Dialer

	turn   chan struct{} // full during a write; guards the rest
	sender *producer.NonTransactionalSender
	closed bool
}

// NewTopic returns a Topic that dials when it is first written to.
func NewTopic(name string, dial pipeline.Dialer) *Topic {
	return &Topic{name: name, dial: dial, turn: make(chan struct{}, 1)}
}

// Write returns nil once Kafka has acknowledged d. It is a [pipeline.DeadLetterFunc].
func (t *Topic) Write(ctx context.Context, d pipeline.DeadLetter) error {
	select {
	case t.turn <- struct{}{}:
		defer func() { <-t.turn }()
	case <-ctx.Done():
		return ctx.Err()
	}
	if t.closed {
		return producer.ErrClosed
	}
	r, reused := t.toRecord(d), t.sender != nil
	err := t.deliver(ctx, r)
	if err != nil && reused && ctx.Err() == nil && classify.Classify(err).Disposition != classify.Fatal {
		// The brokers forget a producer that has been idle for long.
		err = t.deliver(ctx, r)
	}
	return err
}

func (t *Topic) deliver(ctx context.Context, r producer.Record) (err error) {
	if t.sender == nil {
		if t.sender, err = t.dial(ctx); err != nil {
			return err
		}
	}
	if err = t.sender.Send(ctx, r); err == nil {
		err = t.sender.SnapshotState(ctx)
	}
	if err != nil {
		_ = t.sender.Close(ctx) // it repeats err
		t.sender = nil
	}
	return err
}

// Close waits for a write that is under way, and closes the sender.
func (t *Topic) Close(ctx context.Context) error {
	select {
	case t.turn <- struct{}{}: // preferred, even if ctx has ended
	default:
		select {
		case t.turn <- struct{}{}:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	defer func() { <-t.turn }()
	t.closed = true
	if t.sender == nil {
		return nil
	}
	return t.sender.Close(ctx)
}

// toRecord moves the timestamp to a header, since it may be what was wrong.
func (t *Topic) toRecord(d pipeline.DeadLetter) producer.Record {
	r := d.Record
	headers := append(slices.Clip(r.Headers),
		producer.Header{Key: "pawl-dead-stream", Value: []byte(d.Stream)},
		producer.Header{Key: "pawl-dead-at", Value: []byte(d.At.String())},
		producer.Header{Key: "pawl-dead-topic", Value: []byte(r.Topic)},
		producer.Header{Key: "pawl-dead-error", Value: fmt.Append(nil, d.Err)})
	if !r.Timestamp.IsZero() {
		headers = append(headers, producer.Header{Key: "pawl-dead-timestamp-ms", Value: strconv.AppendInt(nil, r.Timestamp.UnixMilli(), 10)})
	}
	return producer.Record{Topic: t.name, Key: r.Key, Value: r.Value, Headers: headers}
}
