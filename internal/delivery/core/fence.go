package core

import (
	"math"
	"slices"

	"github.com/pawl/pawl/internal/delivery/batch"
)

// An earlier writer is fenced on a partition by a batch under its id, with an epoch above all of its
// own. A batch cannot be empty, so the fence is a copy of the record that is next. That id comes from
// a store, which may have been restored or copied, and then the broker may take the copy for a
// duplicate and drop it. So no answer to a copy counts as delivery, or as failure. The record itself
// follows under the sender's own id, once the copy has a definite answer and cannot land late.

// maxFenceMisses is how often a partition may refuse a copy and take the record itself, before it
// counts as one that cannot fence.
const maxFenceMisses = 3

// fenceState is how far a partition has got with fencing.
type fenceState struct {
	epochs map[int64]int16 // by producer id: nothing with a lower epoch can land
	// refused is the record whose copy was refused. It goes without a fence, and the next record tries again.
	refused *Segment
	misses  int
}

// Fence keeps an earlier writer's requests from landing behind any later record of f. round counts the
// writers that have set out to fence it, since each must also fence the copies of those before.
func (c *Core) Fence(f *Flow, id int64, round int) {
	if c.cfg.Producer.ID < 0 || id < 0 {
		return
	}
	if id == c.cfg.Producer.ID { // another writer's copy may be in the network under it, and it cannot fence that
		c.err = ErrFenced
		return
	}
	fence := batch.Producer{ID: id, Epoch: int16(min(lastOwnEpoch+max(round, 1), math.MaxInt16))} //nolint:gosec // bounded
	if i := slices.IndexFunc(f.fences, func(other batch.Producer) bool { return other.ID == id }); i >= 0 {
		f.fences[i].Epoch = max(f.fences[i].Epoch, fence.Epoch)
	} else {
		f.fences = append(f.fences, fence)
	}
}

// due returns a fence that must go before f's records, or nil.
func (s *fenceState) due(f *Flow) *batch.Producer {
	for i, fence := range f.fences {
		if s.epochs[fence.ID] < fence.Epoch && s.misses < maxFenceMisses {
			return &f.fences[i]
		}
	}
	return nil
}

// fence makes b a fence, if the segment at index first of the queue needs one.
func (c *Core) fence(b *Batch, first int) bool {
	p := b.partition
	s := p.queue[first]
	due := p.fence.due(s.Flow)
	if due == nil || p.fence.refused == s {
		return false
	}
	b.fence, b.segments, b.Producer, b.Data = true, []*Segment{s}, *due, new(batch.Records)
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
	case code == 0, code == codeInvalidEpoch: // the second says that a still higher epoch is there
		if p.fence.epochs == nil {
			p.fence.epochs = map[int64]int16{}
		}
		p.fence.epochs[b.Producer.ID] = b.Producer.Epoch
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
