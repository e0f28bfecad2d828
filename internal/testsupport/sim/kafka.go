package sim

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/internal/delivery/ledger"
	"github.com/pawl/pawl/internal/fault"
	"github.com/pawl/pawl/internal/positions/commit"
	"github.com/pawl/pawl/internal/stream/search"
)

const deliveryTimeout = 15 * time.Second

var (
	errOutage   = fault.Unavailable("outage", errors.New("the broker cannot serve"))
	errTimeout  = fault.Unavailable("delivery_timeout", errors.New("no acknowledgement in time"))
	errDenied   = fault.Fatal("denied", errors.New("access is denied"))
	errInvalid  = fault.Fatal("invalid", errors.New("a record is invalid"))
	errTooLarge = fault.Fatal("too_large", errors.New("the batch is too large"))
	errUnclear  = errors.New("unknown server error")
	errAborted  = fault.Wrap(pawl.CodeProduceDataFailed, fmt.Errorf("closed before Kafka had answered: %w", context.Canceled))
)

func refusalOf(err error) search.Refusal {
	switch {
	case errors.Is(err, errInvalid):
		return search.Invalid
	case errors.Is(err, errTooLarge):
		return search.TooLarge
	case errors.Is(err, errUnclear):
		return search.Unclear
	}
	return search.NotRefused
}

// topic is what Kafka has of a stream.
type topic struct {
	arrived      []bool
	last         [4]int // for each key, one more than its last record, late requests apart
	stalledUntil time.Duration
}

// outgoing is a record on its way.
type outgoing struct {
	stream *stream
	index  int
	epoch  int // of the attempt that sent it
	since  time.Duration
}

// sender is what an attempt writes through.
type sender interface {
	// offer reports false if there is no room.
	offer(outgoing) (taken bool, err error)
	hole(error)
	barrier() commit.Barrier
	failure() error
	// pending counts the records that may yet be written, and acknowledged those that Kafka has.
	pending() int
	acknowledged() uint64
	// cut ends the sender at once. Its last result is the latch, if records were left unconfirmed.
	cut() error
}

// client is a sender of its own: the real ledger over a model of an engine, which has one request in
// flight for each partition and writes nothing after a latch.
type client struct {
	p      *process
	guard  func() error
	ledger *ledger.Ledger[outgoing]
	unsent []*ledger.Entry[outgoing]
	busy   map[lane]bool
	acked  uint64
	closed bool
}

type lane struct {
	stream    *stream
	partition int32
}

func laneOf(e *ledger.Entry[outgoing]) lane {
	return lane{e.Item.stream, e.Item.stream.input[e.Item.index].partition()}
}

func newClient(p *process, guard func() error) *client {
	return &client{p: p, guard: guard, ledger: ledger.New[outgoing](p.w.buffer, nil), busy: map[lane]bool{}}
}

func (c *client) offer(o outgoing) (bool, error) {
	if err := c.ledger.Err(); err != nil || c.pending() >= c.p.w.buffer {
		return false, err
	}
	e := &ledger.Entry[outgoing]{Item: o, Cost: 1}
	if err := c.ledger.Offer(e); err != nil {
		return false, err
	}
	if c.unsent = append(c.unsent, e); len(c.unsent) == 1 {
		c.p.after(c.p.w.between(0, time.Millisecond), c.flush)
	}
	return true, nil
}

func (c *client) hole(err error)          { c.ledger.Hole(err) }
func (c *client) failure() error          { return c.ledger.Err() }
func (c *client) acknowledged() uint64    { return c.acked }
func (c *client) barrier() commit.Barrier { return barrier[outgoing]{c.ledger, c.ledger.Barrier()} }

func (c *client) pending() int {
	if c.ledger.Latched() != nil {
		return 0
	}
	records, _ := c.ledger.Pending()
	return records
}

func (c *client) cut() error {
	if c.closed = true; c.pending() > 0 {
		c.ledger.Latch(errAborted)
	}
	if c.ledger.Accepted() == c.acked {
		return nil
	}
	return c.ledger.Latched()
}

func (c *client) gone() bool { return c.closed || c.p.dead || c.ledger.Latched() != nil }

