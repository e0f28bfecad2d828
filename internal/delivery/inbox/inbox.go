// Package inbox is the queue between Send and an engine's goroutine.
package inbox

import (
	"context"
	"math"
	"sync"
	"time"

	"github.com/pawl/pawl/internal/delivery/envelope"
)

// Inbox holds envelopes until the engine's goroutine gives them to its client. That
// keeps the client's work and its locks off the goroutines that send. And one silent
// broker blocks sarama's Input, which Send must not wait on while it has room.
type Inbox struct {
	filled chan struct{}
	// After each run of envelopes, Feed waits for gather, or until the next run costs enough.
	gather time.Duration
	enough int
	full   chan struct{}

	mu         sync.Mutex
	head, tail *envelope.Envelope
	cost       int // of the envelopes from head to tail
	closed     bool
	then       func() // to call after those, or nil
}

// fullRun is the cost of a run that is worth a request of its own.
const fullRun = 128 << 10

// New returns an empty inbox.
func New() *Inbox { return &Inbox{filled: make(chan struct{}, 1), enough: math.MaxInt} }

// NewGathering returns an inbox that holds a trickle of envelopes back for up to gather, unless that
// is zero. They then pass through the client together, where its own linger would still wake its
// goroutines for each. bufferBytes is the sender's limit.
func NewGathering(gather time.Duration, bufferBytes int) *Inbox {
	in := New()
	if gather > 0 {
		in.gather, in.enough, in.full = gather, max(1, min(fullRun, bufferBytes/4)), make(chan struct{}, 1)
	}
	return in
}

func signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// Push adds e. It never waits.
func (in *Inbox) Push(e *envelope.Envelope) {
	in.mu.Lock()
	switch {
	case in.closed:
	case in.head == nil:
		in.head, in.tail = e, e
		signal(in.filled)
	default:
		in.tail.Next, in.tail = e, e
	}
	if in.cost < in.enough {
		if in.cost += e.Cost; in.cost >= in.enough {
			signal(in.full)
		}
	}
	in.mu.Unlock()
}

// Then has Feed call fn once it has passed on the envelopes that were pushed before. Of several
// such calls that wait together, only the last is made. It never waits.
func (in *Inbox) Then(fn func()) {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.then = fn
	signal(in.filled)
	signal(in.full)
}

// clockEvery is how many records share one reading of the clock.
const clockEvery = 512

// Feed passes envelopes to put, in order, until life ends or put reports false.
// put also gets a time for records that have none: one reading of the clock serves
// a run of them, where a client would take one for each.
func (in *Inbox) Feed(life context.Context, put func(e *envelope.Envelope, now time.Time) bool) {
	defer in.take(true)
	for {
		select {
		case <-in.filled:
		case <-life.Done():
			return
		}
		e, then := in.take(false)
		for e != nil {
			now := time.Now()
			for n := 0; e != nil && n < clockEvery; n++ {
				next := e.Next
				e.Next = nil
				if life.Err() != nil || !put(e, now) {
					return
				}
				e = next
			}
		}
		if then != nil {
			then()
		}
		if in.gather > 0 {
			select {
			case <-time.After(in.gather):
			case <-in.full:
			case <-life.Done():
			}
		}
	}
}

func (in *Inbox) take(last bool) (head *envelope.Envelope, then func()) {
	in.mu.Lock()
	defer in.mu.Unlock()
	head, then = in.head, in.then
	in.head, in.tail, in.then, in.cost, in.closed = nil, nil, nil, 0, last
	return head, then
}
