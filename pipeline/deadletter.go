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

// deadLetters is what a stream remembers of its dead letters across attempts.
type deadLetters struct {
	turn         chan struct{} // full while one is handled; guards the rest
	streak       int           // since a record was last acknowledged
	acknowledged uint64        // the stream's count when the streak was last looked at
}

// reject handles a record that was found bad before it was sent.
func (a *attempt) reject(ctx context.Context, d DeadLetter) error {
	if a.DeadLetter == nil {
		return atFault(d, "mend it, or set a dead-letter handler")
	}
	if ctx.Err() != nil {
		return fault.SendCancelled(d.Record.Topic, ctx.Err())
	}
	if a.atCap() {
		// Good records may be on their way.
		if err := a.settle(); err != nil {
			return err
		}
	}
	return a.bury(d)
}

// settle waits until every record sent so far has its answer.
func (a *attempt) settle() error {
	if a.search != nil && a.search.active.Load() {
		return a.search.settle(a.work)
	}
	return a.sender.Load().SnapshotState(a.work)
}

func (a *attempt) atCap() bool {
	a.deadLetters.turn <- struct{}{}
	defer func() { <-a.deadLetters.turn }()
	return a.streak() >= a.maxDeadLetters
}

// streak counts the dead letters in a row. The caller has the turn.
func (a *attempt) streak() int {
	l := &a.deadLetters
	if acknowledged := a.board.read().Sender.Acknowledged; acknowledged != l.acknowledged {
		l.streak, l.acknowledged = 0, acknowledged
	}
	return l.streak
}

// bury hands d to the handler, which may finish within the grace period.
func (a *attempt) bury(d DeadLetter) error {
	if a.DeadLetter == nil {
		return atFault(d, "mend it, or set a dead-letter handler")
	}
	a.deadLetters.turn <- struct{}{}
	defer func() { <-a.deadLetters.turn }()
	if a.work.Err() != nil {
		return fault.SendCancelled(d.Record.Topic, a.work.Err())
	}
	if a.streak() >= a.maxDeadLetters {
		return atFault(d, fmt.Sprintf("the %d records before it were dead letters too, which is the cap", a.maxDeadLetters))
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
	a.deadLetters.streak++
	a.handled.Add(1)
	a.board.update(func(st *Status) { st.DeadLetters++ })
	a.log.Warn("a record went to the dead-letter handler", "record", describe(d), "error", d.Err.Error())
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
