// Package ledger is the sender's bookkeeping: which records are pending, which
// barriers have passed, what has failed and how much room is left.
//
// It has no I/O, clock, lock or goroutine, so a model test can drive it. Every
// step takes constant time, apart from a logarithmic cost for each watched barrier.
package ledger

// Ledger tracks records from their offer to their result. T is the caller's
// handle on a record. A Ledger is not safe for concurrent use.
//
// Pending records form a list in the order of their acceptance, so the first
// one bounds what is safe. A ring indexed by sequence number would be simpler,
// but it grows without limit behind one slow record.
type Ledger[T any] struct {
	limit int
	wake  func(T)

	pending queue[T] // accepted, with no result yet
	waiting queue[T] // offered, with no room yet; served in order
	bytes   int      // cost of pending; above limit only for a lone record

	next uint64 // sequence number of the next accepted record
	safe uint64 // every record below is acknowledged; safe <= next; frozen by latch

	latch   error // the first lost record; fails every barrier not yet passed
	failure error // the latch or a hole, whichever came first; fails new barriers
	closed  error // what Offer answers once closed
	refused bool  // an offer was turned away by closed, so new barriers fail

	watches targets                  // of the watched barriers, all above safe
	watched map[uint64]chan struct{} // by target; the barriers with one target share a channel
}

// New returns a ledger that holds up to limit bytes. It calls wake with each
// record that leaves the state Waiting by another's doing.
func New[T any](limit int, wake func(T)) *Ledger[T] {
	return &Ledger[T]{limit: limit, wake: wake, watched: map[uint64]chan struct{}{}}
}

// Offer accepts e, or makes it wait for room: see its State. After an error the
// ledger does not hold e, and every new barrier fails.
func (l *Ledger[T]) Offer(e *Entry[T]) error {
	if err := l.Refusal(); err != nil {
		return err
	}
	if l.HasRoom(e.Cost) {
		l.accept(e)
	} else {
		e.state = Waiting
		l.waiting.push(e)
	}
	return nil
}

// Refusal returns why a record offered now is turned away, or nil. Asking counts
// as an offer: after an error, every new barrier fails.
func (l *Ledger[T]) Refusal() error {
	if l.failure != nil {
		return l.failure
	}
	if l.closed != nil {
		l.refused = true
	}
	return l.closed
}

// Refuses reports whether Refusal would return an error. Asking changes nothing.
func (l *Ledger[T]) Refuses() bool { return l.failure != nil || l.closed != nil }

// HasRoom reports whether a record of this cost would not have to wait.
func (l *Ledger[T]) HasRoom(cost int) bool { return l.waiting.head == nil && l.fits(cost) }

func (l *Ledger[T]) fits(cost int) bool {
	return l.pending.head == nil || cost <= l.limit-l.bytes
}

func (l *Ledger[T]) accept(e *Entry[T]) {
	e.state, e.seq = Pending, l.next
	l.next++
	l.bytes += e.Cost
	l.pending.push(e)
}

// Ack settles e as acknowledged. It reports false if e was not pending.
func (l *Ledger[T]) Ack(e *Entry[T]) bool {
	if !l.settle(e) {
		return false
	}
	if l.latch == nil {
		l.advance()
	}
	for w := l.waiting.head; w != nil && l.fits(w.Cost); w = l.waiting.head {
		l.waiting.remove(w)
		l.accept(w)
		l.wake(w.Item)
	}
	return true
}

// Fail latches err and settles e as lost. It reports false if e was not pending.
func (l *Ledger[T]) Fail(e *Entry[T], err error) bool {
	l.Latch(err)
	return l.settle(e)
}

func (l *Ledger[T]) settle(e *Entry[T]) bool {
	if e.state != Pending {
		return false
	}
	e.state = Settled
	l.bytes -= e.Cost
	l.pending.remove(e)
	return true
}

// Latch fails, for good, every offer and every barrier not yet passed. It
// reports whether err is the first to do so.
func (l *Ledger[T]) Latch(err error) bool {
	if l.latch != nil {
		return false
	}
	l.latch = err
	l.Hole(err)
	l.release(l.next)
	return true
}

// Hole records that a record was given up before it was accepted. Offers and
// new barriers fail from now on, while earlier barriers may still pass.
func (l *Ledger[T]) Hole(err error) {
	if l.failure == nil {
		l.failure = err
	}
	l.turnAway()
}

// Close answers waiting and later offers with err.
func (l *Ledger[T]) Close(err error) {
	l.closed = err
	l.turnAway()
}

func (l *Ledger[T]) turnAway() {
	for w := l.waiting.head; w != nil; w = l.waiting.head {
		l.waiting.remove(w)
		w.state, l.refused = Refused, true
		l.wake(w.Item)
	}
}

// Err returns the first latch or hole, or nil.
func (l *Ledger[T]) Err() error { return l.failure }

// Latched returns the error that was latched, or nil.
func (l *Ledger[T]) Latched() error { return l.latch }

// Drained reports whether the ledger is closed and nothing is pending.
func (l *Ledger[T]) Drained() bool { return l.closed != nil && l.pending.head == nil }

// Oldest returns the pending record that was accepted first, or nil.
func (l *Ledger[T]) Oldest() *Entry[T] { return l.pending.head }

// Accepted returns how many records were ever accepted.
func (l *Ledger[T]) Accepted() uint64 { return l.next }

// Safe returns how many of the first records are all acknowledged. A latch freezes it.
func (l *Ledger[T]) Safe() uint64 { return l.safe }

// Pending returns the number and the cost of the pending records.
func (l *Ledger[T]) Pending() (records, bytes int) { return l.pending.len, l.bytes }
