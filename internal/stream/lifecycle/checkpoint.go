package lifecycle

import (
	"errors"
	"log/slog"
	"time"

	"github.com/pawl/pawl/classify"
	"github.com/pawl/pawl/internal/positions/fence"
	"github.com/pawl/pawl/internal/positions/registry"
)

const (
	// A source is reminded of a stored position after firstReminder, and then at doubling
	// pauses of up to lastReminder.
	firstReminder, lastReminder = time.Second, 30 * time.Second
)

// checkpoint is the stream's dealings with its store and with the source's Confirm.
type checkpoint struct {
	op        Op   // under way, or 0
	opens     bool // its answer ends the phase opening
	cancelled bool
	began     Time
	nextUse   Time // when the next renewal or watch is due

	senders fence.Senders // this process's
	fence   fence.Log     // as the store has it, or for want of a store the only copy

	// saving is the position of the last OpSave, and progress says that it covers a new record.
	// The write may land after it has failed, so both are kept until the position is seen.
	saving   string
	progress bool
	// broken is a FATAL answer of the store's that must end the stream, whatever the phase.
	broken error

	commit     *Commit // offered, and not yet answered
	confirmed  string  // the last position that the source has been told of
	confirming *string // the position of the Confirm that is under way
	remindAt   Time
	remindIn   time.Duration
}

// advanceStore starts the next operation on the store.
func (m *Machine) advanceStore() {
	c := &m.checkpoint
	switch {
	case !m.cfg.HasStore || c.op != 0 || m.phase >= ending:
	case m.phase == opening:
		m.open()
	case m.status.Holding && m.standby.givingWay:
		m.release()
	case m.status.Holding && c.commit != nil && c.commit.Position != m.status.Position:
		c.saving, c.progress = c.commit.Position, c.commit.Records > m.attempt.covered
		m.useStore(UseStore{Op: OpSave, Position: c.saving})
	case m.standingBy() && m.due(c.nextUse):
		m.useStore(UseStore{Op: OpWatch})
	case m.status.Holding && m.cfg.Lease > 0 && m.due(c.nextUse):
		m.useStore(UseStore{Op: OpRenew})
	}
}

// open finds the position to read from. The stream is acquired only once, unless it has
// standbys, so that a restart cannot fence a newer writer.
func (m *Machine) open() {
	switch {
	case m.standingBy() && !m.mayTakeOver():
		m.dispose()
		return
	case !m.status.Holding:
		m.useStore(UseStore{Op: OpAcquire, Version: m.standby.version, Opens: true})
	case m.cfg.Lease > 0:
		m.useStore(UseStore{Op: OpRenew, Opens: true})
	default:
		m.useStore(UseStore{Op: OpSettle, Opens: true})
	}
}

func (m *Machine) useStore(u UseStore) {
	c := &m.checkpoint
	c.op, c.opens, c.cancelled, c.began = u.Op, u.Opens, false, m.now
	u.Senders = c.senders
	m.do(u)
}

func (m *Machine) cancelStore() {
	if c := &m.checkpoint; c.op != 0 && !c.cancelled {
		c.cancelled = true
		m.do(CancelStore{})
	}
}

func (m *Machine) release() {
	m.status.Holding, m.standby.givingWay = false, false
	m.useStore(UseStore{Op: OpRelease, Finished: m.outcome.state == Finished})
}

func (e StoreAnswered) applyTo(m *Machine) {
	c := &m.checkpoint
	op, opens := c.op, c.opens && !c.cancelled && m.phase == opening
	c.op, c.nextUse = 0, m.after(m.pollEvery())
	switch {
	case op == OpRelease:
		c.nextUse = m.now
		return
	case op == OpWatch:
		m.watched(e)
		return
	case e.Err != nil:
		m.storeFailed(op, opens, e.Err)
		return
	case op == OpAcquire:
		m.acquired(e)
	}
	if m.cfg.Lease > 0 {
		m.renewed()
	}
	m.status.Position, m.status.UpdatedAt = e.Entry.Position, e.Entry.UpdatedAt
	c.fence = e.Entry.Senders
	if c.progress && e.Entry.Position == c.saving {
		c.progress = false
		m.progressed()
	}
	if op == OpSave && c.commit != nil {
		m.attempt.covered = max(m.attempt.covered, c.commit.Records)
	}
	if opens && m.status.Holding && !m.cancelled && m.attempt.failure == nil {
		m.read()
	}
}

