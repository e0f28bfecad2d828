package sim

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/internal/delivery/batch"
	"github.com/pawl/pawl/internal/delivery/core"
	"github.com/pawl/pawl/internal/delivery/ledger"
	"github.com/pawl/pawl/internal/fault"
	"github.com/pawl/pawl/internal/positions/commit"
)

const (
	deliveryTimeout, requestTimeout = 15 * time.Second, 2 * time.Second

	refusedByFence = "a fence refuses a batch"
	joinedBatch    = "a batch has records of two streams"
	setAside       = "a dead letter in place"
)

var (
	errOutage   = fault.Unavailable("outage", errors.New("the broker cannot serve"))
	errTimeout  = fault.Unavailable("delivery_timeout", errors.New("no acknowledgement in time"))
	errDenied   = fault.Fatal("denied", errors.New("access is denied"))
	errInvalid  = fault.Fatal("invalid", errors.New("a record is invalid"))
	errUnclear  = errors.New("unknown server error")
	errAborted  = fault.Wrap(pawl.CodeProduceDataFailed, fmt.Errorf("%w: %w", fault.ErrAborted, context.Canceled))
	errsForCode = map[int16]error{codeDenied: errDenied, codeInvalid: errInvalid, codeUnknown: errUnclear, codeOutOfOrder: errOutage}
)

// client stands in for the shell in package producer, around the real core.
type client struct {
	p       *process
	core    *core.Core
	id      int64
	topics  []*core.Topic // as in the world
	senders []*sender     // that have not stopped
	users   int           // attempts
	closed  bool

	timerAt          core.Time
	ticking, looking bool
}

func newClient(p *process) *client {
	w := p.w
	w.producerIDs++
	c := &client{p: p, id: w.producerIDs, timerAt: core.Never}
	c.core = core.New(core.Config{
		Producer:        batch.Producer{ID: c.id, Sequence: pick[int32](w, 0, 0, math.MaxInt32-5)},
		DeliveryTimeout: deliveryTimeout, RequestBytes: pick(w, 20_000, 1<<20), Linger: pick(w, 0, time.Millisecond, 20*time.Millisecond),
	})
	for _, t := range w.topics {
		known := &core.Topic{Name: t.name, BatchBytes: pick(w, 1, 200, 1<<20, 1<<20)}
		c.core.SetLeaders(known, [16]byte{}, t.leaders[:], p.now())
		c.topics = append(c.topics, known)
	}
	return c
}

func (c *client) gone() bool { return c.closed || c.p.dead }

func (c *client) senderOf(f *core.Flow) *sender {
	return c.senders[slices.IndexFunc(c.senders, func(s *sender) bool { return s.flow == f })]
}

// pump starts what is due, and the timers for what is not.
func (c *client) pump() {
	for !c.gone() {
		r := c.core.Next(c.p.now())
		if r == nil {
			break
		}
		c.write(r)
	}
	if err := c.core.Err(); err != nil {
		for c.closed = true; len(c.senders) > 0; {
			c.senders[0].latch(err)
		}
	}
	if c.gone() {
		return
	}
	if wake := c.core.Wake(); wake < c.timerAt {
		c.timerAt = wake
		c.p.after(wake-c.p.now(), func() { c.timerAt = core.Never; c.pump() })
	}
	if !c.looking && slices.ContainsFunc(c.topics, func(t *core.Topic) bool { return t.Stale }) {
		c.looking = true
		c.p.after(c.p.w.between(0, 300*time.Millisecond), c.lookUp)
	}
	if !c.ticking && slices.ContainsFunc(c.senders, func(s *sender) bool { return s.pending() > 0 }) {
		c.ticking = true
		c.p.after(time.Second, c.tick)
	}
}

func (c *client) lookUp() {
	for i, t := range c.topics {
		c.core.SetLeaders(t, [16]byte{}, c.p.w.topics[i].leaders[:], c.p.now())
		t.Stale = false
	}
	c.looking = false
	c.pump()
}

func (c *client) tick() {
	c.core.Tick(c.p.now())
	for i, t := range c.topics { // as the shell does after an idle hour
		if c.p.w.oneIn(4) && c.core.Forget(t) {
			c.topics[i] = &core.Topic{Name: t.Name, BatchBytes: t.BatchBytes}
			c.core.SetLeaders(c.topics[i], [16]byte{}, c.p.w.topics[i].leaders[:], c.p.now())
		}
	}
	for _, s := range slices.Clone(c.senders) {
		if oldest := s.ledger.Oldest(); oldest != nil && c.p.now()-oldest.Since >= deliveryTimeout {
			s.latch(errTimeout)
		}
	}
	c.ticking = false
	c.pump()
}

func (c *client) write(r *core.Request) {
	w := c.p.w
	reply := func(d time.Duration, response core.Response) { c.p.after(d, func() { c.answered(r, response) }) }
	for f := range r.Flows {
		if s := c.senderOf(f); s.attempt.guard() != nil {
			s.latch(s.attempt.guard())
			reply(0, core.Response{})
			return
		}
	}
	var request []written
	for _, b := range r.Batches {
		records := w.decode(b.Data)
		for _, o := range records {
			if w.checkWriteStart(c.p, o); o.stream != records[0].stream {
				w.note(joinedBatch)
			}
		}
		request = append(request, written{records[0].stream.topic, b.Partition, b.Producer, records})
	}
	there, back := w.between(100*time.Microsecond, 5*time.Millisecond), w.between(100*time.Microsecond, 5*time.Millisecond)
	if w.fault(lateRequest, 10) {
		reply(pick(w, back, requestTimeout), core.Response{})
		there = w.between(0, pick(w, time.Second, 30*time.Second))
		w.inTheNetwork++
		w.after(there, func() { w.inTheNetwork--; w.serve(r.Broker, request, true) })
		return
	}
	w.inTheNetwork++
	w.after(there, func() {
		if w.inTheNetwork--; c.gone() && w.oneIn(2) { // the reset came first
			return
		}
		response := core.Response{Results: w.serve(r.Broker, request, c.gone())}
		switch {
		case w.fault(lostReply, 15):
			back, response = requestTimeout, core.Response{}
		case w.fault(lateReply, 10):
			back = w.between(0, requestTimeout)
		case w.fault(throttled, 20):
			response.Throttle = w.between(0, 5*time.Second)
		}
		reply(back, response)
	})
}

