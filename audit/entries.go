package audit

import "iter"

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

// index is an open-addressing hash table of the entries' ids. The ids stay in the
// entries, so a slot takes 4 bytes where a Go map would take about 20.
type index struct {
	entries *entries
	slots   []ref // its length is a power of two
	used    int
}

// slot returns the place of the ref with this id, which holds none if there is no such ref.
func (x *index) slot(id uint64) *ref {
	mask := uint64(len(x.slots) - 1)
	for i := id; ; i++ {
		if slot := &x.slots[i&mask]; *slot == none || x.entries.at(*slot).id == id {
			return slot
		}
	}
}

// put stores r, and returns the ref with the same id that it replaced, or none.
func (x *index) put(r ref) (replaced ref) {
	if old := x.slots; x.used >= len(old)/4*3 {
		x.slots = make([]ref, 2*len(old))
		for _, r := range old {
			if r != none {
				*x.slot(x.entries.at(r).id) = r
			}
		}
	}
	slot := x.slot(x.entries.at(r).id)
	if replaced, *slot = *slot, r; replaced == none {
		x.used++
	}
	return replaced
}
