package ledger

import "container/heap"

// Barrier covers the records accepted before it was taken. It is a plain value:
// the ledger remembers nothing of a barrier that nobody watches.
type Barrier struct {
	target uint64 // passes when safe reaches this
	err    error  // set if a record was already lost when the barrier was taken
}

// targets is a heap with the lowest first, so that barriers may be watched in any order.
type targets []uint64

func (t *targets) Len() int           { return len(*t) }
func (t *targets) Less(i, j int) bool { return (*t)[i] < (*t)[j] }
func (t *targets) Swap(i, j int)      { (*t)[i], (*t)[j] = (*t)[j], (*t)[i] }

func (t *targets) Push(x any) {
	target, _ := x.(uint64)
	*t = append(*t, target)
}

func (t *targets) Pop() any {
	*t = (*t)[:len(*t)-1]
	return nil // release has read it
}

// Barrier takes a barrier.
func (l *Ledger) Barrier() Barrier {
	if l.failure == nil && l.refused {
		return Barrier{err: l.closed}
	}
	return Barrier{target: l.next, err: l.failure}
}

// Outcome reports whether b is decided, and if so whether it failed. A decided
// barrier never changes.
func (l *Ledger) Outcome(b Barrier) (decided bool, err error) {
	switch {
	case b.err != nil:
		return true, b.err
	case b.target <= l.safe:
		return true, nil
	default:
		return l.latch != nil, l.latch
	}
}

// Watch returns a channel that closes when b is decided, or nil if it already is.
func (l *Ledger) Watch(b Barrier) <-chan struct{} {
	if decided, _ := l.Outcome(b); decided {
		return nil
	}
	done, found := l.watched[b.target]
	if !found {
		done = make(chan struct{})
		l.watched[b.target] = done
		heap.Push(&l.watches, b.target)
	}
	return done
}

// advance moves safe up to the oldest pending record.
func (l *Ledger) advance() {
	l.safe = l.next
	if l.head != nil {
		l.safe = l.head.first
	}
	l.release(l.safe)
}

// release closes and forgets the watches up to target, in order.
func (l *Ledger) release(target uint64) {
	for len(l.watches) > 0 && l.watches[0] <= target {
		close(l.watched[l.watches[0]])
		delete(l.watched, l.watches[0])
		heap.Pop(&l.watches)
	}
}
