package audit

import (
	"iter"
	"slices"
)

// entry is one record of the source, in 32 bytes and without pointers.
type entry struct {
	id, key  uint64
	position int64
	// lastSeen is the tick (the count of calls to Found) of the latest copy, or 0.
	lastSeen uint32
	// link has two meanings. Until the record is found it is a ref: the unfound
	// records that share an id form a ring, in which the last one sent points to
	// the first. Afterwards it is the tick of the first copy.
	link uint32
}

func (e *entry) found() bool       { return e.lastSeen != 0 }
func (e *entry) firstSeen() uint32 { return e.link }

// ref names an entry. Within a partition, refs grow in the order sent.
type ref uint32

const none ref = 0

const chunkSize = 128

// entries holds the records in chunks, so that growing copies nothing. A chunk
// belongs to one partition, which saves every entry from naming its own.
type entries struct {
	chunks []chunk
}

type chunk struct {
	entries *[chunkSize]entry
	owner   *partition
	used    int
}

// size is the highest ref that the chunks have room for.
func (s *entries) size() int64 { return int64(len(s.chunks)) * chunkSize }

// add makes room for the next record of p.
func (s *entries) add(p *partition) ref {
	if p.newest%chunkSize == 0 {
		p.newest = ref(s.size())
		s.chunks = append(s.chunks, chunk{entries: new([chunkSize]entry), owner: p})
	}
	p.newest++
	s.chunk(p.newest).used++
	return p.newest
}

func (s *entries) chunk(r ref) *chunk { return &s.chunks[(r-1)/chunkSize] }
func (s *entries) at(r ref) *entry    { return &s.chunk(r).entries[(r-1)%chunkSize] }

func (s *entries) place(r ref) Place {
	return Place{Partition: s.chunk(r).owner.id, Position: s.at(r).position}
}

// all yields every entry, each partition's in the order sent.
func (s *entries) all() iter.Seq2[ref, *entry] {
	return func(yield func(ref, *entry) bool) {
		for i, c := range s.chunks {
			for j := range c.used {
				if !yield(ref(i*chunkSize+j+1), &c.entries[j]) {
					return
				}
			}
		}
	}
}

// backward is all in reverse.
func (s *entries) backward() iter.Seq2[ref, *entry] {
	return func(yield func(ref, *entry) bool) {
		for i, c := range slices.Backward(s.chunks) {
			for j := c.used - 1; j >= 0; j-- {
				if !yield(ref(i*chunkSize+j+1), &c.entries[j]) {
					return
				}
			}
		}
	}
}

// index is an open-addressing hash table of refs. The hashes stay in the
// entries, so a slot takes 4 bytes where a Go map would take about 20.
type index struct {
	hash  func(ref) uint64
	slots []ref // its length is a power of two
	used  int
}

// get returns the ref with this hash, or none.
func (x *index) get(hash uint64) ref {
	if len(x.slots) == 0 {
		return none
	}
	return *x.slot(hash)
}

// put stores r, and returns the ref with the same hash that it replaced, or none.
func (x *index) put(r ref) ref {
	x.reserve(x.used + 1)
	slot := x.slot(x.hash(r))
	replaced := *slot
	*slot = r
	if replaced == none {
		x.used++
	}
	return replaced
}

// reserve makes room for n refs, at a load of at most three quarters.
func (x *index) reserve(n int) {
	size := max(len(x.slots), 16)
	for n > size/4*3 {
		size *= 2
	}
	if size == len(x.slots) {
		return
	}
	old := x.slots
	x.slots = make([]ref, size)
	for _, r := range old {
		if r != none {
			*x.slot(x.hash(r)) = r
		}
	}
}

func (x *index) reset() {
	clear(x.slots)
	x.used = 0
}

func (x *index) slot(hash uint64) *ref {
	mask := uint64(len(x.slots) - 1)
	for i := hash; ; i++ {
		if slot := &x.slots[i&mask]; *slot == none || x.hash(*slot) == hash {
			return slot
		}
	}
}

// refSet is a set of refs, one bit each.
type refSet []uint64

func newRefSet(highest int64) refSet { return make(refSet, highest/64+1) }
func (s refSet) add(r ref)           { s[r/64] |= 1 << (r % 64) }
func (s refSet) has(r ref) bool      { return s[r/64]&(1<<(r%64)) != 0 }
