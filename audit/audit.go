// Package audit answers one question about a pipeline: did a checkpoint ever
// pass a record that is not in the topic? It also counts duplicates, and tells
// records that first arrived out of their key's order from harmless replays.
//
// Tell an [Audit] what the source holds ([Audit.Sent]), which checkpoints were
// stored ([Audit.Checkpoint]) and what the topic holds ([Audit.Found]), then
// ask for a [Report]. The package reads nothing itself, so it serves any source
// and any Kafka client. While the pipeline runs, read the checkpoint before the
// topic: the other way round, a record written in between looks lost.
//
// # Limits
//
// An Audit keeps 64-bit hashes, never the bytes, and needs under 50 bytes for
// each record sent, whatever its size, and 8 more during a Report if it has a key. It takes up to 4 billion records on
// either side.
//
// Records with the same ID and key cannot be told apart. They are matched to
// the topic's copies in the order sent, so a duplicate of one can hide the loss
// of another, or make a record between them look overtaken.
// Where that matters, put something unique in the ID. Across source
// partitions that order means nothing, so make the partition part of the ID if
// two partitions can hold the same bytes.
package audit

import (
	"errors"
	"fmt"
	"hash/maphash"
)

// Record describes one record, in the source or in the topic. An Audit keeps
// neither slice.
type Record struct {
	// ID is what the record is recognised by in the topic: its value, or a
	// header that names it. A copy matches when ID and Key are both equal.
	ID []byte
	// Key is the Kafka key. Records with a nil Key have no order to check.
	Key []byte
	// Partition is the part of the source that has its own checkpoint, 0 for a
	// file. For Found, it is the topic's partition.
	Partition int32
	// Position is the lowest checkpoint that covers the record: its line number,
	// the byte offset past its end, or its Kafka offset plus one. For Found, it
	// is the offset in the topic, and only labels examples.
	Position int64
}

// maxRecords keeps every ref and every tick within 32 bits.
const maxRecords = 4_000_000_000

var errFull = errors.New("audit: more than 4 billion records")

// Audit compares a source with a topic. It is not safe for concurrent use.
type Audit struct {
	seed       maphash.Seed
	entries    entries
	byID       index // of the records that share an id, the last one sent
	partitions map[int32]*partition

	sent, found                     int64
	duplicates, unexpected, rewinds Finding
}

// partition is a part of the source with its own order and checkpoint.
type partition struct {
	id       int32
	newest   ref // the last record sent
	stored   bool
	previous int64 // the checkpoint last stored
	highest  int64 // the highest checkpoint ever stored
}

func (p *partition) covers(position int64) bool { return p.stored && position <= p.highest }

// New returns an empty Audit.
func New() *Audit {
	a := &Audit{seed: maphash.MakeSeed(), partitions: map[int32]*partition{}}
	a.byID = index{entries: &a.entries, slots: make([]ref, 16)}
	return a
}

// Sent adds a record of the source. Add each record once, however often the
// pipeline sent it, in its partition's order, and before any copy of it is
// passed to Found. Leave out the records that were dead-lettered. Records may
// share a position; one that goes backwards is an error, and is not added.
func (a *Audit) Sent(r Record) error {
	if a.entries.size() >= maxRecords {
		return errFull
	}
	p := a.partition(r.Partition)
	if p.newest != none {
		if previous := a.entries.at(p.newest).position; r.Position < previous {
			return fmt.Errorf("audit: partition %d goes back from position %d to %d: add each record once, in the source's order",
				r.Partition, previous, r.Position)
		}
	}
	added := a.entries.add(p)
	e := a.entries.at(added)
	*e = entry{id: a.hashID(r), key: a.hashKey(r), position: r.Position, link: uint32(added)}
	if twin := a.byID.put(added); twin != none {
		if tail := a.entries.at(twin); !tail.found() {
			e.link, tail.link = tail.link, uint32(added)
		}
	}
	a.sent++
	return nil
}

// Checkpoint notes that a checkpoint was stored for a partition of the source.
// It covers the records whose Position is at most position. Pass checkpoints in
// the order stored. The highest counts, even if a lower one replaced it.
func (a *Audit) Checkpoint(partition int32, position int64) {
	p := a.partition(partition)
	if p.stored && position < p.previous {
		a.rewinds.add(Place{Partition: partition, Position: position})
	}
	if !p.stored || position > p.highest {
		p.highest = position
	}
	p.stored, p.previous = true, position
}

// Found adds a record of the topic. Pass each partition's records in offset
// order; partitions may be interleaved. The order of a key means something only
// if all its records went to one partition.
func (a *Audit) Found(r Record) error {
	if a.found >= maxRecords {
		return errFull
	}
	a.found++
	tick := uint32(a.found)

	last := *a.byID.slot(a.hashID(r))
	if last == none {
		a.unexpected.add(Place{Partition: r.Partition, Position: r.Position})
		return nil
	}
	tail := a.entries.at(last)
	if tail.found() {
		tail.lastSeen = tick
		a.duplicates.add(a.entries.place(last))
		return nil
	}
	head := a.entries.at(ref(tail.link))
	tail.link = head.link
	head.link, head.lastSeen = tick, tick
	return nil
}

func (a *Audit) partition(id int32) *partition {
	p := a.partitions[id]
	if p == nil {
		p = &partition{id: id}
		a.partitions[id] = p
	}
	return p
}

func (a *Audit) hashID(r Record) uint64 {
	var key uint64
	if r.Key != nil {
		key = maphash.Bytes(a.seed, r.Key)
	}
	return maphash.Comparable(a.seed, [2]uint64{key, maphash.Bytes(a.seed, r.ID)})
}

// hashKey includes the partition, since the source orders nothing across
// partitions. Zero stands for no key.
func (a *Audit) hashKey(r Record) uint64 {
	if r.Key == nil {
		return 0
	}
	return max(1, maphash.Comparable(a.seed, [2]uint64{uint64(uint32(r.Partition)), maphash.Bytes(a.seed, r.Key)}))
}
