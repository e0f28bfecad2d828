package producer

import (
	"errors"
	"fmt"
	"time"

	"github.com/pawl/pawl/internal/delivery/engine"
	"github.com/pawl/pawl/internal/fault"
)

// ErrDeliveryTimeout is among the causes when a record went unanswered for the
// delivery timeout. Its verdict is SOURCE_READ, RETRIABLE. The last trouble that
// the client met is among the causes too.
var ErrDeliveryTimeout = errors.New("delivery timeout")

const (
	watchEvery = 250 * time.Millisecond
	logEvery   = 10 * time.Second // between stall warnings, and between counts of suppressed failures

	// A delay is a stall once the oldest record is this old: soon if the client
	// has met trouble, later if the brokers may only be slow.
	stallWithCause    = time.Second
	stallWithoutCause = 5 * time.Second
)

// watch is the sender's one goroutine. It enforces the delivery timeout and
// reports stalls until the engine is stopped, and then settles what is left.
func (s *NonTransactionalSender) watch() {
	defer close(s.swept)
	var stall stallLog
	nextCount := logEvery
	timeout := s.settings.DeliveryTimeout
	timer := time.NewTimer(min(watchEvery, timeout))
	defer timer.Stop()
	for {
		select {
		case <-s.stopping:
			s.sweep()
			s.logSuppressedCount()
			return
		case <-timer.C:
		}
		s.tick()
		st := s.Stats()
		if st.OldestPendingAge >= timeout {
			s.timeOut(st)
			continue
		}
		timer.Reset(min(watchEvery, timeout-st.OldestPendingAge))
		stall.observe(s, st)
		if now := s.now(); now >= nextCount {
			nextCount = now + logEvery
			s.logSuppressedCount()
		}
	}
}

func (s *NonTransactionalSender) timeOut(st Stats) {
	cause := fmt.Errorf("%w: no acknowledgement within %v", ErrDeliveryTimeout, s.settings.DeliveryTimeout)
	if st.LastCause != nil {
		cause = fmt.Errorf("%w; last seen: %w", cause, st.LastCause)
	}
	s.fail(failure(st.OldestPendingTopic, -1, fault.Unavailable("delivery_timeout", cause)))
	s.stop()
}

// sweep settles the records that the stopped engine does not report in time.
func (s *NonTransactionalSender) sweep() {
	timer := time.NewTimer(engine.LateResults)
	defer timer.Stop()
	select {
	case <-s.engine.Done():
	case <-timer.C:
	}
	for {
		s.mu.Lock()
		s.sweeping = true
		oldest := s.ledger.Oldest()
		s.mu.Unlock()
		if oldest == nil {
			return
		}
		sink{s}.Aborted(oldest.Item)
	}
}

// stallLog warns while records are stuck, and says when they move again.
type stallLog struct {
	stalled  bool
	nextWarn time.Duration
}

func (l *stallLog) observe(s *NonTransactionalSender, st Stats) {
	log, now := s.settings.Logger, s.now()
	if st.Throttled && errors.Is(st.LastCause, ErrThrottled) {
		return // that has its own line, and is no stall
	}
	patience := stallWithoutCause
	if st.LastCause != nil {
		patience = stallWithCause
	}
	if st.OldestPendingAge < min(patience, s.settings.DeliveryTimeout/2) {
		if l.stalled && s.Err() == nil {
			log.Info("delivery has resumed")
		}
		*l = stallLog{}
		return
	}
	if now < l.nextWarn {
		return
	}
	l.stalled, l.nextWarn = true, now+logEvery
	log = log.With("topic", st.OldestPendingTopic, "oldest_pending", st.OldestPendingAge.Round(time.Millisecond),
		"pending_records", st.PendingRecords, "delivery_timeout", s.settings.DeliveryTimeout)
	if st.LastCause == nil {
		log.Warn("delivery has stalled; still waiting", "cause", "no answer from the broker")
		return
	}
	log.Warn("delivery has stalled; retrying", "cause", st.LastCause.Error(), "verdict", s.judge("", -1, st.LastCause).Verdict())
}
