package pipeline

import (
	"context"
	"fmt"
	"time"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/classify"
	"github.com/pawl/pawl/internal/fault"
	"github.com/pawl/pawl/internal/usercode"
	"github.com/pawl/pawl/producer"
)

// DeadLetter is a record that is itself at fault: too large, invalid, with a bad
// timestamp, or rejected by its source. An outage, a refused credential or a batch
// that is merely too big never makes one.
type DeadLetter struct {
	Stream string
	// Record is as the source gave it, but see [producer.BadRecord]. Its bytes are valid only during the call.
	Record producer.Record
	At     Locator
	// Err is a *pawl.Error that says what is wrong with the record.
	Err error
}

// DeadLetterFunc makes a dead letter durable. Nil lets the checkpoint pass the
// record. An error that may pass restarts the stream. One that is FATAL, or that the
// classifier does not know, stops it for good.
// Calls for one stream never overlap. After a restart, a record can come again.
//
// Package deadletter has one for a file and one for a topic.
type DeadLetterFunc func(ctx context.Context, d DeadLetter) error

// The cap on dead letters in a row is kept in two places, because a broker's refusal
// is known only long after the source has gone on to other records. A source's
// rejections count until it sends a record; refusals until one is acknowledged.

// handlerTimeout is how long the handler has to return once the attempt has been aborted.
const handlerTimeout = 900 * time.Millisecond

// reject handles a record that was found bad before it was sent.
func (o *Output) reject(ctx context.Context, d DeadLetter) error {
	if o.runner.stream.DeadLetter != nil && ctx.Err() != nil {
		return fault.SendCancelled(d.Record.Topic, ctx.Err())
	}
	if err := o.deadLetter(d, int(o.rejected.Add(1))); err != nil {
		return err
	}
	o.handled.Add(1)
	return nil
}

// badRecord is the sender's handler for the record that a broker has refused.
func (a *attempt) badRecord(bad producer.BadRecord) error {
	a.settingAside.Lock()
	defer a.settingAside.Unlock()
	return a.out.deadLetterHeld(DeadLetter{Record: bad.Record, At: Locator(bad.At), Err: bad.Err}, bad.Streak)
}

// deadLetterHeld is deadLetter for a sender or a search, which must end with its attempt. The record is
// their own copy, so the handler can be left running with it.
func (o *Output) deadLetterHeld(d DeadLetter, streak int) error {
	return usercode.Func{Name: "the dead-letter handler", Linger: handlerTimeout}.Await(o.drainCtx, func() error { return o.deadLetter(d, streak) })
}

// deadLetter hands d, the last of a streak, to the handler, which may finish within the
// grace period.
func (o *Output) deadLetter(d DeadLetter, streak int) error {
	r, ctx := o.runner, o.drainCtx
	switch limit := r.settings.maxDeadLetters; {
	case r.stream.DeadLetter == nil:
		return atFault(d, fault.ErrNeedsDeadLetters)
	case streak > limit:
		return atFault(d, fmt.Errorf("the %d records before it were dead letters too, which is the cap", limit))
	}
	select {
	case r.handlerTurn <- struct{}{}:
		defer func() { <-r.handlerTurn }()
	case <-ctx.Done():
	}
	if ctx.Err() != nil {
		return fault.SendCancelled(d.Record.Topic, ctx.Err())
	}
	if err := o.attempt.guard.check(); err != nil {
		return fault.WithCode(pawl.CodeProduceDataFailed, err)
	}
	d.Stream = r.stream.ID
	if err := (usercode.Func{Name: "the dead-letter handler"}).Call(func() error { return r.stream.handOver(ctx, d) }); err != nil {
		v := r.settings.classifier.Classify(err)
		if !v.Decided() {
			v.Disposition = classify.Fatal
		}
		v.Code = "dead_letter_failed"
		return &pawl.Error{
			Code: pawl.CodeProduceDataFailed, Topic: d.Record.Topic, Partition: -1,
			Err: settledFault{fault.Pin(fmt.Errorf("the dead-letter handler failed on %s: %w", describe(d), err), v)},
		}
	}
	r.status.update(func(st *Status) { st.DeadLetters++ })
	r.log.Warn("a record went to the dead-letter handler", "at", d.At.String(), "error", d.Err.Error())
	return nil
}

func (s *Stream) handOver(ctx context.Context, d DeadLetter) error {
	if tell := s.Source.DeadLettered; tell != nil {
		if err := tell(ctx, d); err != nil {
			return err
		}
	}
	return s.DeadLetter(ctx, d)
}

// atFault returns d's error with the record's name, and what follows from it.
func atFault(d DeadLetter, advice error) error {
	err := *fault.WithCode(pawl.CodeProduceDataFailed, d.Err)
	v := err.Verdict()
	v.Disposition = classify.Fatal // whatever the broker's code says, it has followed this record
	err.Err = settledFault{fault.Pin(fmt.Errorf("%s is at fault: %w; %w", describe(d), err.Err, advice), v)}
	return &err
}

// describe names a record without showing its bytes.
func describe(d DeadLetter) string {
	if at := d.At.String(); at != "" {
		return "the record at " + at
	}
	return fmt.Sprintf("the record with a key of %d bytes and a value of %d", len(d.Record.Key), len(d.Record.Value))
}
