package lifecycle

import (
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/classify"
	"github.com/pawl/pawl/internal/fault"
	"github.com/pawl/pawl/internal/usercode"
)

const (
	// DialTimeout is for a Dial that hangs. A sender's own limit is normally far shorter.
	DialTimeout = 5 * time.Minute
	// sourceTimeout is how long a source has to return after Abort. It is spent in [usercode.Waits] parts.
	sourceTimeout = 200 * time.Millisecond
)

// attempt is one run of the source, from a checkpoint to its end or its first failure.
//
// It winds down in two steps. First reading is stopped, by a failure or a cancellation. What
// was sent may then drain and commit until the attempt is aborted, a grace period later.
type attempt struct {
	read     bool // it has reached the source
	finished bool // the input has ended
	lost     bool // its hold on the stream has ended

	stopped, aborted bool // StopReading and Abort have been given
	graceEnd         Time // set with stopped
	waits            int  // how many waits for the source have begun since Abort

	failure error // the first, cancellations apart
	// cutShort is the first wait that a context ended. It is the failure only if nothing
	// explains it.
	cutShort    error
	stuck       error // the user's code is still running, so no restart is possible
	unconfirmed uint64

	covered  uint64 // records behind the stored position
	refillAt Time
}

func (m *Machine) beginAttempt() {
	m.attempt, m.standby.givingWay = attempt{}, false
	m.enter(dialling, m.after(DialTimeout))
	m.do(Dial{Standby: m.standingBy()})
}

func (e Dialled) applyTo(m *Machine) {
	c := &m.checkpoint
	if m.phase == dialling && e.Err == nil {
		c.senders.Dialled(e.Cluster, e.ProducerID)
	}
	switch {
	case m.phase != dialling || m.cancelled:
	case e.Err != nil:
		m.fail(fault.WithCode(pawl.CodeProduceDataFailed, e.Err))
	case !m.cfg.HasStore:
		c.fence, _ = c.fence.Open(c.senders, e.At) // the dial has checked the cluster
		m.read()
	case m.standingBy() && !m.probed():
		m.dispose()
	default:
		m.enter(opening, Never)
	}
}

func (m *Machine) advanceStart() {
	switch {
	case m.attempt.failure != nil || m.cancelled:
		m.dispose()
	case m.due(m.deadline):
		m.fail(fault.Wrap(pawl.CodeProduceDataFailed,
			fault.Unavailable("connect_timeout", fmt.Errorf("the stream's Dial did not return within %v", DialTimeout))))
		m.dispose()
	}
}

func (m *Machine) read() {
	a := &m.attempt
	a.read, a.refillAt = true, Never
	if m.cfg.HealthyRefill > 0 {
		a.refillAt = m.after(m.cfg.HealthyRefill)
	}
	m.status.State = Running
	m.enter(reading, Never)
	m.do(Read{From: m.status.Position, Senders: m.checkpoint.senders, Fence: m.checkpoint.fence, Unconfirmed: m.beginCommits()})
}

func (e Failed) applyTo(m *Machine) {
	if m.running() {
		m.fail(e.Err)
	}
}

// fail keeps the attempt's first failure, and tells it from the cancellations that it causes.
func (m *Machine) fail(err error) {
	switch a := &m.attempt; {
	case err == nil:
	case a.read && (fault.IsSendCancelled(err) || a.aborted && fault.IsAbort(err)):
		if a.cutShort == nil || !fault.IsSendCancelled(err) && fault.IsSendCancelled(a.cutShort) {
			a.cutShort = err
		}
	case a.failure == nil:
		a.failure = err
	}
}

func (m *Machine) advanceRunning() {
	a := &m.attempt
	if !a.stopped && (m.cancelled || a.failure != nil || a.cutShort != nil) {
		a.stopped, a.graceEnd = true, m.after(m.cfg.Grace)
		m.do(StopReading{})
	}
	switch {
	case !a.stopped:
		m.due(a.refillAt)
	case !a.aborted && m.due(a.graceEnd):
		m.abort()
	case m.phase != reading || !m.due(m.deadline):
	case a.waits < usercode.Waits:
		m.waitForSource()
		m.due(m.deadline)
	default:
		a.stuck = fault.Fatal("source_stuck", fmt.Errorf("the source did not return within %v of its context's end", m.cfg.Grace))
		m.fail(a.stuck)
		m.drain()
	}
}

func (m *Machine) abort() {
	if !m.attempt.aborted {
		m.attempt.aborted = true
		m.waitForSource()
		m.do(Abort{})
	}
}

