package producer

import (
	"time"

	"github.com/pawl/pawl"
)

// Stats is a sender at one instant. Accepted is the sum of Acknowledged, Failed,
// Aborted and PendingRecords.
type Stats struct {
	Accepted     uint64
	Acknowledged uint64
	Failed       uint64 // the client gave up on them
	Aborted      uint64 // cut off by the latch or by Close

	PendingRecords int
	PendingBytes   int // as charged against WithMaxBufferedBytes

	// The oldest pending record is the one that holds back the next checkpoint.
	// These three are zero while nothing is pending.
	OldestPendingAge   time.Duration
	OldestPendingTopic string
	// LastCause is the last trouble that the client has met since that record was
	// sent, if any.
	LastCause error

	// Throttled says that a client quota is in force: a broker has asked for a pause that
	// lasts, or that has ended within 11 s. ThrottledTime is the total of such pauses.
	Throttled     bool
	ThrottledTime time.Duration
}

// tally is what the sender counts beside its ledger.
type tally struct {
	acknowledged, failed, aborted uint64

	traffic trafficTally

	cause   error // the last that the engine was retrying
	causeAt time.Duration

	nextThrottleLog time.Duration

	suppressed     uint64
	unlogged       uint64      // suppressed failures that await the next count
	lastSuppressed *pawl.Error // the newest of those
	causes         []cause     // the first distinct suppressed failures
}

type cause struct {
	text string
	err  *pawl.Error
}

// Stats never blocks, and works on a failed or closed sender too.
func (s *NonTransactionalSender) Stats() Stats {
	s.mu.Lock()
	defer s.mu.Unlock()
	now := s.now()
	st := Stats{
		Accepted:     s.ledger.Accepted(),
		Acknowledged: s.tally.acknowledged,
		Failed:       s.tally.failed,
		Aborted:      s.tally.aborted,

		Throttled:     s.pacer.Throttled(now, throttleLingers),
		ThrottledTime: s.pacer.ThrottledTime(now),
	}
	st.PendingRecords, st.PendingBytes = s.ledger.Pending()
	if oldest := s.ledger.Oldest(); oldest != nil {
		st.OldestPendingAge, st.OldestPendingTopic = now-oldest.Item.Since, oldest.Item.Topic
		if s.pacer.Throttled(now, 0) { // a timeout meanwhile is only its effect
			st.LastCause = errThrottled
		} else if s.tally.causeAt >= oldest.Item.Since {
			st.LastCause = s.tally.cause
		}
	}
	return st
}
