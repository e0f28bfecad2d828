package pipeline

import (
	"context"
	"errors"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/internal/fault"
	"github.com/pawl/pawl/internal/positions/commit"
	"github.com/pawl/pawl/internal/stream/lifecycle"
	"github.com/pawl/pawl/producer"
)

// Output is where a source puts its records and positions during one call of
// Read. Its methods are safe for concurrent use.
//
// An error from Send, SendAt or Reject ends the attempt, and no later position is
// stored. So a source that ignores one loses nothing; it should just return it.
type Output struct {
	attempt  *attempt
	runner   *runner
	sender   *producer.Sender
	drainCtx context.Context

	prefix    *commit.Prefix
	committer *commit.Committer
	position  string  // the last that the committer has stored
	search    *search // nil unless the attempt began with one

	// refusal is set once a record was left out, or Read has returned. No later record is sent,
	// and no later mark counts.
	refusal  atomic.Pointer[error]
	handled  atomic.Uint64 // records that a mark made now would cover
	marked   atomic.Uint64 // records behind the last mark
	stored   atomic.Uint64 // records behind the stored position
	rejected atomic.Int64  // records in a row that were found bad before they were sent

	// firstCommit runs before the attempt's first commit. Until then, offerStart can commit start.
	firstCommit sync.Once
	start       *string // the stored position, if the source has yet to hear that it is
}

func newOutput(a *attempt, do lifecycle.Read) *Output {
	o := &Output{attempt: a, runner: a.runner, sender: a.sender, drainCtx: a.drainCtx, position: do.From}
	o.prefix = commit.NewPrefix(o.handled.Load, o.mark)
	o.committer = commit.Start(commit.Config{Interval: a.runner.settings.interval, Store: o.store, Check: a.fenceCheck()})
	if do.Unconfirmed {
		o.start = &do.From
	}
	if a.runner.plan.needed() {
		o.search = newSearch(a, do.From)
	}
	return o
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
	if refusal := o.refusal.Load(); refusal != nil {
		return *refusal
	}
	held, err := o.search.hold(ctx, &r, at)
	if !held && err == nil {
		err = o.sender.SendAt(ctx, r, producer.Locator(at))
	}
	if err != nil {
		return o.dropped(firstCause(err))
	}
	o.handled.Add(1)
	if o.rejected.Load() != 0 {
		o.rejected.Store(0)
	}
	return nil
}

// Reject reports input that can never become a good record; r holds what there is
// of it. With a dead-letter handler it returns nil once that has made r durable.
// Without one, the stream fails for good. cause must hold no key or value.
func (o *Output) Reject(ctx context.Context, r producer.Record, at Locator, cause error) error {
	if refusal := o.refusal.Load(); refusal != nil {
		return *refusal
	}
	if cause == nil {
		cause = errors.New("the source rejected it")
	}
	return o.dropped(o.reject(ctx, DeadLetter{Record: r, At: at, Err: fault.Wrap(pawl.CodeSourceFailed, fault.Fatal("bad_record", cause))}))
}

// Mark says that every send for the input up to position has returned. The
// position is stored after Kafka has acknowledged those records. Mark after the
// send: marking before it can lose that record.
//
// Mark never blocks, and is cheap enough for every record. A position takes up to
// 1 MiB.
func (o *Output) Mark(position string) error { return o.prefix.Mark(position) }

// Reserve is Mark for input that your own goroutines send in any order, which can leave a
// key with an old value; [Output.RunWorkers] keeps the order. Reserve positions in the
// source's order, and call release once every send for that piece of input has
// returned. A position is stored only after all before it have been released.
//
// A worker that gives up before its last send must not call release, so do not
// defer it. Read must wait for its workers. A record counts as progress, for the restart
// budget, once every reservation that was open when it was sent has been released.
func (o *Output) Reserve(position string) (release func()) { return o.prefix.Reserve(position) }

// Flush waits until the newest marked position is stored and confirmed. After
// Read's context has ended it still works for the grace period, given a context
// that has not: see [context.WithoutCancel]. If ctx ends first, nothing changes.
func (o *Output) Flush(ctx context.Context) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(o.drainCtx, cancel)()
	o.offerStart()
	err := o.committer.Flush(ctx)
	if ctx.Err() == nil {
		return o.dropped(err)
	}
	return err
}

// DrainContext returns a context that outlasts Read's by the grace period. Use it for
// what should finish during a stop: the remaining sends for a piece of input, a last
// Flush, or a connection that Confirm needs.
func (o *Output) DrainContext() context.Context { return o.drainCtx }

// GuardWrites has check asked before each write to a broker's socket, for the rest of this call
// of Read and its drain. If it returns an error, nothing is written and the attempt fails with
// that error. It is for a source whose right to its input can run out, such as a group's member
// that was frozen. check must not block.
func (o *Output) GuardWrites(check func() error) { o.attempt.guard.setSourceCheck(check) }

// Report replaces what the stream's [Status] shows about its source.
func (o *Output) Report(st SourceStatus) {
	o.runner.status.update(func(all *Status) { all.Source = st })
}

// refuse turns all further records and marks away with err, unless they are already.
func (o *Output) refuse(err error) { o.refusal.CompareAndSwap(nil, &err) }

// dropped ends the attempt if err, which it returns, kept a record or a mark from going on.
func (o *Output) dropped(err error) error {
	if err != nil {
		o.attempt.post(lifecycle.Failed{Err: err})
		o.refuse(err)
	}
	return err
}

// mark passes on a position that has nothing unfinished before it.
func (o *Output) mark(position string, records uint64) error {
	if refusal := o.refusal.Load(); refusal != nil {
		return *refusal
	}
	o.marked.Store(records)
	barrier := o.search.barrier(position)
	if barrier == nil {
		barrier = o.sender.Barrier()
	}
	o.firstCommit.Do(func() {})
	return o.dropped(o.committer.Mark(position, records, barrier))
}

// offerStart has the source told of the position that it started from, if it has not heard that
// this is stored and no later one will tell it.
func (o *Output) offerStart() {
	if o.start != nil {
		o.firstCommit.Do(func() { _ = o.committer.Mark(*o.start, 0, commit.Passed) }) // a flush follows
	}
}

// fenceCheck returns the committer's check, which tells the machine what it finds.
func (a *attempt) fenceCheck() func(context.Context) error {
	check := a.runner.keeper.Check()
	if check == nil {
		return nil
	}
	return func(ctx context.Context) error {
		err := check(ctx)
		if err != nil && ctx.Err() == nil {
			a.post(lifecycle.Lost{Err: err})
		}
		return err
	}
}

// store is the committer's store: it asks the machine.
func (o *Output) store(ctx context.Context, m commit.Mark) error {
	began := time.Now()
	o.attempt.post(lifecycle.Commit{Position: m.Position, Records: m.Records})
	select {
	case err := <-o.attempt.commitDone:
		if err == nil {
			o.runner.status.committed(time.Since(began))
		}
		if err == nil && m.Position != o.position { // a replay starts before all marks of one position
			o.position = m.Position
			o.stored.Store(m.Records)
		}
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}
