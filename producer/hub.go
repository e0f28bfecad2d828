package producer

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/pawl/pawl/internal/delivery/ledger"
	"github.com/pawl/pawl/internal/delivery/transport"
)

// hub is what the senders on one client, or the one on a wrapped producer, have in common.
type hub struct {
	client *client // nil for a wrapped producer
	limits transport.Limits
	born   time.Time // zero of its clock

	life    context.Context // ends, under mu, when its last sender stops
	end     context.CancelFunc
	running sync.WaitGroup // its goroutines; none starts after life has ended

	reporting sync.Mutex // serialises the result callbacks

	mu       sync.Mutex                 // guards the rest, and its senders; never held over the user's code, loggers included
	senders  map[*ledger.Ledger]*Sender // that have not stopped
	waiters  []waiter
	buffered int           // the pending bytes of all senders
	clock    time.Duration // its last reading
	wall     int64         // the same, in milliseconds since 1970
	finished bool          // its goroutines have returned
}

func newHub() *hub {
	h := &hub{born: time.Now(), senders: map[*ledger.Ledger]*Sender{}}
	h.life, h.end = context.WithCancel(context.Background())
	return h
}

// run watches the senders until life ends, and then calls stop.
func (h *hub) run(s *settings, stop func()) {
	h.watch(min(watchEvery, s.deliveryTimeout))
	stop()
	h.running.Wait()
	h.mu.Lock()
	defer h.mu.Unlock()
	h.finished = true
	h.wake()
}

func (h *hub) now() time.Duration { return time.Since(h.born) }

// The caller of each of the following holds mu.

func (h *hub) readClock() {
	now := time.Now()
	h.clock, h.wall = now.Sub(h.born), now.UnixMilli()
}

func (h *hub) add(settings *settings) *Sender {
	s := &Sender{hub: h, settings: settings, ledger: ledger.New(), failed: make(chan struct{}), room: decided}
	h.senders[s.ledger] = s
	return s
}

// flush ends the linger of the pending records.
func (h *hub) flush() {
	if h.client != nil {
		h.client.core.Flush()
		h.client.pump()
	}
}

// waiter is anybody who waits for a state of the hub or of a sender: room, a topic's settings, a stop.
type waiter struct {
	ready func() bool
	done  chan struct{}
}

// when returns a channel that closes once ready is true.
func (h *hub) when(ready func() bool) <-chan struct{} {
	if ready() {
		return decided
	}
	h.waiters = append(h.waiters, waiter{ready, make(chan struct{})})
	return h.waiters[len(h.waiters)-1].done
}

// await waits until ready has been true, or for the end of ctx. It releases mu meanwhile.
func (h *hub) await(ctx context.Context, ready func() bool) {
	done := h.when(func() bool { return ctx.Err() != nil || ready() })
	h.mu.Unlock()
	defer h.mu.Lock()
	select {
	case <-done:
	case <-ctx.Done():
	}
}

// wake frees those whose wait is over. It follows every change that one may wait for.
func (h *hub) wake() {
	h.waiters = slices.DeleteFunc(h.waiters, func(w waiter) bool {
		over := w.ready()
		if over {
			close(w.done)
		}
		return over
	})
}
