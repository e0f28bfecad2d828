package group

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/pawl/pawl/internal/fault"
	"github.com/pawl/pawl/internal/wait"
	"github.com/pawl/pawl/pipeline"
)

var errNoAnswer = fault.Unavailable("commit_timeout", errors.New("the coordinator did not answer"))

// commits is what the broker has confirmed to a session.
type commits struct {
	mu      sync.Mutex // held over a commit
	text    string     // the last position
	failing outage
}

// position returns the last committed position. It waits for a commit that is under way.
func (c *commits) position() string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.text
}

// commit is Confirm for a position that s marked. Nil means that the broker has
// confirmed every offset of p.
func (s *session) commit(ctx context.Context, p position, text string) error {
	s.ownership.acknowledged(text)
	c := &s.committed
	c.mu.Lock()
	defer c.mu.Unlock()
	changed := slices.DeleteFunc(p.offsets, func(o offset) bool { return s.claims[o.partition].committed == o.next })
	began := time.Now()
	err := s.commitWithRetries(ctx, p.membership, changed)
	switch {
	case err == nil:
		for _, o := range changed {
			s.claims[o.partition].committed = o.next
		}
		c.text, c.failing = text, outage{}
		return nil
	case s.commitCtx.Err() != nil:
		return s.lateCommitResult()
	}

	err = fmt.Errorf("committing for group %q: %w", s.group, err)
	if !isTransient(err) || s.sourceCtx.Err() != nil {
		return fault.JudgeEOF(nil, err)
	}
	s.retrying.commit.Store(new(err))
	if c.failing.since.IsZero() {
		c.failing.since = began
		s.log.Warn("cannot commit; retrying", "error", err.Error())
	}
	if err := c.failing.add(err, s.outage); err != nil {
		return err
	}
	s.needsMark.raise() // for another mark, even if no message comes
	return pipeline.ErrSkipPosition
}

// commitWithRetries retries a commit after transient errors. It gives up shortly before ctx
// ends, which the pipeline would count as a failure.
func (s *session) commitWithRetries(ctx context.Context, as membership, offsets []offset) error {
	timeout := s.outage
	if deadline, ok := ctx.Deadline(); ok {
		timeout = min(timeout, time.Until(deadline)*4/5)
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	defer context.AfterFunc(s.commitCtx, cancel)()

	last := errNoAnswer
	for s.commitCtx.Err() == nil {
		err := s.coordinator.commit(ctx, as, offsets, s.toStore)
		switch {
		case err == nil:
			s.retrying.commit.Store(nil)
			return nil
		case isRebalance(err):
			s.evicted(err)
			return err
		case ctx.Err() != nil:
			return last
		case !isTransient(err) || !wait.Sleep(ctx, retryPause):
			return err
		}
		last = err
		s.retrying.commit.Store(new(fmt.Errorf("committing for group %q: %w", s.group, err)))
	}
	return errSessionOver
}

// lateCommitResult is Confirm's result for a position that came after commitCtx had ended. Losing the
// partitions is no failure, but a stop that could not commit must not look clean.
func (s *session) lateCommitResult() error {
	if cause := context.Cause(s.commitCtx); s.sourceCtx.Err() != nil && errors.Is(cause, errDrainTimeout) {
		return fault.Unavailable("drain_timeout", fmt.Errorf("the member left group %q without a last commit: %w", s.group, cause))
	}
	return pipeline.ErrSkipPosition
}
