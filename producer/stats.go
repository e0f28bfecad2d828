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
}

// tally is what the sender counts beside its ledger.
type tally struct {
	acknowledged, failed, aborted uint64

	cause   error // the last that the engine was retrying
	causeAt time.Duration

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
	st := Stats{
		Accepted:     s.ledger.Accepted(),
		Acknowledged: s.tally.acknowledged,
		Failed:       s.tally.failed,
		Aborted:      s.tally.aborted,
	}
	st.PendingRecords, st.PendingBytes = s.ledger.Pending()
	if oldest := s.ledger.Oldest(); oldest != nil {
		st.OldestPendingAge, st.OldestPendingTopic = s.now()-oldest.Item.Since, oldest.Item.Topic
		if s.tally.causeAt >= oldest.Item.Since {
			st.LastCause = s.tally.cause
		}
	}
	return st
}
