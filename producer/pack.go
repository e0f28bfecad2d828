package producer

import "github.com/pawl/pawl/internal/delivery/envelope"

// headerBookkeeping is what a header of a pending record costs beyond its bytes.
const headerBookkeeping = 128

// footprint is the memory that a copy of a record needs.
type footprint struct {
	buffer     int // for the key, the value and the headers' values
	headerKeys int
	headers    int // their keys and their bookkeeping
}

func measure(r *Record) footprint {
	f := footprint{buffer: len(r.Key) + len(r.Value)}
	for i := range r.Headers {
		f.buffer += len(r.Headers[i].Value)
		f.headerKeys += len(r.Headers[i].Key)
	}
	f.headers = f.headerKeys + len(r.Headers)*headerBookkeeping
	return f
}

// small reports whether the record may go into a slab, and so be copied under the
// lock. A slab's budget does not count headers, so there may be only a few.
func (f footprint) small() bool {
	return f.buffer <= envelope.MaxSmall && f.headers <= envelope.Bookkeeping
}

// cost is what pack will charge the record against the buffer's limit.
func (f footprint) cost() int { return envelope.Capacity(f.buffer) + envelope.Bookkeeping + f.headers }

// pack copies r into e and returns e.
func (f footprint) pack(e *envelope.Envelope, r *Record) *envelope.Envelope {
	e.Cost = len(e.Buffer) + envelope.Bookkeeping + f.headers
	e.Topic, e.Metadata, e.Reported, e.OwnTime = r.Topic, r.Metadata, false, hasOwnTime(r)
	e.Payload = uint32(len(r.Key) + len(r.Value)) //nolint:gosec // within the limit on a record's size

	key, free := carve(e.Buffer, r.Key)
	value, free := carve(free, r.Value)
	e.Carrier.Load(key, value, r.Timestamp, r.Partition, len(r.Headers), f.headerKeys)
	for i := range r.Headers {
		value, free = carve(free, r.Headers[i].Value)
		e.Carrier.AddHeader(r.Headers[i].Key, value)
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
