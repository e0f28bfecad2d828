package producer

import (
	"errors"
	"fmt"
	"time"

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

// watch enforces the delivery timeout and reports stalls, for all of h's senders.
func (h *hub) watch(every time.Duration) {
	var stall stallLog
	nextCount := logEvery
	timer := time.NewTimer(every)
	defer timer.Stop()
	for {
		select {
		case <-h.life.Done():
			return
		case <-timer.C:
		}
		wait, count := every, h.now() >= nextCount
		var worst *NonTransactionalSender
		var worstStats Stats
		for _, s := range h.tick(count) {
			st := s.Stats()
			if left := s.settings.deliveryTimeout - st.OldestPendingAge; left <= 0 {
				s.timeOut(st)
			} else if wait = min(wait, left); worst == nil || st.OldestPendingAge > worstStats.OldestPendingAge {
				worst, worstStats = s, st
			}
			if count {
				s.logSuppressedCount()
			}
		}
		if timer.Reset(wait); count {
			nextCount = h.now() + logEvery
		}
		stall.observe(worst, worstStats)
	}
}

// tick lets the pacers notice an outage, and has TrySend look at a new topic again. It returns all the
// senders, or those with a pending record.
func (h *hub) tick(all bool) (senders []*NonTransactionalSender) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.readClock(); h.client != nil {
		h.client.core.Tick(h.clock)
	}
	for _, s := range h.senders {
		if s.unready = false; all || s.ledger.Oldest() != nil {
			senders = append(senders, s)
		}
	}
	h.wake()
	return senders
}

func (s *NonTransactionalSender) timeOut(st Stats) {
	cause := fmt.Errorf("%w: no acknowledgement within %v", ErrDeliveryTimeout, s.settings.deliveryTimeout)
	if st.LastCause != nil {
		cause = fmt.Errorf("%w; last seen: %w", cause, st.LastCause)
	}
	s.fail(failure(st.OldestPendingTopic, -1, fault.Unavailable("delivery_timeout", cause)))
	s.mu.Lock()
	defer s.mu.Unlock()
	s.stop()
}

// stallLog warns while records are stuck, and says when they move again.
type stallLog struct {
	stalled  *NonTransactionalSender // or nil
	nextWarn time.Duration
}

// observe takes the sender with the oldest pending record, which is nil if there is none.
func (l *stallLog) observe(s *NonTransactionalSender, st Stats) {
	if st.Throttled && errors.Is(st.LastCause, ErrThrottled) {
		return // that has its own line, and is no stall
	}
	patience := stallWithoutCause
	if st.LastCause != nil {
		patience = stallWithCause
	}
	if s == nil || st.OldestPendingAge < min(patience, s.settings.deliveryTimeout/2) {
		if l.stalled != nil && l.stalled.Err() == nil {
			l.stalled.settings.logger.Info("delivery has resumed")
		}
		*l = stallLog{}
		return
	}
	now := s.now()
	if now < l.nextWarn {
		return
	}
	l.stalled, l.nextWarn = s, now+logEvery
	log := s.settings.logger.With("topic", st.OldestPendingTopic, "oldest_pending", st.OldestPendingAge.Round(time.Millisecond),
		"pending_records", st.PendingRecords, "delivery_timeout", s.settings.deliveryTimeout)
	if st.LastCause == nil {
		log.Warn("delivery has stalled; still waiting", "cause", "no answer from the broker")
		return
	}
	log.Warn("delivery has stalled; retrying", "cause", st.LastCause.Error(), "verdict", s.judge("", -1, st.LastCause).Verdict())
}
