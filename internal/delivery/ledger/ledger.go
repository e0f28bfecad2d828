// Package ledger is a sender's bookkeeping: which records are pending, which barriers have
// passed, and what has failed. It has no I/O, clock, lock or goroutine.
package ledger

import "time"

// Entry is some pending records that get their result together. The caller allocates it.
type Entry struct {
	Topic string
	Since time.Duration // when its first record was sent, on the caller's clock

	records, cost int    // zero unless it is pending
	first         uint64 // none of its records has a lower number
	prev, next    *Entry
}

// Ledger tracks records from their acceptance to their result. It is not safe for concurrent use.
//
// Records are numbered as they are accepted. Pending entries form a list in the order of their
// first records, so the head bounds what is safe. A ring indexed by number would be simpler, but
// it grows without limit behind one slow record.
type Ledger struct {
	head, tail     *Entry
	records, bytes int // pending

	next uint64 // number of the next accepted record
	safe uint64 // every record below is settled; safe <= next; frozen by latch

	latch   error // the first lost record; fails every barrier not yet passed
	failure error // the latch or a hole, whichever came first; fails new barriers
	closed  error // why records are turned away once it is closed
	refused bool  // a record was turned away by closed, so new barriers fail

	watches targets                  // of the watched barriers, all above safe
	watched map[uint64]chan struct{} // by target; the barriers with one target share a channel
}

// New returns an empty ledger.
func New() *Ledger { return &Ledger{watched: map[uint64]chan struct{}{}} }

// Refusal returns why a record offered now is turned away, or nil. Asking counts
// as an offer: after an error, every new barrier fails.
func (l *Ledger) Refusal() error {
	if l.failure != nil {
		return l.failure
	}
	if l.closed != nil {
		l.refused = true
	}
	return l.closed
}

// Refuses reports whether Refusal would return an error. Asking changes nothing.
func (l *Ledger) Refuses() bool { return l.failure != nil || l.closed != nil }

// Accept adds a record that takes cost bytes to e, which is new or pending.
func (l *Ledger) Accept(e *Entry, cost int) {
	if e.records == 0 {
		e.first = l.next
		l.insert(e, l.tail)
	}
	e.records++
	e.cost += cost
	l.next++
	l.records++
	l.bytes += cost
}

// Split moves all but the first keep records of e, with their share of its cost, to the new entry rest.
func (l *Ledger) Split(e, rest *Entry, keep int) {
	moved := e.records - keep
	*rest = Entry{Topic: e.Topic, Since: e.Since, records: moved, cost: e.cost / e.records * moved, first: e.first + uint64(keep)} //nolint:gosec // a count
	e.records, e.cost = keep, e.cost-rest.cost
	after := e
	for after.next != nil && after.next.first < rest.first {
		after = after.next
	}
	l.insert(rest, after)
}

// insert links e behind after, which is nil in an empty list.
func (l *Ledger) insert(e, after *Entry) {
	if e.prev = after; after == nil {
		l.head = e
	} else {
		e.next, after.next = after.next, e
	}
	if e.next == nil {
		l.tail = e
	} else {
		e.next.prev = e
	}
}

// Settle lets barriers pass e's records, unless the ledger has latched. So latch before settling
// a record that is lost. It returns how many records were pending.
func (l *Ledger) Settle(e *Entry) (records int) {
	if records = e.records; records == 0 {
		return 0
	}
	if e.prev == nil {
		l.head = e.next
	} else {
		e.prev.next = e.next
	}
	if e.next == nil {
		l.tail = e.prev
	} else {
		e.next.prev = e.prev
	}
	l.records, l.bytes = l.records-records, l.bytes-e.cost
	e.records, e.cost, e.prev, e.next = 0, 0, nil, nil
	if l.latch == nil {
		l.advance()
	}
	return records
}

// Latch fails, for good, every offer and every barrier not yet passed. It
// reports whether err is the first to do so.
func (l *Ledger) Latch(err error) bool {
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
func (l *Ledger) Hole(err error) {
	if l.failure == nil {
		l.failure = err
	}
}

// Close answers later offers with err.
func (l *Ledger) Close(err error) { l.closed = err }

// Err returns the first latch or hole, or nil.
func (l *Ledger) Err() error { return l.failure }

// Latched returns the error that was latched, or nil.
func (l *Ledger) Latched() error { return l.latch }

// Drained reports whether the ledger is closed and nothing is pending.
func (l *Ledger) Drained() bool { return l.closed != nil && l.head == nil }

// Oldest returns the pending entry with the first record, or nil.
func (l *Ledger) Oldest() *Entry { return l.head }

// Accepted returns how many records were ever accepted.
func (l *Ledger) Accepted() uint64 { return l.next }

// Pending returns the number and the cost of the pending records.
func (l *Ledger) Pending() (records, bytes int) { return l.records, l.bytes }
