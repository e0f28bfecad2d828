package commit

import "sync"

// Prefix puts positions that finish in any order back into the order in which
// they were reserved, and passes on only those with nothing unfinished before
// them. Its memory grows with the open reservations alone.
type Prefix struct {
	count func() uint64
	pass  func(position string, records uint64) error

	mu   sync.Mutex // held over pass, which keeps positions in order
	last *reservation
}

// reservation is a node in the list of open reservations.
type reservation struct {
	// position is its own at first, and then that of the newest finished
	// reservation or mark before the next open one.
	position   string
	before     uint64 // the count when it was reserved, which is of earlier positions' records
	prev, next *reservation
	released   bool
}

// NewPrefix returns a Prefix that calls pass. count says how many records have been
// sent, and pass hears how many of them are certain to lie behind the position.
// Neither may block.
func NewPrefix(count func() uint64, pass func(position string, records uint64) error) *Prefix {
	return &Prefix{count: count, pass: pass}
}

// Mark adds a position that is finished already.
func (p *Prefix) Mark(position string) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.last == nil {
		return p.pass(position, p.count())
	}
	p.last.position = position
	return nil
}

// Reserve adds a position that is finished when release is first called.
func (p *Prefix) Reserve(position string) (release func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	r := &reservation{position: position, before: p.count(), prev: p.last}
	if p.last != nil {
		p.last.next = r
	}
	p.last = r
	return func() { p.release(r) }
}

func (p *Prefix) release(r *reservation) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if r.released {
		return
	}
	records := p.count()
	if r.next == nil {
		p.last = r.prev
	} else {
		r.next.prev, records = r.prev, r.next.before
	}
	if r.prev == nil {
		_ = p.pass(r.position, records) // whatever refuses a position keeps its error
	} else {
		r.prev.next, r.prev.position = r.next, r.position
	}
	*r = reservation{released: true}
}

// Open reports whether a reservation has not been released.
func (p *Prefix) Open() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.last != nil
}
