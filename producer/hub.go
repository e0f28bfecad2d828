package producer

import (
	"context"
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
	done    chan struct{}  // closed once they have returned

	reporting sync.Mutex // serialises the result callbacks

	mu       sync.Mutex                           // guards the rest, and its senders; never held over the user's code, loggers included
	senders  map[*NonTransactionalSender]struct{} // that have not stopped
	waiters  map[*NonTransactionalSender]struct{} // those for which somebody waits for room
	buffered int                                  // the pending bytes of them all
	clock    time.Duration                        // its last reading
	wall     int64                                // the same, in milliseconds since 1970
}

// Reading the clock for each record would cost a quarter of the throughput. So while sampleFrom records
// are pending, it is read for one in sampleEvery, and for each batch, answer and tick.
const sampleFrom, sampleEvery = 64, 32

func newHub() *hub {
	h := &hub{
		born: time.Now(), done: make(chan struct{}),
		senders: map[*NonTransactionalSender]struct{}{}, waiters: map[*NonTransactionalSender]struct{}{},
	}
	h.life, h.end = context.WithCancel(context.Background())
	return h
}

// run watches the senders until life ends, and then calls stop.
func (h *hub) run(s *settings, stop func()) {
	defer close(h.done)
	h.watch(min(watchEvery, s.deliveryTimeout))
	stop()
	h.running.Wait()
}

func (h *hub) now() time.Duration { return time.Since(h.born) }

// The caller of each of the following holds mu.

func (h *hub) readClock() {
	now := time.Now()
	h.clock, h.wall = now.Sub(h.born), now.UnixMilli()
}

func (h *hub) add(settings *settings) *NonTransactionalSender {
	s := &NonTransactionalSender{
		hub: h, settings: settings, ledger: ledger.New(),
		stopping: make(chan struct{}), swept: make(chan struct{}), failed: make(chan struct{}),
	}
	h.senders[s] = struct{}{}
	return s
}

func (h *hub) wakeAll() {
	for s := range h.waiters {
		s.wake()
	}
}

// flush ends the linger of the pending records.
func (h *hub) flush() {
	if h.client != nil {
		h.client.core.Flush()
		h.client.pump()
	}
}

// stop has the sender write no more. It has latched, or has nothing pending.
func (s *NonTransactionalSender) stop() {
	if _, running := s.senders[s]; !running {
		return
	}
	close(s.stopping)
	if delete(s.senders, s); len(s.senders) == 0 {
		s.end()
	}
	if s.ledger.Oldest() == nil {
		close(s.swept)
	}
	if s.flow != nil {
		s.client.drop(s)
	}
}
