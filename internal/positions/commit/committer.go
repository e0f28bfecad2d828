// Package commit stores positions behind barriers. It is the one place where a
// position goes from a source to a store, for checkpoint and pipeline alike.
package commit

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/internal/fault"
)

// checkEvery is how often a committer looks whether it has been fenced.
const checkEvery = 2 * time.Second

// Config says where a committer's barriers come from and its positions go.
type Config struct {
	// Interval is the least time between two commits that nobody waits for.
	Interval time.Duration
	// Store gets marks whose barriers have passed, in order, one at a time.
	Store func(context.Context, Mark) error
	// Check, if set, looks whether the stream has been fenced. It runs between commits, when no new
	// position has been stored for a few seconds. An error is final.
	Check func(context.Context) error
}

// Committer owns one goroutine, which ends on its first failure or with Close.
type Committer struct {
	cfg    Config
	stop   context.CancelFunc
	nudge  chan struct{} // there is a first mark to watch, or someone is flushing
	failed chan struct{}
	done   chan struct{}

	mu      sync.Mutex // taken before the sender's lock, never over Store or Check
	core    Core
	due     bool          // as the goroutine last told the core
	changed chan struct{} // closed and replaced when a mark is stored
}

// Start returns a running committer.
func Start(cfg Config) *Committer {
	ctx, stop := context.WithCancel(context.Background())
	c := &Committer{
		cfg: cfg, stop: stop,
		nudge: make(chan struct{}, 1), failed: make(chan struct{}), done: make(chan struct{}), changed: make(chan struct{}),
	}
	go c.run(ctx)
	return c
}

// Mark queues position behind barrier. It never blocks. The caller serialises its calls,
// so that barriers come in the order in which they were taken.
func (c *Committer) Mark(position string, records uint64, barrier Barrier) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	news, err := c.core.Mark(position, records, barrier)
	if err != nil && c.core.Err() != nil {
		c.fail(err)
	}
	if news && c.core.Next(c.due) != (Step{}) { // asking costs less than waking the goroutine to ask
		c.wake()
	}
	return err
}

func (c *Committer) wake() {
	select {
	case c.nudge <- struct{}{}:
	default:
	}
}

// fail keeps the first error. The caller holds mu.
func (c *Committer) fail(err error) {
	if c.core.Fail(err); !isClosed(c.failed) {
		close(c.failed)
	}
}

// Flush waits until the newest mark, or a later one, is stored.
func (c *Committer) Flush(ctx context.Context) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	id := c.core.Flush()
	c.wake()
	for !c.core.Reached(id) && c.core.Err() == nil {
		if ctx.Err() != nil {
			return fault.Wrap(pawl.CodeCheckpointFailed, fmt.Errorf("stopped waiting for the last position to be stored: %w", ctx.Err()))
		}
		changed := c.changed
		c.mu.Unlock()
		select {
		case <-changed:
		case <-c.failed:
		case <-ctx.Done():
		}
		c.mu.Lock()
	}
	return c.core.Err()
}

// Close refuses new marks, flushes, and ends the goroutine.
func (c *Committer) Close(ctx context.Context) error {
	c.mu.Lock()
	c.core.Close()
	c.mu.Unlock()
	err := c.Flush(ctx)
	if err != nil {
		c.mu.Lock()
		c.fail(err) // for whoever else is flushing
		c.mu.Unlock()
	}
	c.stop()
	<-c.done
	return err
}

// Err returns why no further position will be stored, or nil.
func (c *Committer) Err() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.core.Err()
}

// Failed closes when Err becomes non-nil.
func (c *Committer) Failed() <-chan struct{} { return c.failed }
