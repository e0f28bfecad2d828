package ledger

import (
	"cmp"
	"slices"
)

// Barrier covers the records accepted before it was taken. It is a plain value:
// the ledger remembers nothing of a barrier that nobody watches.
type Barrier struct {
	target uint64 // passes when safe reaches this
	err    error  // set if a record was already lost when the barrier was taken
}

// watch is the channel shared by the watched barriers with one target.
type watch struct {
	target uint64
	done   chan struct{}
}

// Barrier takes a barrier.
func (l *Ledger[T]) Barrier() Barrier {
	if l.failure == nil && l.refused {
		return Barrier{err: l.closed}
	}
	return Barrier{target: l.next, err: l.failure}
}

// Outcome reports whether b is decided, and if so whether it failed. A decided
// barrier never changes.
func (l *Ledger[T]) Outcome(b Barrier) (decided bool, err error) {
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
func (l *Ledger[T]) Watch(b Barrier) <-chan struct{} {
	if decided, _ := l.Outcome(b); decided {
		return nil
	}
	i, found := slices.BinarySearchFunc(l.watches, b.target, func(w watch, target uint64) int {
		return cmp.Compare(w.target, target)
	})
	if !found {
		l.watches = slices.Insert(l.watches, i, watch{b.target, make(chan struct{})})
	}
	return l.watches[i].done
}

// advance moves safe up to the oldest pending record.
func (l *Ledger[T]) advance() {
	l.safe = l.next
	if l.pending.head != nil {
		l.safe = l.pending.head.seq
	}
	passed := 0
	for passed < len(l.watches) && l.watches[passed].target <= l.safe {
		passed++
	}
	if passed > 0 {
		l.release(passed)
	}
}

// release closes and forgets the first n watches.
func (l *Ledger[T]) release(n int) {
	for _, w := range l.watches[:n] {
		close(w.done)
	}
	clear(l.watches[:n])
	l.watches = l.watches[n:]
}
