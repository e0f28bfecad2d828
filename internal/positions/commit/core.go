package commit

import (
	"context"
	"errors"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/internal/fault"
	"github.com/pawl/pawl/internal/positions/registry"
)

// ErrClosed is the cause when a position is marked after Close.
var ErrClosed = errors.New("the checkpoint writer is closed")

// Barrier is what a position waits for; see producer.Barrier.
type Barrier interface {
	Done() <-chan struct{}
	Wait(context.Context) error
}

// Core decides which mark is stored next. It has no I/O, clock, lock or goroutine, so the
// simulator drives it just as a [Committer] does.
type Core struct {
	queue  queue
	marked uint64 // id of the newest mark
	wanted uint64 // id of the newest mark that someone waits for
	stored uint64 // id of the newest stored mark
	closed bool
	err    error
}

// Step is what to do next. With no field set, wait for a mark or for the interval.
type Step struct {
	Store   *Mark           // store this now; or else
	Err     error           // stop with this; or else
	Barrier <-chan struct{} // ask again once this has closed
}

// Mark queues position behind barrier. news says that Next may now answer otherwise.
func (c *Core) Mark(position string, records uint64, barrier Barrier) (news bool, err error) {
	switch {
	case c.err != nil:
		return false, c.err
	case c.queue.err != nil:
		return false, c.queue.err
	case c.closed:
		return false, fault.Wrap(pawl.CodeCheckpointFailed, fault.Fatal("closed", ErrClosed))
	case len(position) > registry.MaxPositionBytes:
		c.Fail(registry.CheckPosition(position))
		return true, c.err
	}
	c.marked++
	first := len(c.queue.waiting) == 0
	c.queue.add(Mark{Position: position, Records: records, id: c.marked, barrier: barrier})
	return first || c.queue.err != nil, nil
}

// Next picks the next step. due says that the interval since the last commit is over.
func (c *Core) Next(due bool) Step {
	q := &c.queue
	q.collect()
	urgent := due || c.wanted > c.stored || q.err != nil
	switch {
	case c.err != nil:
		return Step{Err: c.err}
	case urgent && q.passed.id > c.stored:
		return Step{Store: new(q.passed)}
	case q.err != nil:
		return Step{Err: q.err}
	case urgent && len(q.waiting) > 0:
		return Step{Barrier: q.waiting[0].barrier.Done()}
	}
	return Step{}
}

// Stored notes that m, which Next gave, is stored.
func (c *Core) Stored(m Mark) { c.stored = m.id }

// Flush asks for the newest mark to be stored without regard to the interval, and
// returns its number for Reached.
func (c *Core) Flush() uint64 {
	c.wanted = c.marked
	return c.wanted
}

// Reached reports whether the mark with this number, or a later one, is stored.
func (c *Core) Reached(mark uint64) bool { return c.stored >= mark }

// Close refuses further marks.
func (c *Core) Close() { c.closed = true }

// Fail stops all commits. The first error stays.
func (c *Core) Fail(err error) {
	if c.err == nil {
		c.err = err
	}
}

// Err returns why no further position will be stored, or nil.
func (c *Core) Err() error { return c.err }

// Passed is the barrier of a position whose records are known to be safe.
var Passed Barrier = passed{}

type passed struct{}

var closed = func() chan struct{} {
	c := make(chan struct{})
	close(c)
	return c
}()

func (passed) Done() <-chan struct{}      { return closed }
func (passed) Wait(context.Context) error { return nil }
