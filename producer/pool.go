package producer

import (
	"math/bits"
	"sync"

	"github.com/pawl/pawl/internal/engine"
)

const (
	// What a pending record costs beyond its bytes: the envelope, and the
	// client's own structures for the record and for each header.
	recordBookkeeping = 512
	headerBookkeeping = 128

	// Buffers come in four sizes per doubling, from minBuffer to maxPooled.
	// Larger ones are left to the garbage collector.
	minBuffer   = 64
	maxPooled   = 64 << 10
	sizeClasses = 41
)

// pool recycles envelopes with their buffers.
type pool struct {
	classes [sizeClasses]sync.Pool
}

// sizeClass returns the class and the capacity of a buffer for n <= maxPooled bytes.
func sizeClass(n int) (class, capacity int) {
	if n <= minBuffer {
		return 0, minBuffer
	}
	shift := bits.Len(uint(n-1)) - 3
	steps := (n - 1) >> shift // 4 to 7
	return (shift-4)*4 + steps - 3, (steps + 1) << shift
}

// pack returns an envelope that holds a copy of r.
func (p *pool) pack(eng engine.Engine, r *Record) *engine.Envelope {
	size, bookkeeping := len(r.Key)+len(r.Value), recordBookkeeping
	for _, h := range r.Headers {
		size += len(h.Value)
		bookkeeping += headerBookkeeping + len(h.Key)
	}
	var e *engine.Envelope
	if size <= maxPooled {
		var class int
		class, size = sizeClass(size)
		e, _ = p.classes[class].Get().(*engine.Envelope)
	}
	if e == nil {
		e = eng.NewEnvelope()
		e.Item, e.Buffer = e, make([]byte, size)
	}
	e.Cost = size + bookkeeping
	e.Topic, e.Timestamp, e.Partition, e.Metadata, e.Reported = r.Topic, r.Timestamp, r.Partition, r.Metadata, false

	free := e.Buffer
	e.Key, free = carve(free, r.Key)
	e.Value, free = carve(free, r.Value)
	e.Headers = e.Headers[:0]
	for _, h := range r.Headers {
		h.Value, free = carve(free, h.Value)
		e.Headers = append(e.Headers, engine.Header(h))
	}
	return e
}

// carve copies src to the front of free. Nil stays nil and empty stays empty.
func carve(free, src []byte) (copied, rest []byte) {
	if src == nil {
		return nil, free
	}
	n := copy(free, src)
	return free[:n:n], free[n:]
}

// put takes back an envelope that nobody refers to any more.
func (p *pool) put(e *engine.Envelope) {
	// Room for many headers would stay with the envelope, uncharged.
	if len(e.Buffer) > maxPooled || cap(e.Headers) > 2*len(e.Headers)+2 {
		return
	}
	e.Metadata = nil
	class, _ := sizeClass(len(e.Buffer))
	p.classes[class].Put(e)
}
