package producer

import (
	"errors"
	"time"

	"github.com/pawl/pawl/internal/delivery/envelope"
	"github.com/pawl/pawl/internal/fault"
)

// ErrThrottled is [Stats.LastCause] while a broker has the sender pause for exceeding a
// client quota. It is no failure: the sender slows down to the quota.
var ErrThrottled = errors.New("the brokers throttle this client for exceeding its quota (producer_byte_rate or request_percentage)")

var errThrottled = fault.Unavailable("throttled", ErrThrottled)

const (
	// A quota lets bursts through between its pauses. It counts as in force for as long
	// after one as Kafka's default quota window lasts.
	throttleLingers  = 11 * time.Second
	logThrottleEvery = 5 * time.Minute
)

// accepted tells the pacer of e. The caller holds mu.
func (s *NonTransactionalSender) accepted(e *envelope.Envelope, now time.Duration) {
	s.pacer.Accept(e.Size(), s.ledger.Accepted(), now)
}

// acknowledged tells the pacer of e, and frees those who waited for it. The caller holds mu.
func (s *NonTransactionalSender) acknowledged(e *envelope.Envelope) {
	if s.pacer.Ack(e.Size(), s.ledger.Safe()) && s.traits.Paced {
		s.pacer.EndRound(s.now())
	}
	if e.Held != nil {
		e.Held.Add(-int64(e.Size()))
		e.Held = nil
	}
	s.progress.fire()
	s.wake()
}

// endLinger is called when the source has to wait, since no batch will fill meanwhile.
func (s *NonTransactionalSender) endLinger() {
	if s.traits.EndLinger != nil {
		s.traits.EndLinger()
	}
}

// endLingerIfDue is endLinger for a source that can be turned down at each record, which must not get
// a request each. It acts once an eighth of the pending records are new. The caller holds mu.
func (s *NonTransactionalSender) endLingerIfDue() {
	accepted := s.ledger.Accepted()
	if pending, _ := s.ledger.Pending(); accepted-s.flushedAt > uint64(pending/8) { //nolint:gosec // a count
		s.flushedAt = accepted
		s.endLinger()
	}
}

// tick lets the pacer notice an outage, and has TrySend look at a new topic again.
func (s *NonTransactionalSender) tick() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.clock = s.now()
	s.pacer.Tick(s.clock, s.ledger.Safe())
	s.unready = false
	s.wake()
}

func (s sink) InFlight() (acknowledged int64, limit int, progress <-chan struct{}) {
	s.mu.Lock()
	defer s.mu.Unlock()
	acknowledged, limit = s.pacer.InFlight(s.now())
	return acknowledged, limit, s.progress.wait()
}

func (s sink) Throttled(pause time.Duration) {
	s.mu.Lock()
	now := s.now()
	s.pacer.Throttle(now, pause)
	s.tally.cause, s.tally.causeAt = errThrottled, now+pause
	due := now >= s.tally.nextThrottleLog
	if due {
		s.tally.nextThrottleLog = now + logThrottleEvery
	}
	s.mu.Unlock()
	if due {
		s.settings.Logger.Warn("slowing down to the client quota", "cause", ErrThrottled.Error(), "pause", pause,
			"advice", "nothing is lost; to send faster, raise the quota of this user or client ID")
	}
}
