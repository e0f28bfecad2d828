package sim

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/internal/fault"
	"github.com/pawl/pawl/internal/positions/commit"
	"github.com/pawl/pawl/internal/positions/registry"
	"github.com/pawl/pawl/internal/stream/lifecycle"
	"github.com/pawl/pawl/internal/usercode"
)

var (
	errClosed      = errors.New("the Output was used after Read had returned")
	errConfirm     = fault.Unavailable("confirm", errors.New("the source could not confirm"))
	errFenced      = fault.Wrap(pawl.CodeCheckpointFailed, fault.Fatal("fenced", registry.ErrFenced))
	errStoppedWait = fault.Wrap(pawl.CodeCheckpointFailed, fmt.Errorf("stopped waiting: %w", context.Canceled))
)

// attempt carries out the actions of one attempt. It has no goroutine, so advance polls
// for whatever one would wait for.
type attempt struct {
	*runner
	client *client
	sender *sender
	epoch  int
	source *source // nil until Read

	refusal, forbidden error
	handled, marked    uint64
	senderReported     bool
	settingAside       int // calls of the dead-letter handler that a sender waits for

	committer        commit.Core
	storing          *commit.Mark
	due, hasCommits  bool
	start            *string
	stopped, aborted bool

	// What is being waited for: the last commit, then the sender.
	draining, closing bool
	flush             *uint64
	finished          bool
}

func newAttempt(r *runner) *attempt {
	a := &attempt{runner: r}
	a.dial(func(err error) {
		e := lifecycle.Dialled{Err: err}
		if err == nil {
			e.Cluster, e.ProducerID = "cluster", a.client.id
		}
		a.report(e)
	})
	return a
}

func (a *attempt) report(e lifecycle.Event) { a.postFrom(a, e) }

// guard stands for the check that a sender makes before each write to a socket.
func (a *attempt) guard() error {
	if a.forbidden == nil && a.source != nil && a.p.now() >= a.machine.WritesUntil() {
		return lifecycle.ErrLeaseExpired
	}
	return a.forbidden
}

func (a *attempt) dial(done func(error)) {
	if a.w.fault(hungDial, 200) {
		return
	}
	a.p.after(a.w.between(5*time.Millisecond, 50*time.Millisecond), func() {
		switch {
		case a.aborted:
		case a.p.denied:
			done(errDenied)
		case a.w.fault(failedDial, 6):
			done(errOutage)
		case a.guard() != nil:
			done(a.guard())
		default:
			a.connect()
			done(nil)
		}
	})
}

func (a *attempt) connect() {
	if a.client = a.p.shared; a.client == nil || a.client.gone() {
		a.client = newClient(a.p)
	}
	if a.client.users++; a.w.shared {
		a.p.shared = a.client
	}
	a.sender = a.client.newSender(a)
}

func (a *attempt) perform(action lifecycle.Action) {
	switch do := action.(type) {
	case lifecycle.Read:
		a.read(do)
	case lifecycle.Confirm:
		a.confirm(do.Position)
	case lifecycle.CommitDone:
		a.commitDone(do.Err)
	case lifecycle.StopReading:
		a.stopped = true
	case lifecycle.CutSender:
		a.refusal, a.forbidden = cmp.Or(a.refusal, do.Err), do.Err
		_ = a.sender.cut()
	case lifecycle.Drain:
		a.refusal, a.draining, a.finished = cmp.Or(a.refusal, errClosed), true, do.Finished
	case lifecycle.CloseSender:
		a.closing = true
	case lifecycle.Abort:
		a.aborted = true
		_ = a.sender.cut()
	case lifecycle.Dispose:
		a.dispose()
	}
}

func (a *attempt) read(do lifecycle.Read) {
	if a.sender == nil {
		a.w.violate("a stream is read by an attempt whose dial has not succeeded")
		return
	}
	do.Fence.Apply(a.sender.fence)
	a.epoch = int(a.machine.Status().Epoch)
	if do.Unconfirmed {
		a.start = &do.From
	}
	a.source = newSource(a, do.From)
	a.startInterval()
	if !a.w.standby {
		a.checkFence()
	}
}

