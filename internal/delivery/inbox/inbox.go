// Package inbox is the queue between Send and an engine's goroutine.
package inbox

import (
	"context"
	"sync"
	"time"

	"github.com/pawl/pawl/internal/delivery/envelope"
)

// Inbox holds envelopes until the engine's goroutine gives them to its client. That
// keeps the client's work and its locks off the goroutines that send. And one silent
// broker blocks sarama's Input, which Send must not wait on while it has room.
type Inbox struct {
	filled chan struct{}

	mu         sync.Mutex
	head, tail *envelope.Envelope
	closed     bool
}

// New returns an empty inbox.
func New() *Inbox { return &Inbox{filled: make(chan struct{}, 1)} }

// Push adds e. It never waits.
func (in *Inbox) Push(e *envelope.Envelope) {
	in.mu.Lock()
	switch {
	case in.closed:
	case in.head == nil:
		in.head, in.tail = e, e
		select {
		case in.filled <- struct{}{}:
		default:
		}
	default:
		in.tail.Next, in.tail = e, e
	}
	in.mu.Unlock()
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
		for e := in.take(false); e != nil; {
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
	}
}

func (in *Inbox) take(last bool) *envelope.Envelope {
	in.mu.Lock()
	defer in.mu.Unlock()
	head := in.head
	in.head, in.tail, in.closed = nil, nil, last
	return head
}
