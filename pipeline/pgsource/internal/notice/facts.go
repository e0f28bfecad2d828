// Package notice decides when a table's topic must be repaired, how, and when that cannot be done.
// It has no I/O, clock or goroutine.
//
// A topic stands for a table's name. [Look] compares what the catalog says of that name with the
// [Facts] of the look before, however long ago that was, and finds what has changed without the log.
// A [Book] turns those findings into repairs, or puts the table out of sync.
package notice

import (
	"cmp"
	"fmt"
	"hash/crc32"
	"math"
	"slices"
)

// Table is what the catalog and Kafka say of a captured name.
type Table struct {
	OID uint32
	// Member is new whenever the table enters a publication, and 0 while it is in none.
	Member uint32
	// Columns are those that are sent, in the order of their numbers, and Key names some of them.
	Columns    []Column
	Key        []string
	Deferrable bool
	// Constraint is new whenever a primary key is added, and 0 without one. A new index leaves it alone.
	Constraint uint32
	// Highest is the highest number that a column has ever had, and Dropped has those that are gone.
	Highest int16
	Dropped []int16
	// Leaves are the table's partitions that hold rows, or else the table itself.
	Leaves      []Leaf
	Partitioned bool
	// Opaque says that rows can come and go with a new file, and the log would not tell.
	Opaque bool
	// Comparable is that of its [Means].
	Comparable bool
	// Horizon is a transaction before which all had ended at the last look.
	Horizon uint32
	// Route changes with the topic's name, and with the format's settings.
	Route string
	// TopicID is 0 if it is not known.
	TopicID         uint32
	TopicPartitions int
}

// Column is a column that is sent.
type Column struct {
	Number int16
	Name   string
	// Type changes when a stored value would get another text or encoding.
	Type string
	// Logged is its name and type, as the log would show them.
	Logged string
	// Labels are those of the enums in its type.
	Labels []Label
	// Objects are all that a value of its type can name, as a regclass can name any table.
	Objects []Object
	// Version changes with any ALTER of the column.
	Version uint32
	// Filled says that the rows from before it was added have a value.
	Filled bool
}

// Label is one of an enum's.
type Label struct {
	OID  uint32
	Text string
	// Writer is the transaction that has added or renamed it since its type was created, or 0.
	Writer uint32
}

// Leaf is a table or a partition that holds rows.
type Leaf struct {
	OID  uint32 `json:"oid"`
	File uint32 `json:"file"`
	// Bound is a checksum of a partition's bounds, and Attached is new whenever it is attached.
	Bound    uint32 `json:"bound,omitempty"`
	Attached uint32 `json:"attached,omitempty"`
	// Spans has a partition's own span, and then those of the partitions above it.
	Spans []Span `json:"spans,omitempty"`
	// Unpublished counts the updates and deletes, in a table for which those are not published.
	Unpublished int64 `json:"unpublished,omitempty"`

	// Born says that it has been a partition of this table since it was created.
	Born    bool `json:"-"`
	Default bool `json:"-"`
}

// Facts is what a checkpoint remembers of a name. It is never modified.
type Facts struct {
	OID        uint32   `json:"oid"`
	Member     uint32   `json:"member,omitempty"`
	Key        []string `json:"key,omitempty"`
	Deferrable bool     `json:"deferrable,omitempty"`
	Constraint uint32   `json:"constraint,omitempty"`
	// Sums covers the columns up to Highest, and the labels up to Label, so that new ones leave it alone.
	Highest int16   `json:"highest,omitempty"`
	Label   uint32  `json:"label,omitempty"`
	Sums    Sums    `json:"sums"`
	Dropped []int16 `json:"dropped,omitempty"`
	// Names is a checksum of the names of Width columns.
	Width  int    `json:"width,omitempty"`
	Names  uint32 `json:"names,omitempty"`
	Leaves []Leaf `json:"leaves,omitempty"`
	// Departed has the bounds of the last partitions that were dropped or detached. Their rows stay in the topic.
	Departed []uint32 `json:"departed,omitempty"`
	// Vacated has, by their parent, one span that takes in all partitions that were ever dropped or detached.
	Vacated         map[uint32]Span `json:"vacated,omitempty"`
	Objects         Objects         `json:"objects,omitzero"`
	TopicID         uint32          `json:"topic,omitempty"`
	TopicPartitions int             `json:"partitions,omitempty"`
	// Unsent says that it has never been published.
	Unsent bool `json:"unsent,omitempty"`
	// Gone is the LSN at which the name was found to have no table.
	Gone uint64 `json:"gone,omitempty"`
}

// Sums has checksums of what the key's and the other columns are, and of their versions.
type Sums [4]uint32

const (
	keyShape = iota
	rowShape
	keyVersions
	rowVersions
)

