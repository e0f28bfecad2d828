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
	Failed       uint64 // refused, or given up by the client
	Aborted      uint64 // cut off by the latch or by Close
	SetAside     uint64 // those of Failed that a WithBadRecordHandler took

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

// Traffic describes the records that Kafka has acknowledged.
type Traffic struct {
	// Bytes is the size of their keys and values, before compression.
	Bytes uint64
	// Latency has each one's time from Send to its acknowledgement. The records of a batch
	// all count with the time of its first.
	Latency Histogram
}

// tally is what the sender counts beside its ledger.
type tally struct {
	Stats           // its four counts of results
	traffic         Traffic
	throttledBefore time.Duration // the connections' total when the sender was made

	suppressed     uint64
	unlogged       uint64      // suppressed failures that await the next count
	lastSuppressed *pawl.Error // the newest of those
	causes         []cause     // the first distinct suppressed failures
}

type cause struct {
	text string
	err  *pawl.Error
}

// Traffic never blocks, and works on a failed or closed sender too.
func (s *NonTransactionalSender) Traffic() Traffic {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.tally.traffic
}

// throttleLingers is how long a quota counts as in force after a pause, since it lets bursts through
// between them. That is Kafka's default quota window.
const throttleLingers = 11 * time.Second

// Stats never blocks, and works on a failed or closed sender too.
func (s *NonTransactionalSender) Stats() Stats {
	s.mu.Lock()
	defer s.mu.Unlock()
	st, now := s.tally.Stats, s.now()
	st.Accepted = s.ledger.Accepted()
	st.PendingRecords, st.PendingBytes = s.ledger.Pending()
	oldest := s.ledger.Oldest()
	if oldest != nil {
		st.OldestPendingAge, st.OldestPendingTopic = now-oldest.Since, oldest.Topic
	}
	if s.client == nil {
		return st
	}
	until, total := s.client.core.Throttled(now)
	st.Throttled, st.ThrottledTime = until > 0 && now < until+throttleLingers, total-s.tally.throttledBefore
	if route := s.client.routes[st.OldestPendingTopic]; route != nil {
		if until > 0 && (now < until || until >= oldest.Since && until > route.causeAt) {
			st.LastCause = errThrottled // a timeout meanwhile is only its effect
		} else if route.causeAt >= oldest.Since {
			st.LastCause = route.cause
		}
	}
	return st
}
