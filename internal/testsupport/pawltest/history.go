//go:build unix

package pawltest

import (
	"cmp"
	"context"
	"sync"
	"time"
)

// History holds the checkpoints of one pipeline, each with when it was first seen.
type History struct {
	mu      sync.Mutex
	samples map[int32][]sample // by partition of the source
	lastErr error
}

type sample struct {
	position int64
	seen     time.Time
}

// Watch samples checkpoints until the test ends. A read that fails, as in an
// outage, is left out.
func (c *Command) Watch(read func(context.Context) (map[int32]int64, error)) *History {
	const timeout = 3 * time.Second
	t, pause := c.t, cmp.Or(c.SampleEvery, 50*time.Millisecond)
	h := &History{samples: map[int32][]sample{}}
	ctx, cancel := context.WithCancel(c.ctx)
	var watcher sync.WaitGroup
	watcher.Go(func() {
		for ; ctx.Err() == nil; time.Sleep(pause) {
			limited, cancel := context.WithTimeout(ctx, timeout)
			positions, err := read(limited)
			cancel()
			if ctx.Err() == nil {
				h.add(positions, err)
			}
		}
	})
	t.Cleanup(func() {
		cancel()
		watcher.Wait()
		if t.Failed() {
			t.Logf("checkpoints: %v; last error in reading them: %v", h.Latest(), h.lastErr)
		}
	})
	return h
}

func (h *History) add(positions map[int32]int64, err error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if err != nil {
		h.lastErr = err
		return
	}
	for partition, position := range positions {
		if known := h.samples[partition]; len(known) == 0 || known[len(known)-1].position != position {
			h.samples[partition] = append(known, sample{position, time.Now()})
		}
	}
}

// Latest returns each partition's checkpoint, as it was last seen.
func (h *History) Latest() map[int32]int64 {
	h.mu.Lock()
	defer h.mu.Unlock()
	latest := map[int32]int64{}
	for partition, samples := range h.samples {
		latest[partition] = samples[len(samples)-1].position
	}
	return latest
}

// Covered returns how many records the latest checkpoints cover.
func (h *History) Covered() (n int64) {
	for _, position := range h.Latest() {
		n += position
	}
	return n
}

// Advanced returns a condition: every one of so many partitions has moved on.
func (h *History) Advanced(partitions int32) func() bool {
	before := h.Latest()
	return func() bool {
		now := h.Latest()
		for p := range partitions {
			if now[p] <= before[p] {
				return false
			}
		}
		return true
	}
}