const maxDeparted = 256

func sum(to uint32, text string) uint32 {
	return crc32.Update(to, crc32.IEEETable, append([]byte(text), 0))
}

func sumOf(names []string) (all uint32) {
	for _, name := range names {
		all = sum(all, name)
	}
	return all
}

// sums leaves out the columns and the labels that are newer than highest and label.
func (t *Table) sums(highest int16, label uint32) (s Sums) {
	s[keyShape] = sum(0, fmt.Sprintf("%q %q", t.Key, t.Route))
	for _, c := range t.Columns {
		if c.Number > highest {
			break
		}
		shape, versions := rowShape, rowVersions
		if slices.Contains(t.Key, c.Name) {
			shape, versions = keyShape, keyVersions
		}
		s[shape] = sum(sum(s[shape]+uint32(c.Number), c.Name), c.Type)
		for _, l := range c.Labels {
			if l.OID <= label {
				s[shape] = sum(s[shape]+l.Writer, l.Text) // a label may have been renamed and renamed back
			}
		}
		s[versions] = s[versions]*31 + c.Version
	}
	return s
}

func (t *Table) facts() *Facts {
	f := &Facts{
		OID: t.OID, Member: t.Member, Key: t.Key, Deferrable: t.Deferrable, Constraint: t.Constraint, Highest: t.Highest, Dropped: t.Dropped, Width: len(t.Columns), Leaves: t.Leaves,
		TopicID: t.TopicID, TopicPartitions: t.TopicPartitions, Unsent: t.Member == 0,
	}
	for _, c := range t.Columns {
		f.Names = sum(f.Names, c.Logged)
		for _, l := range c.Labels {
			f.Label = max(f.Label, l.OID)
		}
	}
	f.Sums, f.Objects = t.sums(f.Highest, f.Label), t.objects(f.Highest, math.MaxUint32)
	return f
}

// Finding is what has happened to a name between two looks.
type Finding struct {
	Need
	// Unpublished says that there have been updates or deletes that the log lacks.
	Unpublished bool
	// Unwatched says that partitions may have been dropped unseen, and Grown that it has a new one.
	Unwatched, Grown bool
	// Renamed says that the objects which its values can name have changed.
	Renamed bool
}

// Covered is what a table needs if a new partition could hold rows that its topic has kept of a dropped one.
var Covered = Need{Compare: true, Sweep: true, Whole: true, Why: "a new partition may have taken the place of a dropped one"}

// Proof reports whether a leaf with a new file still has a row from before the last look, with
// nulls in these columns.
type Proof func(l Leaf, nulls []string) bool

// Look compares a table with the facts of the last look, which are nil for a new name.
//
// A new file can mean a TRUNCATE or a rewrite with other values, but VACUUM FULL makes one too. So
// where it matters, sameRows is asked for proof that a leaf's rows were only moved.
func Look(old *Facts, t *Table, sameRows Proof) (now *Facts, found Finding) {
	now = t.facts()
	if old == nil || old.Unsent {
		if !now.Unsent {
			found.Need = Need{Read: true, Sweep: true, First: true, Why: "the stream has begun to capture it"}
			found.Unwatched = t.Partitioned
		}
		return now, found
	}
	now.Unsent = false
	if t.TopicID == 0 || t.TopicID == old.TopicID { // a topic that is missing for now keeps its facts
		now.TopicID, now.TopicPartitions = old.TopicID, cmp.Or(old.TopicPartitions, t.TopicPartitions)
	} else if old.TopicID != 0 {
		found.Merge(Need{Read: true, Whole: true, Why: "its topic has been made again"})
	}
	if old.OID != t.OID {
		found.Merge(Need{Read: true, Sweep: true, Replaced: true, Why: "its name now means another table"})
		return now, found
	}
	if old.Gone != 0 || old.Member != t.Member && t.Member != 0 {
		found.Merge(Need{Read: true, Sweep: true, Why: "it was not captured for a while"})
		found.Unwatched = t.Partitioned && old.Gone != 0
	}
	sums := t.sums(old.Highest, old.Label)
	if sums[keyShape] != old.Sums[keyShape] {
		found.Merge(Need{Read: true, Sweep: true, Whole: true, Why: "its key or its format has changed"})
	} else if old.Constraint != 0 && old.Constraint != t.Constraint { // deleting a duplicate of a key has deleted the key
		found.Merge(Need{Compare: true, Why: "its primary key has been dropped"})
	}
	rewritten := found.lookAtLeaves(old, now, t, sums, sameRows)
	alteredAtOnce := sums[keyVersions] != old.Sums[keyVersions] && !slices.ContainsFunc(t.Columns, func(c Column) bool { return c.Version != t.Columns[0].Version })
	if alteredAtOnce && rewritten == nil {
		// ATTACH and DETACH alter every column, and in between its changes were another table's.
		found.Merge(Need{Compare: true, Sweep: true, Why: "it may have been a partition for a while"})
	}
	changed := sums[rowShape] != old.Sums[rowShape] || slices.ContainsFunc(t.Dropped, func(number int16) bool { return number > old.Highest })
	var added []string
	for _, c := range t.Columns {
		if c.Number > old.Highest {
			changed, added = changed || c.Filled, append(added, c.Name)
		}
	}
	switch {
	case changed:
		found.Merge(Need{Read: true, Why: "its columns have changed"})
	case added != nil && rewritten != nil && !slices.ContainsFunc(rewritten, func(l Leaf) bool { return sameRows(l, added) }):
		// A rewrite fills in a new column, and leaves no sign of that in the catalog.
		found.Merge(Need{Compare: true, Why: "it has been rewritten with a new column"})
	}
	recent := func(l Label) bool { return l.Writer != 0 && int32(l.Writer-t.Horizon) >= 0 }
	if slices.ContainsFunc(t.Columns, func(c Column) bool { return c.Number > old.Highest && slices.ContainsFunc(c.Labels, recent) }) {
		found.Merge(Need{Compare: true, Why: "a label of a new column's enum may have been renamed"})
	}
	// A new object may have been used under another name. That is too faint a doubt for more than a comparison.
	earlier := t.objects(old.Highest, old.Objects.Newest)
	if found.Renamed = earlier.Sum != old.Objects.Sum || t.Comparable && now.Objects.Sum != earlier.Sum; found.Renamed {
		found.Merge(now.Objects.Need())
	}
	return now, found
}

