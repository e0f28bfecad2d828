package pipeline

import (
	"bytes"
	"context"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/pawl/pawl/internal/delivery/refusal"
	"github.com/pawl/pawl/internal/fault"
	"github.com/pawl/pawl/internal/positions/commit"
	"github.com/pawl/pawl/internal/positions/fence"
	"github.com/pawl/pawl/producer"
)

const (
	// heldBytes is how much may wait for a search before the source has to. As much again may be on its way.
	heldBytes = 1 << 20
	// recordOverhead is more than a record's framing, so that sizes err upwards.
	recordOverhead = 64
)

// searchPlan is what a stream remembers of refused batches from one attempt to the next.
type searchPlan struct {
	unstored    uint64 // records that the last attempt left behind its checkpoint; 0 if it did not read
	suspects    uint64 // records that have yet to pass through a search
	unexplained int    // attempts in a row that a broker has ended without saying why
	batchBytes  int    // if not 0, larger batches have proved too big for good
	// streak counts the dead letters since a record was last delivered. It outlasts
	// attempts, since each of a slow source's records can cause a replay.
	streak int
}

func (p *searchPlan) needed() bool { return p.suspects > 0 || p.batchBytes > 0 }

// attemptEnded takes the attempt's Output, which is nil if it did not get to read.
func (p *searchPlan) attemptEnded(out *Output) {
	if p.unstored = 0; out == nil {
		return
	}
	stored := out.stored.Load()
	if p.unstored = max(out.handled.Load()-stored, 1); stored > 0 && p.suspects == 0 {
		p.unexplained = 0
	}
	if out.sender.Stats().Acknowledged > 0 {
		p.streak = 0
	}
}

// consider reports whether the next attempt searches, after the last has failed with this kind of refusal.
// An unexplained one most often passes by itself, so it is searched only if it is final, or has come twice.
func (p *searchPlan) consider(kind refusal.Kind, final bool) bool {
	if kind == refusal.Unexplained {
		p.unexplained++
	}
	if p.unstored == 0 || kind == refusal.None || kind == refusal.Unexplained && p.unexplained == 1 && !final {
		return false
	}
	p.suspects = p.unstored
	return true
}

// search stands between the source and the sender during the replay after a refused batch, if the sender
// could not find the bad record itself. It holds copies of the records, and blame.go delivers them. Nothing
// is skipped by its position or its number: the source may well give other records when it replays.
//
// hold and barrier may be called on a nil search.
type search struct {
	attempt *attempt
	// sendCtx ends when the attempt's sender is cut, and takes the probe with it.
	sendCtx context.Context
	cut     context.CancelFunc

	plan   *searchPlan      // changed under mu, by the search's goroutine
	probe  *producer.Sender // that goroutine's own, or nil; a refusal latches it, and not the attempt's sender
	fenced fence.Log        // whose writers that goroutine last had a probe fence
	landed atomic.Int32     // the partition of the probe's last result
	trying atomic.Bool      // a suspect is on trial
	over   atomic.Bool      // set under mu, once records go straight to the attempt's sender

	mu       sync.Mutex
	changed  sync.Cond
	held     []*heldRecord // oldest first
	fresh    int           // bytes of those that are in no batch yet
	last     *heldRecord   // the newest ever
	err      error         // why the search has ended, unless it is over
	position string        // the last that was marked
	// The numbers of the last record before a new position, and of the last dead letter. Until the first has
	// caught up with the second, a replay would meet that record again, so the search goes on.
	movedAt, deadAt uint64
}

// heldRecord is also the barrier of the marks that follow it. It passes once the record and all before it
// are delivered or dead-lettered.
type heldRecord struct {
	record producer.Record
	at     Locator
	ctx    context.Context // that of its Send, for its trace
	number uint64          // from 1
	size   int

	done chan struct{}
	err  error // set before done closes
}

func (h *heldRecord) Done() <-chan struct{} { return h.done }

// Wait needs no context, since a search ends with its attempt.
func (h *heldRecord) Wait(context.Context) error {
	<-h.done
	return h.err
}

