package core

import (
	"slices"

	"github.com/pawl/pawl/internal/delivery/batch"
)

// An earlier writer is fenced on a partition by a batch under its id, with an epoch above all of its
// own. A batch cannot be empty, so the fence is a copy of the record that is next. That id comes from
// a store, which may have been restored or copied, and then the broker may take the copy for a
// duplicate and drop it. So no answer to a copy counts as delivery, or as failure. The record itself
// follows under the sender's own id, once the copy has a definite answer and cannot land late.
//
// All copies under one id have the same epoch and sequence number, whoever sends them. So once one is on a
// partition, the broker drops the others as duplicates, and one that a crash has left in the network does no harm.

// fenceEpoch is above every epoch under which a writer sends its own records.
const fenceEpoch = lastOwnEpoch + 1

// maxFenceMisses is how often a partition may refuse a copy and take the record itself, before it
// counts as one that cannot fence.
const maxFenceMisses = 3

// fenceState is how far a partition has got with fencing.
type fenceState struct {
	done []int64 // the producer ids under which nothing more can land
	// refused is the record whose copy was refused. It goes without a fence, and the next record tries again.
	refused *Segment
	misses  int
}

// Fence keeps an earlier writer's requests from landing behind any later record of f.
func (c *Core) Fence(f *Flow, id int64) {
	switch {
	case c.cfg.Producer.ID < 0, id < 0, slices.Contains(f.fences, id):
	case id == c.cfg.Producer.ID: // another writer's copy may be in the network under it, and it cannot fence that
		c.err = ErrFenced
	default:
		f.fences = append(f.fences, id)
	}
}

// StopFencing has f send no new copy under id.
func (f *Flow) StopFencing(id int64) {
	f.fences = slices.DeleteFunc(f.fences, func(other int64) bool { return other == id })
}

// due returns the id of a writer that must be fenced before f's records, or -1.
func (s *fenceState) due(f *Flow) int64 {
	for _, id := range f.fences {
		if !slices.Contains(s.done, id) && s.misses < maxFenceMisses {
			return id
		}
	}
	return -1
}

// fence makes b a fence, if the segment at index first of the queue needs one.
func (c *Core) fence(b *Batch, first int) bool {
	p := b.partition
	s := p.queue[first]
	due := p.fence.due(s.Flow)
	if due < 0 || p.fence.refused == s {
		return false
	}
	b.fence, b.segments, b.Data = true, []*Segment{s}, new(batch.Records)
	b.Producer = batch.Producer{ID: due, Epoch: fenceEpoch}
	for _, r := range s.Data.All() {
		b.Data.Copy(r)
		break
	}
	return true
}

// fenced takes a definite answer to the fence b.
func (c *Core) fenced(b *Batch, code int16) {
	p, s := b.partition, b.segments[0]
	p.batch = nil
	switch {
	case slices.Contains(fenceStands, code):
		p.fence.done = append(p.fence.done, b.Producer.ID)
	case !s.done:
		if s.Data.Count > 1 {
			c.split(p, slices.Index(p.queue, s), 1)
		}
		if p.open[s.Flow] == s {
			p.close(s.Flow)
		}
		s.ends, p.fence.refused, c.flushed = true, s, c.segments
	}
}