// flush starts a request for each partition that has records and none in flight.
func (c *client) flush() {
	for !c.gone() {
		first := slices.IndexFunc(c.unsent, func(e *ledger.Entry[outgoing]) bool { return !c.busy[laneOf(e)] })
		if first < 0 {
			return
		}
		if err := c.guard(); err != nil {
			c.ledger.Latch(fault.WithCode(pawl.CodeProduceDataFailed, err))
			return
		}
		at := laneOf(c.unsent[first])
		var batch []*ledger.Entry[outgoing]
		c.unsent = slices.DeleteFunc(c.unsent, func(e *ledger.Entry[outgoing]) bool {
			if laneOf(e) == at {
				batch = append(batch, e)
			}
			return laneOf(e) == at
		})
		c.busy[at] = true
		c.p.w.checkWriteStart(c.p, batch[0].Item)
		c.request(at, batch)
	}
}

func (c *client) request(at lane, batch []*ledger.Entry[outgoing]) {
	w := c.p.w
	reply := func(d time.Duration, err error) { c.p.after(d, func() { c.answered(at, batch, err) }) }
	there, back := w.between(100*time.Microsecond, 5*time.Millisecond), w.between(100*time.Microsecond, 5*time.Millisecond)
	stall := max(at.stream.topic.stalledUntil-w.now, 0)
	switch {
	case stall > deliveryTimeout:
		reply(deliveryTimeout, errTimeout)
		return
	case w.fault(lateRequest, 15):
		reply(pick(w, back, deliveryTimeout), errTimeout)
		w.after(deliveryTimeout+w.between(0, 5*time.Second), func() { _ = w.land(at.stream, batch, true) })
		return
	}
	w.after(there+stall, func() {
		switch {
		case c.gone() && (stall > 0 || w.oneIn(2)): // the reset came first
		case w.fault(failedReply, 15):
			reply(back, errOutage)
		case w.fault(unclearReply, 15):
			reply(back, errUnclear)
		case w.fault(deniedWrite, 100):
			reply(back, errDenied)
		default:
			err := w.land(at.stream, batch, c.gone())
			if w.fault(lostReply, 15) {
				back, err = deliveryTimeout, errTimeout
			} else if w.fault(lateReply, 10) {
				back = w.between(0, deliveryTimeout)
			}
			reply(back, err)
		}
	})
}

// land writes a batch, unless the topic refuses it.
func (w *world) land(s *stream, batch []*ledger.Entry[outgoing], late bool) error {
	if len(batch) > w.batchLimit {
		return errTooLarge
	}
	for _, e := range batch {
		switch s.input[e.Item.index].flaw {
		case invalid:
			return errInvalid
		case inexplicable:
			return errUnclear
		case good, unreadable:
		}
	}
	for _, e := range batch {
		i := e.Item.index
		late := late || e.Item.epoch != s.entry.epoch
		if w.tracing {
			w.logf("Kafka has %s record %d (late: %v)", s.id, i, late)
		}
		w.checkArrival(s, i)
		if s.topic.arrived[i] = true; !late {
			s.topic.last[s.input[i].key] = i + 1
		}
	}
	return nil
}

func (c *client) answered(at lane, batch []*ledger.Entry[outgoing], err error) {
	if c.gone() {
		return
	}
	if err != nil {
		c.ledger.Fail(batch[0], &pawl.Error{Code: pawl.CodeProduceDataFailed, Topic: at.stream.id, Partition: at.partition, Err: err})
		return
	}
	for _, e := range batch {
		at.stream.safe[e.Item.index] = true
		c.ledger.Ack(e)
		c.acked++
	}
	delete(c.busy, at)
	c.flush()
}

// barrier is a ledger's barrier for a committer that never waits.
type barrier[T any] struct {
	ledger *ledger.Ledger[T]
	at     ledger.Barrier
}

func (b barrier[T]) Done() <-chan struct{} {
	if decided, _ := b.ledger.Outcome(b.at); decided {
		return commit.Passed.Done()
	}
	return nil
}

func (b barrier[T]) Wait(context.Context) error {
	_, err := b.ledger.Outcome(b.at)
	return err
}

// outcome reports whether b is decided, and how.
func outcome(b commit.Barrier) (decided bool, err error) {
	if b.Done() == nil {
		return false, nil
	}
	return true, b.Wait(context.Background())
}
