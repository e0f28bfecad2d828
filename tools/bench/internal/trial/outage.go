package trial

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"runtime"
	"runtime/metrics"
	"sync"
	"sync/atomic"
	"time"

	"github.com/pawl/pawl/producer"
	"github.com/pawl/pawl/tools/bench/internal/broker"
	"github.com/pawl/pawl/tools/bench/internal/client"
)

const (
	// BufferLimit is the sender's limit in an outage, and also its default.
	BufferLimit = 32 << 20

	sampleEvery = 2 * time.Millisecond
	// The sender counts as blocked once it has accepted nothing for this long.
	blockedAfter = 100 * time.Millisecond
)

// Heap is the heap's size in bytes around an outage. The two peaks include
// garbage that has not been collected yet; the others follow a collection.
type Heap struct {
	Before   int64
	Peak     int64 // during the outage
	Live     int64 // at its end, with the buffer full
	Recovery int64 // the peak while the buffer drains
	After    int64 // drained, with the sender still open
}

func runOutage(ctx context.Context, s Spec, m *meter, control io.Writer) (err error) {
	pawl, err := client.OpenPawl(ctx, s.Client, s.Config,
		producer.WithMaxBufferedBytes(BufferLimit), producer.WithLogger(slog.New(slog.DiscardHandler)))
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, pawl.Close(ctx)) }()
	src := newSource(s, 0)
	send := func() error {
		m.Sent++
		key, value := src.next()
		return pawl.Send(ctx, key, value)
	}
	if err := errors.Join(send(), pawl.Flush(ctx)); err != nil {
		return err
	}
	m.Heap.Before = liveHeap()

	if _, err := fmt.Fprintln(control, s.Outage); err != nil {
		return err
	}
	time.Sleep(blockedAfter) // for the broker to hear of it
	m.start()
	defer m.stop()
	var over atomic.Bool
	var sendErr error
	var sender sync.WaitGroup
	sender.Go(func() {
		for sendErr == nil && !over.Load() {
			sendErr = send()
		}
	})
	m.Heap.Peak = peakHeap(func() { err = awaitFull(ctx, pawl, s.Duration) })
	m.Heap.Live = liveHeap()
	m.profileHeap()

	over.Store(true)
	m.Heap.Recovery = peakHeap(func() {
		_, upErr := fmt.Fprintln(control, broker.Up)
		sender.Wait()
		err = errors.Join(err, upErr, sendErr, pawl.Flush(ctx))
	})
	if err != nil {
		return err
	}
	m.Heap.After, m.Records = liveHeap(), m.Sent-1
	return checkAcknowledged(pawl.Acknowledged(), m.Sent)
}

// awaitFull waits for at least d, and until the sender is blocked on a full buffer.
func awaitFull(ctx context.Context, pawl *client.Pawl, d time.Duration) error {
	var last producer.Stats
	for end := time.Now().Add(d); ; {
		select {
		case <-time.After(blockedAfter):
		case <-pawl.Failed():
			return pawl.Err()
		case <-ctx.Done():
			return fmt.Errorf("the buffer never filled: %w", ctx.Err())
		}
		now := pawl.Stats()
		if now.Accepted == last.Accepted && now.PendingBytes > BufferLimit*9/10 && time.Now().After(end) {
			return nil
		}
		last = now
	}
}

// liveHeap collects twice, because a sync.Pool keeps its contents through once.
func liveHeap() int64 {
	runtime.GC()
	runtime.GC()
	return heapBytes()
}

func heapBytes() int64 {
	sample := []metrics.Sample{{Name: "/memory/classes/heap/objects:bytes"}}
	metrics.Read(sample)
	return int64(sample[0].Value.Uint64())
}

// peakHeap samples the heap while during runs.
func peakHeap(during func()) int64 {
	done := make(chan struct{})
	go func() {
		defer close(done)
		during()
	}()
	ticker := time.NewTicker(sampleEvery)
	defer ticker.Stop()
	var peak int64
	for {
		select {
		case <-ticker.C:
			peak = max(peak, heapBytes())
		case <-done:
			return max(peak, heapBytes())
		}
	}
}