// checkFence stands for the committer's look at the store.
func (a *attempt) checkFence() {
	a.p.after(2*time.Second, func() {
		switch {
		case a.aborted:
		case a.stream.entry.epoch != a.epoch && a.w.now >= a.p.storeDownUntil:
			a.committer.Fail(errFenced)
			a.report(lifecycle.Lost{Err: errFenced})
		default:
			a.checkFence()
		}
	})
}

func (a *attempt) tick() lifecycle.Tick {
	if a == nil || a.source == nil {
		return lifecycle.Tick{}
	}
	return lifecycle.Tick{Healthy: a.sender.failure() == nil && a.sender.pending() == 0}
}

func (a *attempt) dropped(err error) error {
	if err != nil {
		a.report(lifecycle.Failed{Err: err})
		a.refusal = cmp.Or(a.refusal, err)
	}
	return err
}

func (a *attempt) mark(m commit.Mark) error {
	if a.refusal != nil {
		return a.refusal
	}
	a.marked = m.Records
	return a.commit(m, a.sender.barrier())
}

func (a *attempt) commit(m commit.Mark, b commit.Barrier) error {
	a.hasCommits = true
	_, err := a.committer.Mark(m.Position, m.Records, b)
	return a.dropped(err)
}

func (a *attempt) offerStart() {
	if a.start != nil && !a.hasCommits {
		_ = a.commit(commit.Mark{Position: *a.start}, commit.Passed)
	}
}

func (a *attempt) startInterval() {
	a.due = a.w.interval == 0
	if !a.due {
		a.p.after(a.w.interval, func() { a.due = true })
	}
}

func (a *attempt) commitDone(err error) {
	if err != nil {
		a.committer.Fail(err)
	} else {
		a.committer.Stored(*a.storing)
		a.startInterval()
	}
	a.storing = nil
}

func (a *attempt) confirm(position string) {
	a.w.checkConfirm(a.stream, position)
	var err error
	took := a.w.between(0, 5*time.Millisecond)
	if a.w.fault(hungConfirm, 20) {
		err, took = errConfirm, storeTimeout
	} else if a.w.fault(failedConfirm, 6) || !a.source.connected {
		err = errConfirm
	}
	a.p.after(took, func() { a.report(lifecycle.Confirmed{Err: err}) })
}

func (a *attempt) advance() {
	if a.source == nil {
		return
	}
	a.source.advance()
	if !a.senderReported && a.sender.failure() != nil {
		a.senderReported = true
		a.report(lifecycle.Failed{Err: a.sender.failure()})
	}
	if a.draining {
		a.advanceDrain()
	}
	if a.storing == nil && !a.aborted {
		if step := a.committer.Next(a.due); step.Store != nil {
			a.storing = step.Store
			a.report(lifecycle.Commit{Position: step.Store.Position, Records: step.Store.Records})
		} else if step.Err != nil && a.committer.Err() == nil {
			a.committer.Fail(step.Err)
			a.p.after(0, func() {})
		}
	}
	if a.closing && a.sender.pending() == 0 {
		a.closing = false
		a.report(lifecycle.SenderClosed{Err: a.sender.cut()})
	}
}

func (a *attempt) advanceDrain() {
	if a.flush == nil {
		if a.finished {
			a.offerStart()
		}
		a.committer.Close()
		a.flush = new(a.committer.Flush())
	}
	err := a.committer.Err()
	if err == nil && !a.committer.Reached(*a.flush) {
		if err = errStoppedWait; !a.aborted {
			return
		}
	}
	a.draining = false
	a.report(lifecycle.Drained{Err: err})
}

func (a *attempt) dispose() {
	a.stopped, a.aborted = true, true
	disposed := lifecycle.Disposed{Unmarked: a.handled - a.marked}
	if a.sender != nil {
		_ = a.sender.cut()
		disposed.InDoubt = a.sender.flow.InDoubt()
		if a.client.users--; a.client.users == 0 {
			a.client.closed = true
		}
	}
	a.awaitHandler(usercode.Waits, func() {
		disposed.HandlerStuck = a.settingAside > 0
		a.report(disposed)
	})
}

// awaitHandler runs done once the dead-letter handler has returned, or has had its time.
func (a *attempt) awaitHandler(waits int, done func()) {
	if waits == 0 || a.settingAside == 0 {
		a.p.after(0, done)
		return
	}
	a.p.after(900*time.Millisecond/usercode.Waits, func() { a.awaitHandler(waits-1, done) })
}
