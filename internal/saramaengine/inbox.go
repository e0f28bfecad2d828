package saramaengine

import (
	"context"
	"sync"
	"time"
)

// A source that outruns sarama would keep the whole buffer full. No record would
// arrive sooner for that, and every barrier would wait behind all of them. So while
// sarama is taking records, a paced inbox holds push back at a short backlog. Once
// sarama has taken none for paceWait, push goes on until the buffer is full.
const (
	paceBacklog = 1024
	paceStep    = 512 // records that sarama takes between two signs of progress
	paceWait    = 50 * time.Millisecond
)

// inbox holds messages until sarama takes them. One silent broker blocks Input
// for every partition, and Send must not wait on that while it has room.
type inbox struct {
	filled chan struct{}
	stall  *time.Timer // runs while someone waits; nil unless the inbox is paced

	mu         sync.Mutex
	head, tail *message
	closed     bool
	backlog    int       // pushed, and not known to be taken
	waiting    bool      // someone waits for progress
	stalled    bool      // nobody is to wait until there has been some
	progress   sync.Cond // broadcast when waiting is cleared
}

func newInbox() *inbox { return &inbox{filled: make(chan struct{}, 1)} }

func newPacedInbox() *inbox {
	in := newInbox()
	in.progress.L = &in.mu
	in.stall = time.AfterFunc(paceWait, func() { in.advance(0) })
	in.stall.Stop()
	return in
}

// push adds m. It waits for paceWait at most.
func (in *inbox) push(m *message) {
	in.mu.Lock()
	defer in.mu.Unlock()
	switch {
	case in.closed:
		return
	case in.head == nil:
		in.head, in.tail = m, m
		select {
		case in.filled <- struct{}{}:
		default:
		}
	default:
		in.tail.next, in.tail = m, m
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

// advance notes that sarama has taken n more messages, and frees those who wait.
func (in *inbox) advance(n int) {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.backlog, in.stalled = in.backlog-n, n == 0
	if in.waiting {
		in.waiting = false
		in.stall.Stop()
		in.progress.Broadcast()
	}
}

// feed passes messages to put, in order, until life ends or put reports false.
func (in *inbox) feed(life context.Context, put func(*message) bool) {
	defer in.advance(0)
	defer in.take(true)
	for {
		select {
		case <-in.filled:
		case <-life.Done():
			return
		}
		for m := in.take(false); m != nil; {
			n := 0
			for ; m != nil && n < paceStep; n++ {
				next := m.next
				m.next = nil
				if life.Err() != nil || !put(m) {
					return
				}
				m = next
			}
			in.advance(n)
		}
	}
}

func (in *inbox) take(last bool) *message {
	in.mu.Lock()
	defer in.mu.Unlock()
	head := in.head
	in.head, in.tail, in.closed = nil, nil, last
	return head
}
