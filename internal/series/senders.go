package series

import (
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/internal/totals"
	"github.com/pawl/pawl/pipeline"
	"github.com/pawl/pawl/producer"
)

// Senders reads a succession of senders outside a pipeline as if they were one stream.
type Senders struct {
	mu       sync.Mutex
	present  *producer.Sender   // nil before the first
	draining []*producer.Sender // replaced while they had records pending
	past     status             // the sum of all others
}

// NewSenders begins with first, which may be nil.
func NewSenders(name string, first *producer.Sender) *Senders {
	return &Senders{present: first, past: status{Stream: name, Added: time.Now()}}
}

// Follow makes next the present sender. Nil, which is what a failed dial returns, changes nothing.
func (s *Senders) Follow(next *producer.Sender) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if next == nil || next == s.present {
		return
	}
	if s.present != nil {
		s.draining = append(s.draining, s.present)
	}
	s.present = next
	for len(s.draining) > 0 && s.draining[0].Stats().PendingRecords == 0 {
		addSender(&s.past, s.draining[0])
		s.draining = slices.Delete(s.draining, 0, 1)
	}
}

// Read returns the one stream.
func (s *Senders) Read() []pipeline.Status {
	s.mu.Lock()
	defer s.mu.Unlock()
	st := s.past
	st.Failures = slices.Clone(st.Failures)
	for _, sender := range s.draining {
		addSender(&st, sender)
	}
	if s.present != nil {
		addSender(&st, s.present)
	}
	return []status{st}
}

// addSender adds the counters of sender to st, and replaces its gauges.
func addSender(st *status, sender *producer.Sender) {
	before := st.Sender
	st.Sender, st.WeakTopics, st.State = sender.Stats(), sender.WeakTopics(), pipeline.StateRunning
	st.Failing = st.Failing && st.Sender.Acknowledged == 0
	totals.AddStats(&st.Sender, before)
	totals.AddTraffic(&st.Traffic, sender.Traffic())
	if failure, ok := errors.AsType[*pawl.Error](sender.Err()); ok {
		st.State, st.LastFailure, st.Failing = pipeline.StateFailed, failure, true
		v := failure.Verdict()
		i := slices.IndexFunc(st.Failures, func(f pipeline.FailureCount) bool {
			return f.Code == failure.Code && f.Category == v.Category && f.Disposition == v.Disposition
		})
		if i < 0 {
			i, st.Failures = len(st.Failures), append(st.Failures, pipeline.FailureCount{Code: failure.Code, Category: v.Category, Disposition: v.Disposition})
		}
		st.Failures[i].Count++
	}
}