func (m *Machine) waitForSource() {
	m.attempt.waits++
	m.deadline = m.after(sourceTimeout / usercode.Waits)
}

func (e SourceReturned) applyTo(m *Machine) {
	if m.phase != reading {
		return
	}
	a := &m.attempt
	if e.Interrupted && !a.stopped {
		m.cancelled = true // the source has heard of it first
	}
	switch {
	case e.Interrupted && m.cancelled:
		m.returnedWhenAsked(e)
	case a.cutShort != nil && (e.Err == nil || e.Echo || fault.IsSendCancelled(e.Err)):
		a.keep(a.cutShort) // a record was left out, and nothing else went wrong
	case e.Err != nil:
		a.keep(e.Err)
	case e.Reserved:
		a.keep(fault.Fatal("open_reservation", errors.New("the source returned before it had released every reservation")))
	default:
		a.finished = !e.Interrupted
	}
	m.drain()
}

// keep makes err the failure, unless there is one.
func (a *attempt) keep(err error) {
	if a.failure == nil {
		a.failure = err
	}
}

// returnedWhenAsked judges the error of a source that was told to stop. Many drivers report an
// interruption in words of their own, so only a server's final answer spoils a clean stop.
func (m *Machine) returnedWhenAsked(e SourceReturned) {
	if e.Err == nil || e.Echo || fault.IsSendCancelled(e.Err) || m.attempt.failure != nil {
		return
	}
	if v := classify.Classify(e.Err); v.Disposition == classify.Fatal && v.Category != classify.Unclassified {
		m.attempt.keep(e.Err)
		return
	}
	m.status.LastFailure = fault.WithCode(pawl.CodeSourceFailed, e.Err)
	m.log(slog.LevelWarn, "the source returned an error as it was stopped", slog.String("error", fmt.Sprint(e.Err)))
}

func (m *Machine) drain() {
	m.enter(draining, Never)
	m.do(Drain{Finished: m.attempt.finished && m.attempt.failure == nil})
}

func (e Drained) applyTo(m *Machine) {
	m.fail(e.Err)
	m.attempt.finished = m.attempt.finished && e.Err == nil
	// Records behind the last mark matter only if nothing will send them again.
	if m.attempt.failure != nil && !m.cfg.OneShot {
		m.abort()
	}
	m.enter(closing, Never)
	m.do(CloseSender{})
}

func (e SenderClosed) applyTo(m *Machine) {
	m.attempt.unconfirmed = e.Unconfirmed
	if e.Err != nil && m.attempt.aborted && fault.IsAbort(e.Err) {
		m.attempt.cutShort = e.Err // it names the side that was late, where the committer's cannot
	}
	m.fail(e.Err)
	m.dispose()
}

func (m *Machine) dispose() {
	if m.phase == opening && m.checkpoint.opens {
		m.cancelStore()
	}
	m.endCommits()
	m.enter(disposing, Never)
	m.do(Dispose{})
}

func (e Disposed) applyTo(m *Machine) {
	a := &m.attempt
	if a.read || m.status.Holding { // a standby's sender can vouch for no earlier one with its id
		m.checkpoint.senders.Ended(e.InDoubt)
	}
	if a.finished && a.failure == nil && !m.cfg.OneShot && e.Unmarked > 0 {
		m.log(slog.LevelWarn, "the source sent records after its last mark; call Mark after Send, or they may be sent again or lost",
			slog.Uint64("records", e.Unmarked))
	}
	m.failIfLate()
	if e.HandlerStuck && a.stuck == nil {
		a.stuck = fault.Fatal("handler_stuck", errors.New("the stream's DeadLetter did not return when its context ended"))
		a.keep(fault.Wrap(pawl.CodeProduceDataFailed, a.stuck))
	}
	if !m.cancelled {
		a.keep(a.cutShort)
	}
	m.conclude()
}

// failIfLate fails an attempt whose grace period cut a wait short. The error must not match
// context.Canceled, by which callers know a clean stop.
func (m *Machine) failIfLate() {
	a := &m.attempt
	if a.cutShort == nil || fault.IsSendCancelled(a.cutShort) {
		return
	}
	late := *fault.WithCode(pawl.CodeSourceFailed, a.cutShort)
	late.Err = fault.Unavailable("grace_expired", fmt.Errorf("the grace period of %v ended with %d records unconfirmed: %s",
		m.cfg.Grace, a.unconfirmed, late.Err.Error()))
	a.keep(&late)
}
