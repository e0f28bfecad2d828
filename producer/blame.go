package producer

import (
	"time"

	"github.com/pawl/pawl/internal/delivery/envelope"
	"github.com/pawl/pawl/internal/delivery/refusal"
)

// aMoment is how near a timestamp must be to this machine's time to count as that time.
const aMoment = 5 * time.Second

// hasOwnTime reports whether r's timestamp is part of its content, and not the time of sending.
func hasOwnTime(r *Record) bool {
	return !r.Timestamp.IsZero() && time.Since(r.Timestamp).Abs() > aMoment
}

// blame returns the cause of e's failure. A broker refuses a whole batch for one
// timestamp, so the clock is at fault only if no record there can have had its own.
func (s *NonTransactionalSender) blame(e *envelope.Envelope, cause error) error {
	if !refusal.IsTimestamp(cause) {
		return cause
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ledger.Latched() != nil {
		return cause // its batch may be partly settled, and the first failure has said it all
	}
	for other := range s.ledger.AllPending() {
		if other.Item.OwnTime && other.Item.Topic == e.Topic {
			return cause
		}
	}
	if s.now()-e.Since > aMoment {
		return refusal.Stale(cause)
	}
	return refusal.Clock(cause)
}
