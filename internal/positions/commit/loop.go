package commit

import (
	"context"
	"time"
)

// step is what the committer's goroutine does next.
type step struct {
	store   *Mark           // store this now; or else
	err     error           // stop with this; or else
	barrier <-chan struct{} // wait for this, a nudge or a timer
}

// plan picks the next step. due says that the interval is over.
func (c *Committer) plan(due bool) step {
	c.mu.Lock()
	defer c.mu.Unlock()
	q := &c.queue
	q.collect()
	urgent := due || c.wanted > c.stored || q.err != nil
	switch {
	case c.err != nil:
		return step{err: c.err}
	case urgent && q.passed.id > c.stored:
		m := q.passed
		return step{store: &m}
	case q.err != nil:
		return step{err: q.err}
	case urgent && len(q.waiting) > 0:
		return step{barrier: q.waiting[0].barrier.Done()}
	}
	return step{}
}

func (c *Committer) run(ctx context.Context) {
	defer close(c.done)
	err := c.loop(ctx)
	c.mu.Lock()
	defer c.mu.Unlock()
	if ctx.Err() == nil {
		c.fail(err)
	}
}

func (c *Committer) loop(ctx context.Context) error {
	// The interval runs from the end of a commit, so that a slow store has gaps in
	// which an operator's reset can win its compare-and-swap.
	interval, check := time.NewTimer(c.cfg.Interval), time.NewTimer(checkEvery)
	defer interval.Stop()
	defer check.Stop()
	for due := false; ; {
		next := c.plan(due)
		if next.err != nil {
			return next.err
		}
		if next.store != nil {
			if err := c.store(ctx, *next.store); err != nil {
				return err
			}
			due = false
			interval.Reset(c.cfg.Interval)
			continue
		}
		select {
		case <-next.barrier:
		case <-c.nudge:
		case <-interval.C:
			due = true
		case <-check.C:
			if c.cfg.Check != nil {
				if err := c.cfg.Check(ctx); err != nil {
					return err
				}
				check.Reset(checkEvery)
			}
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func (c *Committer) store(ctx context.Context, m Mark) error {
	if err := c.cfg.Store(ctx, m); err != nil {
		return err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.stored = m.id
	close(c.changed)
	c.changed = make(chan struct{})
	return nil
}
