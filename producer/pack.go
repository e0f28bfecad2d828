package producer

import (
	"time"

	"github.com/pawl/pawl/internal/engine"
)

// headerBookkeeping is what a header of a pending record costs beyond its bytes.
const headerBookkeeping = 128

// measure returns the size of the buffer that a copy of r needs, and what the copy
// costs beyond that buffer.
func measure(r *Record) (size, bookkeeping int) {
	size, bookkeeping = len(r.Key)+len(r.Value), engine.Bookkeeping
	for _, h := range r.Headers {
		size += len(h.Value)
		bookkeeping += headerBookkeeping + len(h.Key)
	}
	return size, bookkeeping
}

// pack copies r, which was sent at now, into e and returns e.
func pack(e *engine.Envelope, r *Record, bookkeeping int, now time.Duration) *engine.Envelope {
	e.Cost, e.Since = len(e.Buffer)+bookkeeping, now
	e.Topic, e.Metadata, e.Reported = r.Topic, r.Metadata, false

	key, free := carve(e.Buffer, r.Key)
	value, free := carve(free, r.Value)
	e.Carrier.Load(key, value, r.Timestamp, r.Partition, len(r.Headers))
	for _, h := range r.Headers {
		value, free = carve(free, h.Value)
		e.Carrier.AddHeader(h.Key, value)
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
