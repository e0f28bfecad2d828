// Package lifecycle decides everything in a stream's life: when it dials, takes its
// checkpoint, reads, commits, stops, restarts, stands by and gives up.
//
// A [Machine] has no I/O, clock, lock or randomness of its own. Its owner feeds it events with
// the time, and carries out the actions that come back. Package pipeline is one owner, and the
// simulator is the other. Records and marks never pass through it.
//
// An attempt goes through the phases in order, and one that fails early skips to disposing:
//
//	idle → dialling → opening → reading → draining → closing → disposing → judging
//	 ▲                                                            │           │
//	 └──────────────────────── restart ───────────────────────────┴───────────┤
//	                                                          ended ← ending ←┘
package lifecycle

import (
	"log/slog"
	"math"
	"time"

	"github.com/pawl/pawl"
)

// Time is the time on the owner's monotonic clock.
type Time = time.Duration

// Never is a time that does not come.
const Never Time = math.MaxInt64

// Config is what the machine knows of its stream.
type Config struct {
	HasStore, HasConfirm, OneShot bool

	Grace                  time.Duration
	MaxRestarts            int // negative for no limit
	MinBackoff, MaxBackoff time.Duration
	HealthyRefill          time.Duration
	// Lease, if not zero, makes the stream stand by while another process holds it.
	Lease time.Duration
	// Jitter returns a random time from zero to limit.
	Jitter func(limit time.Duration) time.Duration
}

// State has the values of pipeline.State.
type State string

// The states that a user sees.
const (
	Starting   State = "starting"
	Standby    State = "standby"
	Running    State = "running"
	Restarting State = "restarting"
	Terminal   State = "failed"
	Finished   State = "finished"
	Stopped    State = "stopped"
)

// Status is the machine's part of pipeline.Status.
type Status struct {
	State        State
	Position     string
	UpdatedAt    time.Time
	Restarts     uint64
	RestartsLeft int
	LastFailure  *pawl.Error
	Failing      bool

	Holding bool
	Holder  string // of a stream that is not ours
	Epoch   uint64
}

type phase uint8

const (
	idle      phase = iota // between attempts: backing off, or standing by
	dialling               // the sender comes first, so that only a process that can write takes the stream
	opening                // taking the stream, or checking that it is still ours
	reading                // until the source returns
	draining               // committing its last mark
	closing                // waiting for the sender
	disposing              // waiting for the attempt's goroutines
	judging                // waiting for the verdict on its failure
	ending                 // letting go of the stream
	ended
)

// Machine is one stream. It is not safe for concurrent use.
type Machine struct {
	cfg    Config
	status Status

	now, wake Time
	actions   []Action

	phase     phase
	deadline  Time // of the present phase
	cancelled bool
	outcome   outcome // set on entering ending

	attempt    attempt    // attempt.go
	restarts   restarts   // restart.go
	checkpoint checkpoint // checkpoint.go
	standby    standby    // standby.go
}

type outcome struct {
	state   State
	failure *pawl.Error
}

// New returns a machine that starts with its first event.
func New(cfg Config) *Machine {
	return &Machine{cfg: cfg, status: Status{State: Starting, RestartsLeft: max(cfg.MaxRestarts, -1)}}
}

// Step takes an event, and returns what to do. The result is valid until the next call.
func (m *Machine) Step(now Time, e Event) []Action {
	m.now, m.wake, m.actions = now, Never, m.actions[:0]
	if m.phase == ended {
		return nil
	}
	m.expireLease() // first, since the process may have been frozen
	e.applyTo(m)
	for settled := false; !settled && m.phase != ended; {
		phase, actions := m.phase, len(m.actions)
		m.expireLease()
		m.advancePhase()
		m.advanceCommit()
		m.advanceStore()
		settled = m.phase == phase && len(m.actions) == actions
	}
	return m.actions
}

// Wake returns when the machine needs a Tick, or Never.
func (m *Machine) Wake() Time { return m.wake }

// Status returns the stream's status.
func (m *Machine) Status() Status { return m.status }

func (m *Machine) do(a Action) { m.actions = append(m.actions, a) }

func (m *Machine) log(level slog.Level, message string, attrs ...slog.Attr) {
	m.do(Log{level, message, attrs})
}

// due reports whether t has come, and otherwise asks for a Tick then.
func (m *Machine) due(t Time) bool {
	if t > m.now {
		m.wake = min(m.wake, t)
	}
	return t <= m.now
}

// after returns the time d from now.
func (m *Machine) after(d time.Duration) Time { return m.now + min(d, Never-m.now) }

func (m *Machine) enter(p phase, deadline Time) { m.phase, m.deadline = p, deadline }

// running reports whether the attempt has a source, and has yet to be disposed of.
func (m *Machine) running() bool { return m.phase >= reading && m.phase <= closing }

// advancePhase does what the clock or a cancellation calls for in the present phase.
func (m *Machine) advancePhase() {
	switch m.phase {
	case idle:
		m.advanceIdle()
	case dialling, opening:
		m.advanceStart()
	case reading, draining, closing:
		m.advanceRunning()
	case ending:
		m.advanceEnding()
	case disposing, judging, ended:
	}
}

func (Cancelled) applyTo(m *Machine) { m.cancelled = true }

// releaseTimeout bounds the last write to the store. Without that write, a standby waits
// for the lease to run out.
const releaseTimeout = time.Second

func (m *Machine) end(state State, failure *pawl.Error) {
	m.outcome = outcome{state, failure}
	m.enter(ending, m.after(releaseTimeout))
}

func (m *Machine) advanceEnding() {
	switch c := &m.checkpoint; {
	case c.op != 0 && (!m.status.Holding && c.op != OpRelease || m.due(m.deadline)):
		m.cancelStore()
	case c.op != 0:
	case m.status.Holding && !m.due(m.deadline):
		m.release()
	default:
		m.status.State, m.status.Holding = m.outcome.state, false
		m.enter(ended, Never)
		m.do(End{m.outcome.failure})
	}
}
