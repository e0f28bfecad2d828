package commit

import (
	"context"
	"time"
)

func (c *Committer) next(due bool) Step {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.due = due
	return c.core.Next(due)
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
	for due, stored := false, ""; ; {
		next := c.next(due)
		if next.Err != nil {
			return next.Err
		}
		if next.Store != nil {
			if err := c.store(ctx, *next.Store); err != nil {
				return err
			}
			if next.Store.Position != stored { // otherwise the store has not been asked
				check.Reset(checkEvery)
			}
			due, stored = false, next.Store.Position
			interval.Reset(c.pause())
			c.wake() // by way of the select, so that a steady flow of marks does not starve the check
		}
		select {
		case <-next.Barrier:
		case <-c.nudge:
		case <-interval.C:
			due = true
		case <-check.C:
			if c.cfg.Check != nil {
				// Reading an entry takes a deep stack, which this goroutine would keep.
				checked := make(chan error)
				go func() { checked <- c.cfg.Check(ctx) }()
				if err := <-checked; err != nil {
					return err
				}
				check.Reset(checkEvery)
			}
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// pause returns the interval, rounded up by a tenth at most to a beat that all committers share.
// Many streams then commit in bursts, which wake the process and its store far less often.
func (c *Committer) pause() time.Duration {
	beat := max(c.cfg.Interval/10, 1)
	return c.cfg.Interval + (beat-time.Duration(time.Now().UnixNano())%beat)%beat
}

func (c *Committer) store(ctx context.Context, m Mark) error {
	if err := c.cfg.Store(ctx, m); err != nil {
		return err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.core.Stored(m)
	close(c.changed)
	c.changed = make(chan struct{})
	return nil
}