func newSearch(a *attempt, from string) *search {
	s := &search{attempt: a, plan: &a.runner.plan, position: from, last: &heldRecord{done: make(chan struct{})}}
	s.sendCtx, s.cut = context.WithCancel(a.drainCtx)
	s.changed.L = &s.mu
	close(s.last.done)
	return s
}

// wait returns when there is news, or ctx has ended. The caller holds mu.
func (s *search) wait(ctx context.Context) {
	defer context.AfterFunc(ctx, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.changed.Broadcast()
	})()
	s.changed.Wait()
}

func (s *search) needed() bool { return s.plan.needed() || s.deadAt > s.movedAt }

// hold keeps a copy of r, unless the search is over.
func (s *search) hold(ctx context.Context, r *producer.Record, at Locator) (held bool, err error) {
	if s == nil || s.over.Load() {
		return false, nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for ; ctx.Err() == nil; s.wait(ctx) {
		if s.over.Load() || s.err != nil {
			return false, s.err
		}
		if s.fresh < heldBytes && s.needed() { // one that is about to end takes no more, or a fast source would keep it going
			s.last = copyRecord(ctx, *r, at, s.last.number+1)
			s.held, s.fresh = append(s.held, s.last), s.fresh+s.last.size
			s.changed.Broadcast()
			return true, nil
		}
	}
	return false, fault.SendCancelled(r.Topic, ctx.Err())
}

func copyRecord(ctx context.Context, r producer.Record, at Locator, number uint64) *heldRecord {
	r.Key, r.Value, r.Headers = bytes.Clone(r.Key), bytes.Clone(r.Value), slices.Clone(r.Headers)
	size := recordOverhead + len(r.Key) + len(r.Value)
	for i, h := range r.Headers {
		r.Headers[i].Value = bytes.Clone(h.Value)
		size += recordOverhead/4 + len(h.Key) + len(h.Value)
	}
	return &heldRecord{record: r, at: at, ctx: ctx, number: number, size: size, done: make(chan struct{})}
}

// barrier returns what a mark of position must wait for, or nil if the search is over.
func (s *search) barrier(position string) commit.Barrier {
	if s == nil || s.over.Load() {
		return nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.over.Load() {
		return nil
	}
	if position != s.position {
		s.position, s.movedAt = position, s.last.number
		s.changed.Broadcast()
	}
	return s.last
}

// newest returns the barrier for all that the search has taken.
func (s *search) newest() commit.Barrier {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.last
}

// run delivers what is held until the search is over or fails. A stop of the stream drops the rest, which
// no stored position covers.
func (s *search) run() error {
	ctx, cancel := context.WithCancel(s.sendCtx)
	defer cancel()
	defer context.AfterFunc(s.attempt.streamCtx, cancel)()

	var err error
	for err == nil {
		batch, more := s.next(ctx)
		if !more {
			break
		}
		err = s.deliver(ctx, batch)
	}
	s.closeProbe()

	s.mu.Lock()
	defer s.mu.Unlock()
	for _, h := range s.held {
		h.err = err
		close(h.done)
	}
	s.err = err
	s.over.Store(err == nil)
	s.changed.Broadcast()
	return err
}

// next waits for records, and returns all that are held. Once ctx has ended, that may be none.
func (s *search) next(ctx context.Context) (batch []*heldRecord, more bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.changed.Broadcast() // a record may be waiting for the search to end, and the last batch may have prolonged it
	for len(s.held) == 0 && s.needed() && ctx.Err() == nil {
		s.wait(ctx)
	}
	s.fresh = 0
	s.changed.Broadcast()
	return slices.Clone(s.held), len(s.held) > 0 || s.needed()
}

// settle lets go of the n oldest records, which are delivered or, if dead, one dead letter.
func (s *search) settle(n int, dead bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if dead {
		s.deadAt = s.held[0].number
		s.plan.streak++
	} else {
		s.plan.streak = 0
	}
	for _, h := range s.held[:n] {
		h.record, h.ctx = producer.Record{}, nil // a mark may keep it for long
		close(h.done)
	}
	clear(s.held[:n])
	s.held = s.held[n:]
	s.plan.suspects -= min(s.plan.suspects, uint64(n)) //nolint:gosec // it is a length
}
