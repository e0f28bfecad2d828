package lifecycle

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/classify"
	"github.com/pawl/pawl/internal/fault"
	"github.com/pawl/pawl/internal/positions/registry"
)

// A lease needs no agreement between clocks, only that they run at about the same rate.
//
// The holder may write to Kafka for one lease from the moment at which it began its last write to
// the store that succeeded. A standby notes when it first saw the entry's version, which is later
// than that moment. It waits for the lease and a fifth more, and then swaps that very version for
// its own. Had the holder written since, the swap would fail.

const (
	// probeEvery is how often a standby dials, to know that it could take over.
	probeEvery = 30 * time.Second
	// giveWayAfter is the number of failures in a row after which a holder lets a standby try.
	giveWayAfter = 3
)

// ErrLeaseExpired is the cause when a holder could not renew its lease in time.
var ErrLeaseExpired = fault.Unavailable("lease_expired", errors.New("the stream's lease ran out before it was renewed"))

// standby is the lease, from whichever side the stream is on.
type standby struct {
	// As the holder:
	until     Time // no write to Kafka may start after this
	failures  int  // in a row
	givingWay bool // the lease is to be released

	// As a standby:
	known      bool   // the entry has been read
	version    string // as last read
	takeoverAt Time   // when that version may be replaced
	existed    bool   // the stream has been seen in the store
	probeAt    Time
	probes     int  // that have failed in a row
	blind      bool // the last watch failed
}

// WritesUntil returns the time after which the attempt's sender must start no write.
func (m *Machine) WritesUntil() Time {
	switch {
	case m.cfg.Lease == 0 || !m.attempt.read:
		return Never
	case !m.status.Holding:
		return 0
	}
	return m.standby.until
}

func (m *Machine) standingBy() bool { return m.cfg.Lease > 0 && !m.status.Holding }

func (m *Machine) pollEvery() time.Duration { return m.cfg.Lease / 10 }

func (m *Machine) expireLease() {
	if m.cfg.Lease > 0 && m.status.Holding && m.due(m.standby.until) {
		m.lose(fault.Wrap(pawl.CodeCheckpointFailed, ErrLeaseExpired))
	}
}

// renewed notes a write to the store that has succeeded.
func (m *Machine) renewed() {
	m.standby.until = m.checkpoint.began + m.cfg.Lease
	m.checkpoint.nextUse = m.checkpoint.began + m.cfg.Lease/5
	m.expireLease() // the answer may have been slow
}

func (m *Machine) tookOver(e StoreAnswered) {
	s := &m.standby
	if s.probes > 0 {
		m.status.Failing = false
	}
	s.known, s.existed, s.failures, s.probes = false, true, 0, 0
	m.log(slog.LevelInfo, "holding the stream", slog.Uint64("epoch", e.Entry.Epoch), slog.String("previous_holder", e.Seen.Holder))
}

func (m *Machine) watched(e StoreAnswered) {
	s, seen := &m.standby, e.Seen
	if e.Err == nil && s.existed && (seen.Removed || seen.Epoch == 0) {
		e.Err = fault.Wrap(pawl.CodeCheckpointFailed, fault.Fatal("fenced", fmt.Errorf("%w: the stream has been removed from the store", registry.ErrFenced)))
	}
	if e.Err != nil {
		m.watchFailed(e.Err)
		return
	}
	if !s.known || seen.Version != s.version {
		lease := cmp.Or(seen.Lease, m.cfg.Lease)
		s.known, s.version, s.takeoverAt = true, seen.Version, m.after(lease+lease/5)
		if seen.Free || e.Mine {
			s.takeoverAt = m.now
		}
	}
	if seen.Position != m.status.Position && !e.Mine && s.probes == 0 {
		m.refill() // the stream is making progress elsewhere
	}
	if s.blind && s.probes == 0 {
		m.status.Failing = false
	}
	s.blind, s.existed = false, seen.Epoch > 0 && !seen.Removed
	m.status.Position, m.status.UpdatedAt, m.status.Epoch, m.status.Holder = seen.Position, seen.UpdatedAt, seen.Epoch, seen.Holder
	if m.phase == idle && !e.Mine && !seen.Free && s.probes == 0 {
		m.deadline = m.now // the stream has a new holder, so our own backoff is over
	}
	if !m.mayTakeOver() && m.phase <= dialling && m.status.State != Standby {
		m.status.State = Standby
		m.log(slog.LevelInfo, "standing by", slog.String("holder", seen.Holder))
	}
}

func (m *Machine) watchFailed(err error) {
	switch {
	case m.checkpoint.cancelled:
	case classify.Classify(err).Disposition == classify.Fatal:
		m.checkpoint.broken = err
		m.failAttempt(err)
	case !m.standby.blind:
		m.standby.blind = true
		m.noteFailure(fault.WithCode(pawl.CodeCheckpointFailed, err))
		m.log(slog.LevelWarn, "the standby cannot read the store, and could not take over", slog.String("error", err.Error()))
	}
}

func (m *Machine) mayTakeOver() bool { return m.standby.known && m.due(m.standby.takeoverAt) }

// timeToDial reports whether a standby should dial: to take over, or to know that it could.
func (m *Machine) timeToDial() bool {
	return m.mayTakeOver() || m.standby.known && m.due(m.standby.probeAt)
}

// probed notes that a standby could dial, and reports whether it goes on to take over.
func (m *Machine) probed() bool {
	s := &m.standby
	if s.probeAt = m.after(probeEvery); m.mayTakeOver() {
		return true // and only that shows whether its trouble is over
	}
	if s.probes > 0 && !s.blind {
		m.status.Failing = false
		m.log(slog.LevelInfo, "the standby can dial again")
	}
	s.probes = 0
	return false
}

// probeFailed spends no restart: a standby has not failed at the stream's work.
func (m *Machine) probeFailed(failure *pawl.Error) {
	s := &m.standby
	m.status.State = Standby
	m.log(slog.LevelWarn, "the standby could not take over if it had to; retrying",
		slog.Any("verdict", failure.Verdict()), slog.String("error", failure.Error()))
	s.probeAt = m.after(min(m.backoff(s.probes), m.cfg.Lease))
	s.probes++
	m.enter(idle, s.probeAt)
}

// lostToStandby reports whether failure only says that the stream may have another holder now.
func (m *Machine) lostToStandby(failure error) bool {
	return m.cfg.Lease > 0 && m.checkpoint.broken == nil &&
		(m.attempt.lost && errors.Is(failure, registry.ErrFenced) || errors.Is(failure, ErrLeaseExpired))
}

func (m *Machine) standBy(why error) {
	if errors.Is(why, ErrLeaseExpired) {
		m.standby.blind = true // until the store answers again
		m.noteFailure(fault.WithCode(pawl.CodeCheckpointFailed, why))
	}
	m.status.State, m.status.Holding, m.standby.known = Standby, false, false
	m.log(slog.LevelWarn, "stopped writing, and standing by", slog.String("error", why.Error()))
	m.enter(idle, m.now)
}

// giveWay counts a holder's failure. After a few it has the lease released, and returns for how
// long standbys go first. If there is none, the same process then takes the stream again.
func (m *Machine) giveWay() time.Duration {
	if m.standby.failures++; m.cfg.Lease == 0 || !m.status.Holding || m.standby.failures < giveWayAfter {
		return 0
	}
	m.standby.givingWay = true
	m.log(slog.LevelWarn, "giving way to a standby, if there is one", slog.Int("failures", m.standby.failures))
	return m.cfg.Lease / 2
}
