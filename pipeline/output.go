package pipeline

import (
	"context"
	"errors"
	"strconv"
	"strings"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/internal/fault"
	"github.com/pawl/pawl/internal/positions/commit"
	"github.com/pawl/pawl/producer"
)

// Output is where a source puts its records and positions during one call of
// Read. Its methods are safe for concurrent use.
//
// An error from Send, SendAt or Reject ends the attempt, and no later position is
// stored. So a source that ignores one loses nothing; it should just return it.
type Output struct {
	a      *attempt
	prefix *commit.Prefix
}

// Locator says where in its source a record lies, for whoever has to mend it. It
// need not be a position, which can cover many records.
type Locator struct {
	Name   string // such as "line"
	Number int64
}

// String returns, for example, "line 42". The zero Locator gives "".
func (l Locator) String() string {
	if l == (Locator{}) {
		return ""
	}
	return strings.TrimSpace(l.Name + " " + strconv.FormatInt(l.Number, 10))
}

// Send copies r and queues it for Kafka. It blocks while the buffer is full.
func (o *Output) Send(ctx context.Context, r producer.Record) error {
	return o.SendAt(ctx, r, Locator{})
}

// SendAt is Send with the place to report if the record proves to be bad.
func (o *Output) SendAt(ctx context.Context, r producer.Record, at Locator) error {
	a := o.a
	// Finding a bad record now spares a latch and a search.
	if err := a.sender.Load().Check(r); errors.Is(err, producer.ErrInvalidRecord) && !a.intercepted.Load() {
		return a.dropped(a.reject(ctx, DeadLetter{Record: r, At: at, Err: err}))
	}
	if err := a.send(ctx, &r, at); err != nil {
		return a.dropped(err)
	}
	a.handled.Add(1)
	if a.rejected.Load() != 0 {
		a.rejected.Store(0)
	}
	return nil
}

func (a *attempt) send(ctx context.Context, r *producer.Record, at Locator) error {
	if a.search != nil {
		if held, err := a.search.hold(ctx, *r, at); held || err != nil {
			return err
		}
	}
	return a.sender.Load().Send(ctx, *r)
}

// Reject reports input that can never become a good record; r holds what there is
// of it. With a dead-letter handler it returns nil once that has made r durable.
// Without one, the stream fails for good. cause must hold no key or value.
func (o *Output) Reject(ctx context.Context, r producer.Record, at Locator, cause error) error {
	if cause == nil {
		cause = errors.New("the source rejected it")
	}
	return o.a.dropped(o.a.reject(ctx, DeadLetter{Record: r, At: at, Err: fault.Wrap(pawl.CodeSourceFailed, fault.Fatal("bad_record", cause))}))
}

// Mark says that every send for the input up to position has returned. The
// position is stored after Kafka has acknowledged those records. Mark after the
// send: marking before it can lose that record.
//
// Mark never blocks, and is cheap enough for every record. A position takes up to
// 1 MiB.
func (o *Output) Mark(position string) error { return o.prefix.Mark(position) }

// Reserve is Mark for input that is handed to workers. Reserve positions in the
// source's order, and call release once every send for that piece of input has
// returned. A position is stored only after all before it have been released.
//
// A worker that gives up before its last send must not call release, so do not
// defer it. Read must wait for its workers.
func (o *Output) Reserve(position string) (release func()) { return o.prefix.Reserve(position) }

// Flush waits until the newest marked position is stored and confirmed. After
// Read's context has ended it still works for the grace period, given a context
// that has not: see [context.WithoutCancel]. If ctx ends first, nothing changes.
func (o *Output) Flush(ctx context.Context) error {
	a := o.a
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(a.work, cancel)()
	if a.search != nil {
		if err := a.search.settle(ctx); err != nil {
			return err
		}
	}
	err := a.committer.Flush(ctx)
	if ctx.Err() == nil {
		a.failUnlessCancelled(err)
	}
	return err
}

// DrainContext returns a context that outlasts Read's by the grace period. Use it for
// what should finish during a stop: the remaining sends for a piece of input, a last
// Flush, or a connection that Confirm needs.
func (o *Output) DrainContext() context.Context { return o.a.work }

// dropped ends the attempt if err, which it returns, kept a record from Kafka.
func (a *attempt) dropped(err error) error {
	if err != nil {
		a.leaveHole(err)
		a.failUnlessCancelled(err)
	}
	return err
}

// mark passes on a position that has nothing unfinished before it.
func (a *attempt) mark(position string, records uint64) error {
	a.mu.Lock()
	hole := a.hole
	a.mu.Unlock()
	if hole != nil {
		return hole
	}
	a.marked.Store(records)
	if a.search != nil && a.search.holdMark(heldMark{position, records}) {
		return nil
	}
	return a.commit(position, records)
}

// commit takes a barrier for position.
func (a *attempt) commit(position string, records uint64) error {
	err := a.committer.Mark(position, records)
	a.failUnlessCancelled(err)
	return err
}
