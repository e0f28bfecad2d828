package pipeline

import (
	"bytes"
	"context"
	"fmt"
	"slices"
	"sync"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/internal/fault"
	"github.com/pawl/pawl/producer"
)

const (
	windowBytes    = 1 << 20 // held before Send blocks; as much again is in flight
	recordOverhead = 64      // more than a record's framing, so that sizes err upwards
)

// search holds a source's records and marks, and delivers them a window at a time
// on the goroutine of run. search.go says why.
type search struct {
	*attempt

	// exposed says that no new position has followed the last dead letter, so that a
	// replay would meet that record again. It belongs to run, as do the plan and
	// reached, the last position passed on.
	exposed bool
	reached string

	mu      sync.Mutex
	lead    *heldMark // marked before the first held record
	held    []heldRecord
	size    int    // of held, and its marks
	taken   uint64 // windows that run has taken
	done    uint64 // windows that run has delivered
	leaving bool   // the search is about to end, and holds nothing new
	err     error
	changed chan struct{} // closed and replaced when there is news for a waiter
}

type heldRecord struct {
	record producer.Record
	at     Locator
	mark   *heldMark // the last made right after it
}

type heldMark struct {
	position string
	records  uint64
}

func sizeOf(window []heldRecord) (size int) {
	for i := range window {
		r := &window[i].record
		size += recordOverhead + len(r.Key) + len(r.Value)
		for _, h := range r.Headers {
			size += recordOverhead/4 + len(h.Key) + len(h.Value)
		}
	}
	return size
}

func (s *search) announce() {
	close(s.changed)
	s.changed = make(chan struct{})
}

// await waits until ready, and reports false if ctx ends first. The caller holds
// mu, which is released meanwhile.
func (s *search) await(ctx context.Context, ready func() bool) bool {
	for !ready() {
		changed := s.changed
		s.mu.Unlock()
		select {
		case <-changed:
			s.mu.Lock()
		case <-ctx.Done():
			s.mu.Lock()
			return false
		}
	}
	return true
}

func (s *search) empty() bool { return s.lead == nil && len(s.held) == 0 }

// hold keeps a copy of r, unless the search has ended.
func (s *search) hold(ctx context.Context, r producer.Record, at Locator) (held bool, err error) {
	if !s.searching.Load() {
		return false, nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	room := func() bool { return s.err != nil || !s.searching.Load() || !s.leaving && s.size < windowBytes }
	if ctx.Err() != nil || !s.await(ctx, room) {
		return false, fault.SendCancelled(r.Topic, ctx.Err())
	}
	if s.err != nil || !s.searching.Load() {
		return false, s.err
	}
	r.Key, r.Value, r.Headers = bytes.Clone(r.Key), bytes.Clone(r.Value), slices.Clone(r.Headers)
	for i := range r.Headers {
		r.Headers[i].Value = bytes.Clone(r.Headers[i].Value)
	}
	if s.empty() {
		s.announce()
	}
	s.held = append(s.held, heldRecord{record: r, at: at})
	s.size += sizeOf(s.held[len(s.held)-1:])
	return true, nil
}

// holdMark keeps m behind the held records, unless the search has ended.
func (s *search) holdMark(m heldMark) bool {
	if !s.searching.Load() {
		return false
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.searching.Load() {
		return false
	}
	if s.empty() {
		s.announce()
	}
	slot := &s.lead
	if len(s.held) > 0 {
		slot = &s.held[len(s.held)-1].mark
	}
	if *slot != nil {
		s.size -= len((*slot).position)
	}
	kept := m
	*slot, s.size = &kept, s.size+len(m.position)
	return true
}

// settle waits until what is held now has been delivered, and its marks passed on.
func (s *search) settle(ctx context.Context) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	target := s.taken
	if !s.empty() {
		target++
	}
	if !s.await(ctx, func() bool { return s.done >= target || s.err != nil }) {
		return fault.Wrap(pawl.CodeProduceDataFailed, fmt.Errorf("stopped waiting for acknowledgements: %w", ctx.Err()))
	}
	if s.done >= target {
		return nil
	}
	return s.err
}

// run delivers windows. It reports true once the stream may go at full speed again,
// and false if the attempt has ended first.
func (s *search) run() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	for {
		if !s.await(s.work, func() bool { return !s.empty() }) {
			s.end(fault.SendCancelled("", s.work.Err()))
			return false
		}
		lead, window := s.lead, s.held
		s.lead, s.held, s.size = nil, nil, 0
		s.taken++
		s.announce()

		s.mu.Unlock()
		err := s.flush(lead, window)
		s.failUnlessCancelled(err)
		s.mu.Lock()
		if err != nil {
			s.end(err)
			return false
		}
		s.done++
		s.leaving = !s.plan.needed() && !s.exposed
		s.announce()
		if s.leaving && s.empty() {
			s.searching.Store(false)
			return true
		}
	}
}

func (s *search) flush(lead *heldMark, window []heldRecord) error {
	if lead != nil {
		if err := s.passMark(lead); err != nil {
			return err
		}
	}
	if len(window) == 0 {
		return nil
	}
	_, err := s.deliver(window)
	return err
}

// end refuses all further records. Marks stay held, and so are never stored.
func (s *search) end(err error) {
	s.err = err
	s.announce()
}
