package pipeline

import (
	"context"
	"fmt"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/classify"
	"github.com/pawl/pawl/internal/fault"
	"github.com/pawl/pawl/producer"
)

// DeadLetter is a record that is itself at fault: too large, invalid, with a bad
// timestamp, or rejected by its source. An outage, a refused credential or a batch
// that is merely too big never makes one.
type DeadLetter struct {
	Stream string
	// Record is as the source gave it. Its bytes are valid only during the call.
	Record producer.Record
	At     Locator
	// Err is a *pawl.Error that says what is wrong with the record.
	Err error
}

// DeadLetterFunc makes a dead letter durable. Nil lets the checkpoint pass the
// record, and an error stops the stream for good. Calls for one stream never
// overlap. After a restart, a record can come again.
//
// Package deadletter has one for a file and one for a topic.
type DeadLetterFunc func(ctx context.Context, d DeadLetter) error

// The cap on dead letters in a row is kept in two places, because a broker's refusal
// is known only long after the source has gone on to other records. A source's
// rejections count until it sends a record; refusals until one is acknowledged.

// refusals is the streak of records that brokers refused. It outlasts attempts,
// since each of a slow source's records can cause a replay.
type refusals struct {
	streak       int
	acknowledged uint64 // the stream's count at the last refusal
}

// next counts a refusal, and returns the length of the streak.
func (r *refusals) next(acknowledged uint64) int {
	if acknowledged != r.acknowledged {
		r.streak, r.acknowledged = 0, acknowledged
	}
	r.streak++
	return r.streak
}

// reject handles a record that was found bad before it was sent.
func (a *attempt) reject(ctx context.Context, d DeadLetter) error {
	if a.DeadLetter != nil && ctx.Err() != nil {
		return fault.SendCancelled(d.Record.Topic, ctx.Err())
	}
	if err := a.bury(d, int(a.rejected.Add(1))); err != nil {
		return err
	}
	a.handled.Add(1)
	return nil
}

// bury hands d, the last of a streak, to the handler, which may finish within the
// grace period.
func (a *attempt) bury(d DeadLetter, streak int) error {
	switch {
	case a.DeadLetter == nil:
		return atFault(d, "mend it, or set a dead-letter handler")
	case streak > a.maxDeadLetters:
		return atFault(d, fmt.Sprintf("the %d records before it were dead letters too, which is the cap", a.maxDeadLetters))
	}
	select {
	case a.burying <- struct{}{}:
		defer func() { <-a.burying }()
	case <-a.work.Done():
	}
	if a.work.Err() != nil {
		return fault.SendCancelled(d.Record.Topic, a.work.Err())
	}
	d.Stream = a.ID
	if err := guarded("the dead-letter handler", func() error { return a.DeadLetter(a.work, d) }); err != nil {
		v := a.classifier.Classify(err)
		v.Disposition, v.Code = classify.Fatal, "dead_letter_failed"
		return &pawl.Error{
			Code: pawl.CodeProduceDataFailed, Topic: d.Record.Topic, Partition: -1,
			Err: fault.Pin(fmt.Errorf("the dead-letter handler failed on %s: %w", describe(d), err), v),
		}
	}
	a.board.update(func(st *Status) { st.DeadLetters++ })
	a.log.Warn("a record went to the dead-letter handler", "at", d.At.String(), "error", d.Err.Error())
	return nil
}

// blamed marks the failure of a record that is known to be the one at fault, so
// that no search follows.
type blamed struct{ error }

func (b blamed) Unwrap() error { return b.error }

// atFault returns d's error with the record's name, and what follows from it.
func atFault(d DeadLetter, advice string) error {
	err := *withCode(pawl.CodeProduceDataFailed, d.Err)
	err.Err = blamed{fmt.Errorf("%s is at fault: %w; %s", describe(d), err.Err, advice)}
	return &err
}

// describe names a record without showing its bytes.
func describe(d DeadLetter) string {
	if at := d.At.String(); at != "" {
		return "the record at " + at
	}
	return fmt.Sprintf("the record with a key of %d bytes and a value of %d", len(d.Record.Key), len(d.Record.Value))
}
