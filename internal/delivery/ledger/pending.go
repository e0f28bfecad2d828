package ledger

import "iter"

// AllPending yields the pending records, oldest first. The ledger must not change meanwhile.
func (l *Ledger[T]) AllPending() iter.Seq[*Entry[T]] {
	return func(yield func(*Entry[T]) bool) {
		for e := l.pending.head; e != nil && yield(e); {
			e = e.next
		}
	}
}
