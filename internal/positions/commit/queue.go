package commit

import (
	"context"
	"slices"
)

// The queue thins its marks when it has this many, or this many bytes of positions.
const (
	maxMarks     = 256
	maxMarkBytes = 4 << 20
)

// Mark is a position that may be stored once its barrier has passed.
type Mark struct {
	Position string
	// Records is the caller's count of the records behind the position.
	Records uint64

	id      uint64 // 1 for the first mark
	barrier Barrier
}

// queue holds marks until their barriers are decided, in bounded memory.
//
// It keeps an even sample of them, so that after a failure the stored position is
// near the failed record. The newest mark is always kept. So is the oldest, or
// steady load would keep replacing the only mark that is about to pass.
type queue struct {
	waiting []Mark // oldest first
	bytes   int    // of the positions in waiting
	stride  int    // marks that are dropped between two that are kept
	skip    int    // marks that will yet replace the last in waiting

	passed Mark  // the newest mark whose barrier has passed
	err    error // the first barrier that failed; nothing after it is kept
}

func (q *queue) add(m Mark) {
	q.bytes += len(m.Position)
	if last := len(q.waiting) - 1; last > 0 && q.skip > 0 {
		q.bytes -= len(q.waiting[last].Position)
		q.waiting[last] = m
		q.skip--
	} else {
		q.waiting = append(q.waiting, m)
		q.skip = q.stride
	}
	if q.fuller(1) {
		if q.collect(); q.fuller(2) {
			q.thin()
		}
	}
}

// fuller reports whether the queue is at least 1/n full.
func (q *queue) fuller(n int) bool {
	return len(q.waiting) > 2 && (len(q.waiting) >= maxMarks/n || q.bytes >= maxMarkBytes/n)
}

// thin drops every other mark.
func (q *queue) thin() {
	kept := q.waiting[:0]
	for i, m := range q.waiting {
		if i%2 == 0 || i == len(q.waiting)-1 {
			kept = append(kept, m)
		} else {
			q.bytes -= len(m.Position)
		}
	}
	clear(q.waiting[len(kept):])
	q.waiting, q.stride = kept, min(2*q.stride+1, 1<<20)
}

// collect takes the marks whose barriers are decided off the queue.
func (q *queue) collect() {
	n := 0
	for ; n < len(q.waiting) && isClosed(q.waiting[n].barrier.Done()); n++ {
		m := q.waiting[n]
		if q.err = m.barrier.Wait(context.Background()); q.err != nil {
			q.waiting, q.bytes = nil, 0
			return
		}
		q.passed = m
		q.bytes -= len(m.Position)
	}
	q.waiting = slices.Delete(q.waiting, 0, n)
	if n > 0 && !q.fuller(4) {
		q.stride /= 2
		q.skip = min(q.skip, q.stride)
	}
	if len(q.waiting) == 0 {
		q.stride, q.skip = 0, 0
	}
}

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}
