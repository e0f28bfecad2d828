package pipeline

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/internal/fault"
	"github.com/pawl/pawl/internal/positions/commit"
	"github.com/pawl/pawl/internal/stream/lifecycle"
	"github.com/pawl/pawl/internal/stream/search"
	"github.com/pawl/pawl/producer"
)

// recordOverhead is more than a record's framing, so that sizes err upwards.
const recordOverhead = 64

// searcher is the lock and the goroutine around a search for a bad record; package search has
// the method. settle and drop may be called on a nil searcher.
type searcher struct {
	out *Output
	// dialCtx ends with drop, since a dial can take long and nothing is left to send.
	dialCtx    context.Context
	cancelDial context.CancelFunc

	mu      sync.Mutex
	core    *search.Search[heldRecord]
	changed chan struct{} // closed and replaced when there is news for a waiter
}

type heldRecord struct {
	record producer.Record
	at     Locator
	sent   context.Context // that of its Send, for its trace
}

func newSearcher(out *Output, do lifecycle.Read) *searcher {
	s := &searcher{out: out, core: search.New[heldRecord](do.Plan, do.From), changed: make(chan struct{})}
	s.dialCtx, s.cancelDial = context.WithCancel(out.drainCtx)
	return s
}

func (s *searcher) announce() {
	close(s.changed)
	s.changed = make(chan struct{})
}

// await waits for news, and reports false if ctx or the attempt ends first. The caller holds mu,
// which is released meanwhile.
func (s *searcher) await(ctx context.Context) bool {
	changed := s.changed
	s.mu.Unlock()
	defer s.mu.Lock()
	select {
	case <-changed:
		return true
	case <-ctx.Done():
	case <-s.out.drainCtx.Done():
	}
	return false
}

// ended reports whether the search is over, and why if records cannot go straight to the sender.
func (s *searcher) ended() (bool, error) {
	last, ended := s.core.Ended()
	if last.Kind == search.Dropped {
		return true, fault.SendCancelled("", context.Canceled)
	}
	return ended, last.Err
}

// hold keeps a copy of r, unless the search has ended.
func (s *searcher) hold(ctx context.Context, r producer.Record, at Locator) (held bool, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for ctx.Err() == nil {
		if ended, err := s.ended(); ended {
			return false, err
		}
		if s.core.HasRoom() {
			s.core.Hold(copyRecord(ctx, r, at))
			s.announce()
			return true, nil
		}
		if !s.await(ctx) {
			break
		}
	}
	return false, fault.SendCancelled(r.Topic, s.out.whyEnded(ctx))
}

func copyRecord(ctx context.Context, r producer.Record, at Locator) search.Item[heldRecord] {
	r.Key, r.Value, r.Headers = bytes.Clone(r.Key), bytes.Clone(r.Value), slices.Clone(r.Headers)
	size := recordOverhead + len(r.Key) + len(r.Value)
	for i, h := range r.Headers {
		r.Headers[i].Value = bytes.Clone(h.Value)
		size += recordOverhead/4 + len(h.Key) + len(h.Value)
	}
	return search.Item[heldRecord]{Record: heldRecord{r, at, ctx}, Size: size, Topic: r.Topic, Key: r.Key}
}

// holdMark keeps m behind the held records, unless records go straight to the sender again.
func (s *searcher) holdMark(m search.Mark) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.out.link.searching.Load() {
		return false
	}
	s.core.HoldMark(m)
	s.announce()
	return true
}

// settle waits until what is held now has been delivered, and its marks passed on.
func (s *searcher) settle(ctx context.Context) error {
	if s == nil {
		return nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for taken := s.core.Taken(); !s.core.Settled(taken); {
		if ended, err := s.ended(); ended {
			return err
		}
		if !s.await(ctx) {
			return fault.Wrap(pawl.CodeProduceDataFailed, fmt.Errorf("stopped waiting for acknowledgements: %w", s.out.whyEnded(ctx)))
		}
	}
	return nil
}

func (s *searcher) drop() {
	if s == nil {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.core.Drop()
	s.cancelDial()
	s.announce()
}

func (s *searcher) plan() search.Plan {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.core.Plan()
}

// run carries out the search's steps until it or the attempt ends.
func (s *searcher) run() lifecycle.Event {
	s.mu.Lock()
	defer s.mu.Unlock()
	defer s.announce()
	for s.out.drainCtx.Err() == nil {
		switch step := s.core.Next(); step.Kind {
		case search.Wait:
			s.await(s.out.drainCtx)
		case search.Pass:
			_ = s.out.commit(step.Mark, commit.Passed) // that reports its own failure
			s.announce()
		case search.Leave:
			s.out.link.searching.Store(false)
			return nil
		case search.Dropped:
			return nil
		case search.Fail:
			return lifecycle.Failed{Err: step.Err}
		case search.Send, search.Redial, search.DeadLetter:
			s.announce() // there may be room now
			s.perform(step)
			s.announce()
		}
	}
	return nil
}

// perform releases mu while it waits.
func (s *searcher) perform(step search.Step[heldRecord]) {
	before := s.core.Plan()
	s.mu.Unlock()
	var outcome search.Outcome
	switch link := s.out.link; step.Kind {
	case search.Send:
		outcome = s.send(step.Items)
	case search.Redial:
		ctx, cancel := context.WithTimeout(s.dialCtx, lifecycle.DialTimeout)
		defer cancel()
		outcome.Err = link.redial(ctx)
	default:
		culprit := &step.Items[0].Record
		outcome.Err = s.out.deadLetterHeld(DeadLetter{Record: culprit.record, At: culprit.at, Err: step.Err}, before.Streak+1)
	}
	s.mu.Lock()
	s.core.Done(outcome)
	if limit := s.core.Plan().BatchLimit; limit != before.BatchLimit {
		s.out.runner.log.Warn("batches were too big for the topic, and stay smaller from now on; "+
			"for full speed, lower the client's batch limit to the topic's max.message.bytes", "bytes", limit)
	}
}

func (s *searcher) send(items []search.Item[heldRecord]) search.Outcome {
	ctx, link := s.out.drainCtx, s.out.link
	link.partition.Store(-1)
	sender := link.sender()
	var err error
	for i := 0; i < len(items) && err == nil; i++ {
		r := items[i].Record.record
		if r.Context == nil {
			r.Context = items[i].Record.sent
		}
		err = firstCause(sender.Send(ctx, r))
	}
	if err == nil {
		err = sender.SnapshotState(ctx)
	}
	if failure, ok := errors.AsType[*pawl.Error](err); ok {
		return search.Outcome{Err: err, Refusal: refusalOf(err), Partition: failure.Partition}
	}
	return search.Outcome{Err: err, Partition: link.partition.Load()}
}
