package trial

import (
	"context"
	"errors"
	"math"
	"sync"
	"sync/atomic"
	"time"

	"github.com/pawl/pawl/producer"
	"github.com/pawl/pawl/tools/bench/internal/client"
)

// The warm-up opens connections, fills pools and grows the heap.
const maxWarmUp = 250 * time.Millisecond

func runStream(ctx context.Context, s Spec, m *meter) (err error) {
	if s.Goroutines > 1 && (s.BarrierRecords > 0 || s.BarrierEvery > 0) {
		return errors.New("barriers before the end need a single sending goroutine")
	}
	c, err := client.Open(ctx, s.Client, s.Config)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, c.Close(ctx)) }()

	if s.Records == 0 {
		warmUp := s
		warmUp.Duration = min(s.Duration, maxWarmUp)
		if m.Sent, _, err = stream(ctx, warmUp, c); err != nil {
			return err
		}
	}
	m.start()
	m.Records, m.Barriers, err = stream(ctx, s, c)
	m.stop()
	if err != nil {
		return err
	}
	m.Sent += m.Records
	return checkAcknowledged(c.Acknowledged(), m.Sent)
}

// stream returns once all that it sent is acknowledged.
func stream(ctx context.Context, s Spec, c client.Client) (sent int64, barriers []time.Duration, err error) {
	var over atomic.Bool
	if s.Records == 0 {
		defer time.AfterFunc(s.Duration, func() { over.Store(true) }).Stop()
	}
	checkpoints := startCheckpoints(ctx, c, s.BarrierEvery)
	checkpoints.pawlWaits = s.PawlWaits

	goroutines := max(s.Goroutines, 1)
	counts, errs := make([]int64, goroutines), make([]error, goroutines)
	var senders sync.WaitGroup
	for g := range goroutines {
		quota := int64(math.MaxInt64)
		if s.Records > 0 {
			quota = (s.Records + int64(g)) / int64(goroutines)
		}
		senders.Go(func() {
			counts[g], errs[g] = feed(ctx, s, c, newSource(s, g*keyCount/goroutines), quota, &over, checkpoints)
		})
	}
	senders.Wait()
	for _, n := range counts {
		sent += n
	}
	barriers, err = checkpoints.finish(ctx)
	return sent, barriers, errors.Join(append(errs, err)...)
}

// feed is one sending goroutine. With a barrier per so many records it stops only
// at a checkpoint, since a peer that is tuned to that number is slow on a remnant.
func feed(ctx context.Context, s Spec, c client.Client, src *source, quota int64, over *atomic.Bool, cp *checkpoints) (sent int64, err error) {
	for sinceBarrier := 0; ; {
		key, value := src.next()
		if err := c.Send(ctx, key, value); err != nil {
			return sent, err
		}
		sent++
		sinceBarrier++
		full := sinceBarrier == s.BarrierRecords
		if sent == quota || (full || s.BarrierRecords == 0) && over.Load() {
			return sent, nil
		}
		if full || cp.due.Load() {
			sinceBarrier = 0
			if err := cp.take(ctx); err != nil {
				return sent, err
			}
		}
	}
}

// More barriers than fit into pawl's buffer, so taking one never waits.
const maxOpenBarriers = 4096

// checkpoints times how long each checkpoint takes to become safe. A peer stops
// sending until then. pawl takes a barrier, for which another goroutine waits.
type checkpoints struct {
	client    client.Client
	pawlWaits bool
	due       atomic.Bool // set by the clock, if there is an interval
	every     time.Duration
	timer     *time.Timer

	open   chan openBarrier
	waiter sync.WaitGroup

	// These belong to the waiter for pawl, and to the caller of take for a peer.
	latencies []time.Duration
	err       error
}

type openBarrier struct {
	*producer.Barrier
	taken time.Time
}

func startCheckpoints(ctx context.Context, c client.Client, every time.Duration) *checkpoints {
	cp := &checkpoints{client: c, every: every, open: make(chan openBarrier, maxOpenBarriers)}
	if every > 0 {
		cp.timer = time.AfterFunc(every, func() { cp.due.Store(true) })
	}
	cp.waiter.Go(func() {
		for b := range cp.open {
			if err := b.Wait(ctx); cp.err == nil {
				cp.err = err
			}
			cp.latencies = append(cp.latencies, time.Since(b.taken))
		}
	})
	return cp
}

func (cp *checkpoints) take(ctx context.Context) error {
	taken := time.Now()
	var err error
	if pawl, ok := cp.client.(*client.Pawl); ok && !cp.pawlWaits {
		cp.open <- openBarrier{pawl.Barrier(), taken}
	} else {
		err = cp.client.Flush(ctx)
		cp.latencies = append(cp.latencies, time.Since(taken))
	}
	if cp.timer != nil {
		// Counting from here gives a peer a whole interval of sending after each wait.
		cp.due.Store(false)
		cp.timer.Reset(cp.every)
	}
	return err
}

// finish takes the last checkpoint and waits for all of them.
func (cp *checkpoints) finish(ctx context.Context) ([]time.Duration, error) {
	err := cp.take(ctx)
	if cp.timer != nil {
		cp.timer.Stop()
	}
	close(cp.open)
	cp.waiter.Wait()
	return cp.latencies, errors.Join(err, cp.err)
}
