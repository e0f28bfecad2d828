// Package inbox is the queue between Send and an engine's goroutine.
package inbox

import (
	"context"
	"sync"
	"time"

	"github.com/pawl/pawl/internal/delivery/envelope"
)

// A source that outruns the client would keep the whole buffer full. No record would
// arrive sooner for that, and every barrier would wait behind all of them. So while
// the client is taking records, a paced inbox holds Push back at a short backlog. Once
// the client has taken none for paceWait, Push goes on until the buffer is full.
const (
	paceBacklog = 1024
	paceStep    = 512 // records that the client takes between two signs of progress
	paceWait    = 50 * time.Millisecond
)

// Inbox holds envelopes until the engine's goroutine gives them to its client. That
// keeps the client's work and its locks off the goroutines that send. And one silent
// broker blocks sarama's Input, which Send must not wait on while it has room.
type Inbox struct {
	filled chan struct{}
	stall  *time.Timer // runs while someone waits; nil unless the inbox is paced

	mu         sync.Mutex
	head, tail *envelope.Envelope
	closed     bool
	backlog    int       // pushed, and not known to be taken
	waiting    bool      // someone waits for progress
	stalled    bool      // nobody is to wait until there has been some
	progress   sync.Cond // broadcast when waiting is cleared
}

// New returns an inbox that is not paced.
func New() *Inbox { return &Inbox{filled: make(chan struct{}, 1)} }

// NewPaced returns the inbox for a client that the engine owns.
func NewPaced() *Inbox {
	in := New()
	in.progress.L = &in.mu
	in.stall = time.AfterFunc(paceWait, func() { in.advance(0) })
	in.stall.Stop()
	return in
}

// Push adds e. It waits for paceWait at most.
func (in *Inbox) Push(e *envelope.Envelope) {
	in.mu.Lock()
	defer in.mu.Unlock()
	switch {
	case in.closed:
		return
	case in.head == nil:
		in.head, in.tail = e, e
		select {
		case in.filled <- struct{}{}:
		default:
		}
	default:
		in.tail.Next, in.tail = e, e
	}
	if in.backlog++; in.backlog < paceBacklog || in.stalled || in.stall == nil {
		return
	}
	if !in.waiting {
		in.waiting = true
		in.stall.Reset(paceWait)
	}
	in.progress.Wait() // once: this is pacing, and no limit
}

// advance notes that the client has taken n more envelopes, and frees those who wait.
func (in *Inbox) advance(n int) {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.backlog, in.stalled = in.backlog-n, n == 0
	if in.waiting {
		in.waiting = false
		in.stall.Stop()
		in.progress.Broadcast()
	}
}

// Feed passes envelopes to put, in order, until life ends or put reports false.
// put also gets a time for records that have none: one reading of the clock serves
// a run of them, where a client would take one for each.
func (in *Inbox) Feed(life context.Context, put func(e *envelope.Envelope, now time.Time) bool) {
	defer in.advance(0)
	defer in.take(true)
	for {
		select {
		case <-in.filled:
		case <-life.Done():
			return
		}
		for e := in.take(false); e != nil; {
			n, now := 0, time.Now()
			for ; e != nil && n < paceStep; n++ {
				next := e.Next
				e.Next = nil
				if life.Err() != nil || !put(e, now) {
					return
				}
				e = next
			}
			in.advance(n)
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
