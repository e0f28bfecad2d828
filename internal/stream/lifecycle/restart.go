package lifecycle

import (
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/internal/fault"
	"github.com/pawl/pawl/internal/positions/registry"
)

// healthCheck is the time between two looks at a stream that was not healthy at the first.
const healthCheck = time.Second

// restarts is what has gone wrong since the stream last made progress.
type restarts struct {
	spent    int
	searched bool // a search has begun, so another one is not free
	counts   bool // the next attempt counts in Status.Restarts
}

// progressed notes a stored position that covers a new record.
func (m *Machine) progressed() {
	m.restarts.searched = false
	m.refill()
}

// refill restores the restart budget, and with it the shortest backoff.
func (m *Machine) refill() {
	m.restarts.spent, m.standby.failures = 0, 0
	m.status.RestartsLeft, m.status.Failing = max(m.cfg.MaxRestarts, -1), false
}

func (e Tick) applyTo(m *Machine) {
	a := &m.attempt
	if m.phase != reading || a.stopped {
		return
	}
	if a.refillAt <= m.now {
		if a.refillAt = m.after(healthCheck); e.Healthy {
			a.refillAt = Never
			m.refill()
		}
	}
}

func (m *Machine) advanceIdle() {
	switch {
	case m.cancelled:
		m.end(Stopped, nil)
	case m.checkpoint.broken != nil:
		m.attempt = attempt{failure: m.checkpoint.broken}
		m.conclude()
	case !m.due(m.deadline):
	case !m.standingBy() || m.timeToDial():
		if m.restarts.counts {
			m.status.Restarts++
		}
		m.restarts.counts = false
		m.beginAttempt()
	}
}

// conclude decides what follows an attempt, or asks for a verdict if that takes one.
func (m *Machine) conclude() {
	a := &m.attempt
	switch {
	case a.failure == nil && a.finished:
		m.end(Finished, nil)
	case a.failure == nil:
		m.enter(idle, m.now)
	case a.stuck == nil && m.lostToStandby(a.failure):
		m.standBy(a.failure)
	default:
		m.enter(judging, Never)
		m.do(Judge{a.failure})
	}
}

func (e Judged) applyTo(m *Machine) {
	a, failure := &m.attempt, e.Failure
	m.noteFailure(failure)
	final := e.Fatal || errors.Is(failure, registry.ErrFenced)
	if !final && m.checkpoint.broken != nil && errors.Is(a.failure, m.checkpoint.broken) {
		m.checkpoint.broken = nil // the user has overruled its verdict
	}
	switch {
	case a.stuck != nil && !errors.Is(failure, a.stuck):
		m.end(Terminal, remark(failure, a.stuck.Error()))
	case a.stuck != nil, m.cfg.OneShot, m.cancelled && (a.read || final):
		m.end(Terminal, failure)
	case e.Search && !m.restarts.searched:
		m.restarts.searched, m.restarts.counts, m.status.State = true, true, Restarting
		m.log(slog.LevelWarn, "a broker refused a batch; replaying in smaller ones to find the cause", slog.String("error", failure.Error()))
		m.enter(idle, m.now)
	case final:
		m.end(Terminal, failure)
	case !a.read && m.standingBy():
		m.probeFailed(failure)
	default:
		m.restart(failure)
	}
}

func (m *Machine) noteFailure(failure *pawl.Error) {
	m.status.LastFailure, m.status.Failing = failure, true
	m.do(CountFailure{failure})
}

// restart spends one restart, or gives up.
func (m *Machine) restart(failure *pawl.Error) {
	if m.status.RestartsLeft == 0 {
		m.end(Terminal, remark(failure, fmt.Sprintf("gave up after %d restarts without progress", m.cfg.MaxRestarts)))
		return
	}
	if m.status.RestartsLeft > 0 {
		m.status.RestartsLeft--
	}
	pause := m.backoff(m.restarts.spent)
	m.restarts.spent++
	m.restarts.counts, m.status.State = true, Restarting
	m.log(slog.LevelWarn, "stream failed; restarting from its checkpoint", slog.Duration("in", pause.Round(time.Millisecond)),
		slog.Int("restarts_left", m.status.RestartsLeft), slog.Any("verdict", failure.Verdict()), slog.String("error", failure.Error()))
	m.enter(idle, m.after(max(pause, m.giveWay())))
}

// backoff returns the wait after spent restarts without progress.
func (m *Machine) backoff(spent int) time.Duration {
	d := m.cfg.MinBackoff
	for ; spent > 0 && d < m.cfg.MaxBackoff; spent-- {
		d += min(d, m.cfg.MaxBackoff-d)
	}
	return d - m.cfg.Jitter(d/2)
}

// remark returns failure with a reason why no restart follows.
func remark(failure *pawl.Error, reason string) *pawl.Error {
	longer := *failure
	longer.Err = fault.Pin(fmt.Errorf("%w; %s", failure.Err, reason), failure.Verdict())
	return &longer
}
