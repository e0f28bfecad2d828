package envelope

import (
	"math/bits"
	"sync"
)

const (
	// Bookkeeping is what an envelope costs beyond its buffer, with the client's
	// own structures for the record.
	Bookkeeping = 512

	// MaxSmall is the size of the largest record that may go into a slab.
	MaxSmall = 2 << 10

	// Buffers come in four sizes per doubling, from minBuffer to maxPooled.
	// Larger ones are left to the garbage collector.
	minBuffer    = 64
	maxPooled    = 64 << 10
	smallClasses = 21
	sizeClasses  = 41

	slabLen = 64
)

// Maker is the engine that makes a pool's envelopes.
type Maker interface {
	// NewEnvelopes returns n empty envelopes, side by side in memory, whose Carriers are set.
	NewEnvelopes(n int) []*Envelope
}

// Pool recycles envelopes with their buffers.
//
// Acknowledgements come partition by partition, so envelopes that are recycled one by
// one are soon scattered, and every step of a record's way misses the processor's
// cache. Small records therefore go into slabs, which are filled from front to back
// and recycled whole. One slow record holds on to its whole slab, so slabs have a
// budget, and past it a small record gets a single envelope too.
//
// Single is safe for concurrent use. The caller serialises Small and Put.
type Pool struct {
	engine  Maker
	budget  int // bytes left for slabs
	filling [smallClasses]*slab
	slabs   [smallClasses]sync.Pool
	singles [sizeClasses]sync.Pool
}

// slab is a run of envelopes that lie side by side in memory, as do their buffers.
type slab struct {
	taken, returned int
	envelopes       []*Envelope
}

// NewPool returns a pool of eng's envelopes. Its slabs in use never cost more than budget.
func NewPool(eng Maker, budget int) *Pool { return &Pool{engine: eng, budget: budget} }

// sizeClass returns the class and the capacity of a buffer for n <= maxPooled bytes.
func sizeClass(n int) (class, capacity int) {
	if n <= minBuffer {
		return 0, minBuffer
	}
	shift := bits.Len(uint(n-1)) - 3
	steps := (n - 1) >> shift // 4 to 7
	return (shift-4)*4 + steps - 3, (steps + 1) << shift
}

func slabCost(capacity int) int { return slabLen * (capacity + Bookkeeping) }

// Capacity returns the size of the buffer that a record of size bytes gets.
func Capacity(size int) int {
	if size <= maxPooled {
		_, size = sizeClass(size)
	}
	return size
}

// Get is Small if small is set, and otherwise Single.
func (p *Pool) Get(size int, small bool) *Envelope {
	if small {
		return p.Small(size)
	}
	return p.Single(size)
}

// Single returns an envelope of its own whose buffer holds size bytes.
func (p *Pool) Single(size int) *Envelope {
	if size <= maxPooled {
		var class int
		class, size = sizeClass(size)
		if e, ok := p.singles[class].Get().(*Envelope); ok {
			return e
		}
	}
	return p.allocate(1, size, nil)[0]
}

// Small returns an envelope whose buffer holds size <= MaxSmall bytes.
func (p *Pool) Small(size int) *Envelope {
	class, capacity := sizeClass(size)
	s := p.filling[class]
	if s == nil {
		if p.budget < slabCost(capacity) {
			return p.Single(size)
		}
		p.budget -= slabCost(capacity)
		if s, _ = p.slabs[class].Get().(*slab); s == nil {
			s = new(slab)
			s.envelopes = p.allocate(slabLen, capacity, s)
		}
		p.filling[class] = s
	}
	e := s.envelopes[s.taken]
	if s.taken++; s.taken == slabLen {
		p.filling[class] = nil
	}
	return e
}

func (p *Pool) allocate(n, capacity int, home *slab) []*Envelope {
	envelopes, buffers := p.engine.NewEnvelopes(n), make([]byte, n*capacity)
	for _, e := range envelopes {
		e.Item, e.slab = e, home
		e.Buffer, buffers = buffers[:capacity:capacity], buffers[capacity:]
	}
	return envelopes
}

// Put takes back an envelope that nobody refers to any more.
func (p *Pool) Put(e *Envelope) {
	if e.Metadata != nil { // a write would take the memory from the other cores
		e.Metadata = nil
	}
	s := e.slab
	if s == nil {
		if len(e.Buffer) <= maxPooled {
			class, _ := sizeClass(len(e.Buffer))
			p.singles[class].Put(e)
		}
		return
	}
	if s.returned++; s.returned == slabLen {
		s.taken, s.returned = 0, 0
		class, capacity := sizeClass(len(e.Buffer))
		p.budget += slabCost(capacity)
		p.slabs[class].Put(s)
	}
}

// Refill empties s, a slice that a recycled envelope keeps, for n elements. It lets go
// of much more room than that, which the record would not be charged for.
func Refill[T any](s []T, n int) []T {
	if cap(s) < n || cap(s) > 2*n+2 {
		return make([]T, 0, n)
	}
	return s[:0]
}
