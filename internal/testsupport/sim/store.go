package sim

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"strconv"
	"time"

	"github.com/pawl/pawl/internal/fault"
	"github.com/pawl/pawl/internal/positions/registry"
	"github.com/pawl/pawl/internal/stream/lifecycle"
)

const storeTimeout = 10 * time.Second

var errStoreDown = fault.Unavailable("store_down", errors.New("the store did not answer"))

// entry is a stream's one key in the store.
type entry struct {
	value   []byte
	version string
	writes  int

	position, epoch int
	writers         map[int]string // by epoch
	crowded         bool           // it has had as many senders to fence as it can hold
}

// storeClient is a runner's view of the store, and its registry's host. The registry's calls block,
// so they run in a coroutine, which is suspended until the simulated answer comes.
type storeClient struct {
	*runner
	operation lifecycle.UseStore
	resume    func() (struct{}, bool)
	stop      func()
	suspend   func(struct{}) bool
	interrupt func() // ends the present wait
	cancelled bool
	tokens    int
}

func (c *storeClient) do(u lifecycle.UseStore) {
	c.cancelled, c.interrupt = false, func() {}
	c.operation = u
	if c.resume == nil {
		c.resume, c.stop = iter.Pull(c.serve)
	}
	c.resume()
}

// serve is the coroutine. It runs one operation each time that do resumes it.
func (c *storeClient) serve(suspend func(struct{}) bool) {
	for c.suspend = suspend; ; {
		c.post(c.keeper.Do(context.Background(), registry.Stream{ID: c.stream.id, Source: "input", Destination: "topic"}, c.operation))
		if !suspend(struct{}{}) {
			return
		}
	}
}

func (c *storeClient) cancelOperation() {
	c.cancelled = true
	c.p.after(0, c.interrupt)
}

// wait suspends the operation until start's wake is called, and reports false if it is cancelled.
func (c *storeClient) wait(start func(wake func())) bool {
	if c.cancelled || c.p.dead {
		return false
	}
	woken := false
	c.interrupt = func() {
		if !woken {
			woken = true
			c.resume()
		}
	}
	start(c.interrupt)
	return c.suspend(struct{}{}) && !c.cancelled
}

// call lets apply happen at the store, or not, and waits for the answer.
func (c *storeClient) call(write bool, apply func() error) error {
	w, answer := c.w, errStoreDown
	there, back := w.between(0, 10*time.Millisecond), w.between(0, 10*time.Millisecond)
	answered := c.wait(func(wake func()) {
		switch {
		case w.now < c.p.storeDownUntil, w.fault(failedStore, 12):
			c.p.after(pick(w, back, back, storeTimeout), wake)
		case write && w.fault(lostStoreReply, 12):
			w.after(there, func() { _ = apply() })
			c.p.after(pick(w, there+back+time.Millisecond, storeTimeout), wake)
		case write && w.fault(lateStoreWrite, 6):
			w.after(storeTimeout+w.between(0, pick(w, 3*time.Second, 20*time.Second)), func() { _ = apply() })
			c.p.after(storeTimeout, wake)
		default:
			if w.fault(lateStoreReply, 8) {
				back = w.between(0, storeTimeout)
			}
			w.after(there, func() {
				answer = apply()
				c.p.after(back, wake)
			})
		}
	})
	if !answered {
		return context.Canceled
	}
	return answer
}

func (c *storeClient) Get(context.Context, string) (value []byte, version string, err error) {
	err = c.call(false, func() error {
		if value, version = c.stream.entry.value, c.stream.entry.version; version == "" {
			return registry.ErrNotFound
		}
		return nil
	})
	return value, version, err
}

func (c *storeClient) Put(_ context.Context, _ string, value []byte, version string) (next string, err error) {
	err = c.call(true, func() error {
		e := &c.stream.entry
		if version != e.version {
			return registry.ErrConflict
		}
		e.writes++
		e.value, e.version = value, strconv.Itoa(e.writes)
		next = e.version
		c.w.checkStored(c.p, c.stream)
		return nil
	})
	return next, err
}

func (c *storeClient) Keys(context.Context) ([]string, error) { return []string{c.stream.id}, nil }

// Now is the process's wall clock, which is a minute or two away from the others'.
func (c *storeClient) Now() time.Time {
	return time.Unix(int64(c.p.speed*1e3), 0).Add(c.p.now())
}

func (c *storeClient) Pause(_ context.Context, limit time.Duration) bool {
	return c.wait(func(wake func()) { c.p.after(c.w.between(limit/2, limit), wake) })
}

func (c *storeClient) Token() string {
	c.tokens++
	return fmt.Sprint(c.p.name, "-", c.tokens)
}