// lookAtLeaves returns the leaves that have a new file.
func (found *Finding) lookAtLeaves(old, now *Facts, t *Table, sums Sums, sameRows Proof) (rewritten []Leaf) {
	type identity struct{ oid, attached, bound uint32 }
	before := map[identity]Leaf{}
	for _, l := range old.Leaves {
		before[identity{l.OID, l.Attached, l.Bound}] = l
	}
	keyAltered := sums[keyVersions] != old.Sums[keyVersions]
	altered := keyAltered || sums[rowVersions] != old.Sums[rowVersions]
	var arrived []Leaf
	for _, l := range t.Leaves {
		was, known := before[identity{l.OID, l.Attached, l.Bound}]
		if delete(before, identity{l.OID, l.Attached, l.Bound}); !known {
			was, arrived = Leaf{File: l.OID}, append(arrived, l) // a table's first file has its OID
		}
		// A crash sets the count back to 0.
		found.Unpublished = found.Unpublished || l.Unpublished != was.Unpublished && l.Unpublished > 0 && (known || l.Born)
		if l.File == was.File {
			continue
		}
		rewritten = append(rewritten, l)
		if opaque := t.Opaque || t.Partitioned; (opaque || altered) && (!known || !sameRows(l, nil)) {
			found.Merge(Need{Compare: true, Sweep: opaque || keyAltered, Default: l.Default, Why: "it has been rewritten or truncated"})
		}
	}
	now.Departed = slices.Clone(old.Departed)
	var departed []Leaf
	for _, l := range old.Leaves {
		if _, left := before[identity{l.OID, l.Attached, l.Bound}]; left {
			now.Departed, departed = append(now.Departed, l.Bound), append(departed, l)
		}
	}
	now.Vacated, found.Grown = t.vacate(old.Vacated, departed), arrived != nil
	for _, l := range arrived {
		if !l.Born {
			found.Merge(Need{Read: true, Parts: []uint32{l.OID}, Why: "a partition has been attached"})
		}
		if slices.Contains(now.Departed, l.Bound) || slices.ContainsFunc(old.Leaves, func(was Leaf) bool { return was.OID == l.OID }) {
			now.Departed = slices.DeleteFunc(now.Departed, func(bound uint32) bool { return bound == l.Bound })
			found.Merge(Need{Compare: true, Sweep: true, Whole: true, Default: l.Default, Why: "a partition has been replaced"})
		} else if l.mayCover(now.Vacated) {
			found.Merge(Covered)
		}
	}
	now.Departed = now.Departed[max(0, len(now.Departed)-maxDeparted):]
	return rewritten
}

// Logged compares how the log describes a name with the facts of the last look before that. It finds
// what was changed and changed back between two looks, which the catalog does not show.
func (f *Facts) Logged(oid uint32, columns, key []string) Need {
	switch {
	case f.OID != oid || !slices.Equal(f.Key, key):
		return Need{Read: true, Sweep: true, Why: "its name or its key has changed"}
	case f.Names != sumOf(columns[:min(len(columns), f.Width)]):
		return Need{Read: true, Why: "its columns have changed"}
	}
	return Need{}
}
