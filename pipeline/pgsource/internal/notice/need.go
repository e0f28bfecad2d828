package notice

import (
	"cmp"
	"slices"
)

// Need is what a topic needs to equal its table again.
type Need struct {
	// Read has the table's rows sent: those of the partitions in Parts, or else all.
	Read  bool     `json:"read,omitempty"`
	Parts []uint32 `json:"parts,omitempty"`
	// Sweep says that the topic may have keys that the table lacks.
	Sweep bool `json:"sweep,omitempty"`
	// Compare has the table read without being sent, to find those keys, and to learn whether it must be sent.
	Compare bool `json:"compare,omitempty"`

	// Whole has the topic read from its start, and not from the floor.
	Whole bool `json:"whole,omitempty"`
	// Replaced says that no row of a dropped partition is to stay, and Default that the default
	// partition, whose bounds take in such rows, is among those that may have lost rows.
	Replaced bool `json:"replaced,omitempty"`
	Default  bool `json:"default,omitempty"`
	// First says that the stream has sent nothing of the table. Its topic may still have an earlier stream's records.
	First bool `json:"first,omitempty"`
	// Requested says that a person has asked for it.
	Requested bool   `json:"requested,omitempty"`
	Why       string `json:"why,omitempty"`
}

// Any reports whether there is anything to do.
func (n *Need) Any() bool { return n.Read || n.Sweep || n.Compare }

func (n *Need) readsAll() bool { return n.Read && n.Parts == nil }

// CanWait reports whether n would leave a reading of the table worth finishing.
func (n *Need) CanWait() bool { return n.Any() && !n.readsAll() }

// Merge adds other to n.
func (n *Need) Merge(other Need) {
	if !other.Any() {
		return
	}
	merged := Need{
		Read: n.Read || other.Read, Sweep: n.Sweep || other.Sweep, Compare: n.Compare || other.Compare,
		Whole: n.Whole || other.Whole, Replaced: n.Replaced || other.Replaced, Default: n.Default || other.Default,
		First: other.First && (n.First || !n.Any()), Requested: n.Requested || other.Requested, Why: cmp.Or(n.Why, other.Why),
	}
	if !n.readsAll() && !other.readsAll() {
		merged.Parts = slices.Compact(slices.Sorted(slices.Values(slices.Concat(n.Parts, other.Parts))))
	}
	// A sweep alone deletes every key that has not been written since it began, so it needs all rows sent.
	merged.Compare = !merged.readsAll() && (merged.Compare || merged.Sweep)
	*n = merged
}

// Repair is a need that is being seen to. Its rows are read first, and its keys swept after that.
type Repair struct {
	Need
	// LSN is where it began. Its deletes carry that, and its rows' ids depend on it.
	LSN uint64 `json:"lsn"`
	// Boundary has the ends of Topic's partitions at that moment. A key that has a record from
	// there on is kept right by the stream, and a sweep leaves it alone.
	Topic    string  `json:"topic,omitempty"`
	Boundary []int64 `json:"boundary,omitempty"`
	// Sent says that it has sent all rows.
	Sent bool `json:"sent,omitempty"`
	// Mends says that the table's fault ends with it.
	Mends bool `json:"mends,omitempty"`
	// Stuck says why it cannot go on for now.
	Stuck Fault `json:"stuck,omitzero"`
}

// Sweeps reports whether the topic is to be read.
func (r *Repair) Sweeps() bool { return r.Sweep || r.Compare }
