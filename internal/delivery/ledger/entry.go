package ledger

// State is where a record stands.
type State uint8

// A record goes from Waiting to Refused or Pending, and from Pending to Settled.
// It may start at Pending.
const (
	Waiting State = iota + 1
	Refused
	Pending
	Settled
)

// Entry is a record's place in a ledger. The caller allocates it, and may offer
// it again once it is Settled or Refused.
type Entry[T any] struct {
	Item T
	Cost int // bytes, bookkeeping included; fixed while the ledger holds the entry

	state      State
	seq        uint64
	prev, next *Entry[T]
}

// State returns where the record stands.
func (e *Entry[T]) State() State { return e.state }

// queue is a list that runs through its entries.
type queue[T any] struct {
	head, tail *Entry[T]
	len        int
}

func (q *queue[T]) push(e *Entry[T]) {
	e.prev = q.tail
	if q.tail == nil {
		q.head = e
	} else {
		q.tail.next = e
	}
	q.tail = e
	q.len++
}

func (q *queue[T]) remove(e *Entry[T]) {
	if e.prev == nil {
		q.head = e.next
	} else {
		e.prev.next = e.next
	}
	if e.next == nil {
		q.tail = e.prev
	} else {
		e.next.prev = e.prev
	}
	e.prev, e.next = nil, nil
	q.len--
}