func (m *Machine) acquired(e StoreAnswered) {
	m.status.Holding, m.status.Holder, m.status.Epoch = true, "", e.Entry.Epoch
	m.checkpoint.confirmed = e.Entry.Position // Read is told
	if !e.Mine {
		m.checkpoint.progress = false
		m.checkpoint.senders.Inherit(e.Seen.Senders)
	}
	switch {
	case m.cfg.Lease > 0:
		m.tookOver(e)
	case e.Seen.Alive:
		m.log(slog.LevelWarn, "took the stream from a process that was alive a moment ago; to run replicas, make each of them a standby",
			slog.String("holder", e.Seen.Holder))
	}
}

func (m *Machine) storeFailed(op Op, opens bool, err error) {
	c := &m.checkpoint
	switch {
	case errors.Is(err, registry.ErrFenced):
		m.lose(err)
	case errors.Is(err, registry.ErrChanged):
		m.standby.known = false // someone else was quicker
	case c.cancelled:
	case op == OpSave && c.commit != nil:
		m.answerCommit(err)
	case opens:
		m.fail(err)
	case classify.Classify(err).Disposition == classify.Fatal:
		c.broken = err
		m.failAttempt(err)
	} // A store that is merely down does not disturb a stream with nothing to store.
}

func (e Lost) applyTo(m *Machine) {
	if m.status.Holding {
		m.checkpoint.broken = e.Err
		m.failAttempt(e.Err)
	}
	if m.status.Holding && errors.Is(e.Err, registry.ErrFenced) {
		m.lose(e.Err)
	}
}

// lose ends the hold on the stream. It may have a new writer, whose records ours must not follow.
func (m *Machine) lose(err error) {
	m.status.Holding, m.standby.givingWay, m.standby.known = false, false, false
	m.attempt.lost = true
	m.cancelStore()
	if m.checkpoint.nextUse = m.now; m.cfg.Lease == 0 {
		m.checkpoint.broken = err
	}
	if m.running() {
		m.do(CutSender{err})
	}
	m.failAttempt(err)
}

// failAttempt fails the attempt, if there is one that has not been concluded.
func (m *Machine) failAttempt(err error) {
	if m.phase >= dialling && m.phase <= closing {
		m.fail(err)
	}
}

// beginCommits reports whether the source has yet to hear of the position that it starts from.
func (m *Machine) beginCommits() bool {
	c := &m.checkpoint
	c.remindAt = Never
	if !m.cfg.HasConfirm || c.confirmed == m.status.Position {
		return false
	}
	c.remindAt, c.remindIn = m.after(firstReminder), firstReminder
	return true
}

func (m *Machine) endCommits() {
	c := &m.checkpoint
	if c.commit, c.confirming = nil, nil; c.op == OpSave {
		m.cancelStore()
	}
}

func (e Commit) applyTo(m *Machine) {
	if m.running() {
		m.checkpoint.commit = &e
	}
}

func (m *Machine) answerCommit(err error) {
	m.checkpoint.commit = nil
	m.fail(err)
	m.do(CommitDone{err})
}

// advanceCommit tells the source of a position once the store has it. In a stream without a
// store, that is the commit itself.
func (m *Machine) advanceCommit() {
	c := &m.checkpoint
	switch {
	case c.confirming != nil:
	case c.commit == nil:
		// Confirm may need a connection that Read has yet to open, and there is no telling
		// when it has. So a reminder that fails is just repeated.
		if m.phase == reading && !m.attempt.stopped && m.due(c.remindAt) {
			c.remindIn = min(2*c.remindIn, lastReminder)
			c.remindAt = m.after(c.remindIn)
			m.confirm(m.status.Position)
		}
	case m.cfg.HasStore && !m.status.Holding:
		m.answerCommit(m.attempt.failure)
	case m.cfg.HasStore && c.commit.Position != m.status.Position:
	case c.commit.Position == c.confirmed, m.cfg.HasStore && !m.cfg.HasConfirm:
		m.answerCommit(nil)
	default:
		c.remindAt = Never
		m.confirm(c.commit.Position)
	}
}

func (m *Machine) confirm(position string) {
	m.checkpoint.confirming = &position
	m.do(Confirm{position})
}

func (e Confirmed) applyTo(m *Machine) {
	c := &m.checkpoint
	if c.confirming == nil {
		return
	}
	position, reminder := *c.confirming, c.remindAt != Never
	if c.confirming = nil; e.Err == nil && !e.Skipped {
		c.confirmed, c.remindAt = position, Never
	}
	switch {
	case reminder && e.Err != nil && c.remindIn == lastReminder:
		m.log(slog.LevelWarn, "the source has not taken note of the stored position; retrying", slog.String("error", e.Err.Error()))
	case reminder:
	default:
		if c.confirmed == position && !m.cfg.HasStore {
			m.status.Position, m.status.UpdatedAt = position, e.At
			if c.commit.Records > m.attempt.covered {
				m.attempt.covered = c.commit.Records
				m.progressed()
			}
		}
		m.answerCommit(e.Err)
	}
}