func (c *client) answered(r *core.Request, response core.Response) {
	var losses []func()
	for _, e := range c.core.Answer(r, response, c.p.now(), nil) {
		if e.Kind == core.Retrying {
			continue
		}
		s := c.senderOf(e.Segment.Flow)
		if e.Kind != core.Acknowledged {
			losses = append(losses, func() { s.lose(e) })
			continue
		}
		stream := s.attempt.stream
		for _, i := range e.Segment.Numbers {
			if stream.safe[i] = true; !stream.arrived[i] {
				c.p.w.violate("record %d of %s counts as acknowledged, and Kafka does not have it", i, stream.id)
			}
		}
		s.acked += uint64(s.ledger.Settle(&e.Segment.Entry))
	}
	c.pump() // the shell does not hold its lock while it judges a failure
	for _, lose := range losses {
		c.p.after(c.p.w.between(0, 10*time.Millisecond), lose)
	}
}

// sender is one flow of a client.
type sender struct {
	client  *client
	attempt *attempt
	ledger  *ledger.Ledger
	flow    *core.Flow
	acked   uint64
}

func (c *client) newSender(a *attempt) *sender {
	s := &sender{client: c, attempt: a, ledger: ledger.New()}
	s.flow, c.senders = core.NewFlow(s.ledger), append(c.senders, s)
	return s
}

func (s *sender) fence(id int64)          { s.client.core.Fence(s.flow, id) }
func (s *sender) hole(err error)          { s.ledger.Hole(err) }
func (s *sender) failure() error          { return s.ledger.Err() }
func (s *sender) barrier() commit.Barrier { return barrier{s.ledger, s.ledger.Barrier()} }

// offer reports false if there is no room.
func (s *sender) offer(o outgoing) (bool, error) {
	c, w := s.client, s.client.p.w
	if err := s.failure(); err != nil || s.pending() >= w.buffer || c.core.Paused(s.flow) {
		return false, err
	}
	record, value := o.stream.input[o.index], w.encode(o)
	t, body := c.topics[slices.Index(w.topics, o.stream.topic)], batch.Body[batch.Header](nil, value, nil)
	segment := c.core.Open(s.flow, t, record.partition(), body, core.Style{})
	if segment == nil {
		segment = c.core.Begin(s.flow, t, record.partition(), core.Style{}, c.p.now())
	}
	batch.Append[batch.Header](&segment.Data, nil, value, nil, 1, body)
	if segment.Numbers = append(segment.Numbers, int64(o.index)); c.core.Added(segment, 0) {
		c.pump()
	}
	return true, nil
}

// lose sets a refused record aside, or latches.
func (s *sender) lose(e core.Event) {
	a := s.attempt
	if e.Kind == core.Failed || s.ledger.Latched() != nil {
		s.latch(&pawl.Error{Code: pawl.CodeProduceDataFailed, Topic: e.Topic.Name, Partition: e.Partition, Err: errsForCode[e.Code]})
		return
	}
	a.w.note(setAside)
	a.settingAside++
	a.deadLetter(int(e.Segment.Numbers[0]), func(err error) {
		if a.settingAside--; err != nil {
			s.latch(err)
			return
		}
		s.client.core.Excuse(s.flow)
		s.acked += uint64(s.ledger.Settle(&e.Segment.Entry))
		s.client.pump()
	})
}

func (s *sender) latch(err error) {
	s.ledger.Latch(fault.WithCode(pawl.CodeProduceDataFailed, err))
	s.stop()
}

func (s *sender) stop() {
	s.client.core.Drop(s.flow)
	s.client.senders = slices.DeleteFunc(s.client.senders, func(other *sender) bool { return other == s })
}

// pending counts the records that may yet be written.
func (s *sender) pending() int {
	if s.ledger.Latched() != nil {
		return 0
	}
	records, _ := s.ledger.Pending()
	return records
}

// cut ends the sender at once. It returns the latch, if records were left unconfirmed.
func (s *sender) cut() error {
	if s.pending() > 0 {
		s.ledger.Latch(errAborted)
	}
	s.ledger.Hole(fault.SendCancelled("", context.Canceled))
	if s.stop(); s.ledger.Accepted() == s.acked {
		return nil
	}
	return s.ledger.Latched()
}

// barrier is a ledger's barrier for a committer that never waits.
type barrier struct {
	ledger *ledger.Ledger
	at     ledger.Barrier
}

func (b barrier) Done() <-chan struct{} {
	if decided, _ := b.ledger.Outcome(b.at); decided {
		return commit.Passed.Done()
	}
	return nil
}

func (b barrier) Wait(context.Context) error {
	_, err := b.ledger.Outcome(b.at)
	return err
}
