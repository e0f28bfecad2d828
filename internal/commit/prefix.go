package commit

import "sync"

// Prefix puts positions that finish in any order back into the order in which
// they were reserved, and passes on only those with nothing unfinished before
// them. Its memory grows with the open reservations alone.
type Prefix struct {
	pass func(position string) error

	mu   sync.Mutex // held over pass, which keeps positions in order
	last *reservation
}

// reservation is a node in the list of open reservations.
type reservation struct {
	// position is its own at first, and then that of the newest finished
	// reservation or mark before the next open one.
	position   string
	prev, next *reservation
	released   bool
}

// NewPrefix returns a Prefix that calls pass, which must not block.
func NewPrefix(pass func(position string) error) *Prefix { return &Prefix{pass: pass} }

// Mark adds a position that is finished already.
func (p *Prefix) Mark(position string) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.last == nil {
		return p.pass(position)
	}
	p.last.position = position
	return nil
}

// Reserve adds a position that is finished when release is first called.
func (p *Prefix) Reserve(position string) (release func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	r := &reservation{position: position, prev: p.last}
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
	if r.next == nil {
		p.last = r.prev
	} else {
		r.next.prev = r.prev
	}
	if r.prev == nil {
		_ = p.pass(r.position) // whatever refuses a position keeps its error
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
