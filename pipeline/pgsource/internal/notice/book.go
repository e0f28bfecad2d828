package notice

import (
	"cmp"
	"maps"
	"slices"
)

// Fault is why a table is out of sync, with what mends that.
type Fault struct {
	Code   string `json:"code"`
	Reason string `json:"reason"`
}

// The codes of the faults that can come again at any time. Once one is accepted, it stays so.
const (
	NoKey         = "no_key"
	NoIdentity    = "no_identity"
	DeferrableKey = "deferrable_key"
	DeadLetter    = "dead_letter"
)

// The codes of the faults that a sweep finds in the records below its floor.
const (
	TopicExpired = "topic_expired"
	LSNWentBack  = "lsn_went_back"
)

// Note is what a checkpoint holds about a name, beside its facts and its repair.
type Note struct {
	// Fault is something that has happened. It lasts until a repair mends it.
	Fault Fault `json:"fault,omitzero"`
	// Obstacles are what the last look has found in the way. The table is repaired when one goes.
	Obstacles []Fault  `json:"obstacles,omitempty"`
	Accepted  []string `json:"accepted,omitempty"`
	// Due is what the next look is to begin.
	Due Need `json:"due,omitzero"`
	// Floor has, for each of the topic's partitions, an offset below which no sweep has work left.
	Floor []int64 `json:"floor,omitempty"`
	// Emptied is the boundary of a TRUNCATE that has yet to be swept. The rows before it go, even those
	// of dropped partitions: nothing tells which of them were dropped only afterwards.
	Emptied []int64 `json:"emptied,omitempty"`
	// Archived says that a TRUNCATE has been skipped, so the topic is meant to have more than the table.
	Archived bool `json:"archived,omitempty"`
	// Strays says that the topic may have rows of dropped partitions whose bounds are not known, as when
	// it is from an earlier stream. Any new partition may then be one that would hold them.
	Strays bool `json:"strays,omitempty"`
	// Renamed is where the last look was taken in that found a [Finding.Renamed]. A transaction that was
	// open there has logged the old names, and its records come too late for the comparison.
	Renamed uint64 `json:"renamed,omitempty"`
	// Sightings are the columns of changes that had more than any look had found.
	Sightings []Sighting `json:"sightings,omitempty"`
}

// Sighting is a checksum of the names of Width columns, which the log had at LSN.
type Sighting struct {
	LSN   uint64 `json:"lsn"`
	Width int    `json:"width"`
	Names uint32 `json:"names"`
}

// Sight notes that a change at lsn has been sent with these columns, the last of which no look has found yet.
func (n *Note) Sight(lsn uint64, columns []string) {
	seen := Sighting{lsn, len(columns), sumOf(columns)}
	if !slices.ContainsFunc(n.Sightings, func(s Sighting) bool { return s.Names == seen.Names }) {
		n.Sightings = append(n.Sightings, seen)
	}
}

// Confirm compares the sightings from before a look with the columns that it has found. A new column
// may have been renamed before any look saw it.
func (n *Note) Confirm(began uint64, columns []string) {
	n.Sightings = slices.DeleteFunc(n.Sightings, func(s Sighting) bool {
		if s.LSN < began && s.Names != sumOf(columns[:min(s.Width, len(columns))]) {
			n.Due.Merge(Need{Read: true, Why: "its columns have changed"})
		}
		return s.LSN < began
	})
}

func (n *Note) empty() bool {
	return n.Fault == Fault{} && len(n.Obstacles)+len(n.Accepted)+len(n.Floor)+len(n.Emptied)+len(n.Sightings) == 0 && !n.Due.Any() && !n.Archived && !n.Strays && n.Renamed == 0
}

// Means says what can be done for a table.
type Means struct {
	Topic   string
	Keyless bool
	// Events says that rows are sent once only.
	Events bool
	// Manual says that a person starts each repair.
	Manual bool
	// Limit says why the topic's keys cannot be swept, if they cannot.
	Limit string
	// Archive says that truncated rows are to stay.
	Archive bool
}

// Comparable reports whether a comparison that finds no difference neither sends anything nor needs a person.
func (m Means) Comparable() bool { return m.Limit == "" && !m.Keyless && !m.Manual }

// Book holds the repairs and the notes, by name.
type Book struct {
	Pending map[string]*Repair
	Notes   map[string]*Note
}

// Note returns a name's note, to be changed.
func (b *Book) Note(name string) *Note {
	if b.Notes[name] == nil {
		if b.Notes == nil {
			b.Notes = map[string]*Note{}
		}
		b.Notes[name] = &Note{}
	}
	return b.Notes[name]
}

// Tidy drops what says nothing.
func (b *Book) Tidy() {
	maps.DeleteFunc(b.Notes, func(_ string, n *Note) bool { return n.empty() })
}

// Names returns the names that have a note or a repair, in order.
func (b *Book) Names() []string {
	return slices.Compact(slices.Sorted(slices.Values(slices.AppendSeq(slices.Collect(maps.Keys(b.Notes)), maps.Keys(b.Pending)))))
}

// Idle reports whether no repair is under way or due.
func (b *Book) Idle() bool {
	return !slices.ContainsFunc(b.Names(), func(name string) bool { return b.Pending[name] != nil || b.Notes[name].Due.Any() })
}

// Raise puts a table out of sync, and reports whether that is news.
func (b *Book) Raise(name string, f Fault) bool {
	n, r := b.Note(name), b.Pending[name]
	if slices.Contains(n.Accepted, f.Code) || n.Fault.Code == f.Code && (r == nil || !r.Mends) {
		return false
	}
	if n.Fault = f; r != nil {
		r.Mends = false
	}
	return true
}

// Obstruct replaces a table's obstacles, and returns what it needs because some have gone.
func (b *Book) Obstruct(name string, obstacles []Fault) (need Need) {
	n := b.Note(name)
	for _, old := range n.Obstacles {
		if slices.ContainsFunc(obstacles, func(f Fault) bool { return f.Code == old.Code }) {
			continue
		}
		need = Need{Read: true, Sweep: true, Why: "it is no longer held up by " + old.Code}
		if i := slices.Index(n.Accepted, old.Code); i >= 0 {
			n.Accepted = slices.Delete(n.Accepted, i, i+1)
		} else {
			n.Fault = Fault{old.Code, "the cause has been mended, but the table has yet to be sent again"}
		}
	}
	n.Obstacles = obstacles
	return need
}

// Accept ends a table's faults without a repair.
func (b *Book) Accept(name string) {
	n := b.Note(name)
	if code := n.Fault.Code; code == NoKey || code == NoIdentity || code == DeferrableKey || code == DeadLetter {
		n.Accepted = append(n.Accepted, code)
	}
	for _, f := range n.Obstacles {
		n.Accepted = append(n.Accepted, f.Code)
	}
	slices.Sort(n.Accepted)
	n.Fault, n.Accepted = Fault{}, slices.Compact(n.Accepted)
	if r := b.Pending[name]; r != nil && r.Stuck != (Fault{}) {
		delete(b.Pending, name)
	}
}

// Faults returns why a table is out of sync.
func (b *Book) Faults(name string) (faults []Fault) {
	n := cmp.Or(b.Notes[name], &Note{})
	faults = slices.DeleteFunc(slices.Clone(n.Obstacles), func(f Fault) bool { return slices.Contains(n.Accepted, f.Code) })
	if r := b.Pending[name]; r != nil {
		faults = append(faults, r.Stuck)
	}
	return slices.DeleteFunc(append(faults, n.Fault), func(f Fault) bool { return f.Code == "" })
}

// Reading reports whether a repair is reading the table, or is about to.
func (b *Book) Reading(name string) bool {
	r := b.Pending[name]
	return r != nil && (r.Read || r.Compare) && r.Stuck == Fault{}
}

// HasWaited reports whether a need that has waited for such a repair can now be begun.
func (b *Book) HasWaited(name string) bool {
	n := b.Notes[name]
	return n != nil && n.Due.CanWait() && !b.Reading(name)
}

// Begin starts a table's repair anew, with what was left of the last one, and returns it. It returns
// nil if nothing can be done. The caller gives a repair that sweeps its boundary.
func (b *Book) Begin(name string, need Need, m Means, lsn uint64) *Repair {
	n, old := b.Note(name), b.Pending[name]
	if m.Events {
		need = Need{Read: need.First || need.Replaced || need.Requested, First: true, Requested: need.Requested}
	}
	if m.Archive && need.Compare && need.Sweep && !need.Read {
		n.Archived, need.Sweep = true, false
	}
	if !need.Any() {
		return nil
	}
	if m.Manual && !need.First && !need.Requested {
		b.Raise(name, manualFault(name, need.Why))
		return nil
	}
	r := &Repair{LSN: lsn, Topic: m.Topic}
	if old != nil && (!need.First || old.First) {
		r.Merge(old.Need)
		r.Mends = old.Mends // its rows may have been sent already
	}
	r.Merge(need)
	r.Why = cmp.Or(need.Why, r.Why)
	if r.readsAll() && n.Fault != (Fault{}) {
		r.Sweep, r.Mends = !m.Events, true
		r.Whole = r.Whole || n.Fault.Code == TopicExpired || n.Fault.Code == LSNWentBack // so that it is found again if it lasts
	}
	if r.Whole {
		n.Floor = nil
	}
	b.put(name, r)
	b.fit(name, r, m)
	return b.keepIfAny(name, r)
}

// Truncate takes in a TRUNCATE of the whole table, which ends any other repair: from here on,
// every row is in the log. It returns the sweep, or nil if there is to be none.
func (b *Book) Truncate(name string, m Means, lsn uint64) *Repair {
	n, old := b.Note(name), b.Pending[name]
	r := &Repair{Need: Need{Sweep: !m.Archive && !m.Events, Default: true, Why: "it has been truncated"}, LSN: lsn, Topic: m.Topic}
	if old != nil {
		r.Mends, r.Replaced = old.Mends, old.Replaced
	}
	b.put(name, r)
	if n.Archived = n.Archived || m.Archive; m.Manual && r.Sweep {
		r.Sweep = false
		b.Raise(name, manualFault(name, r.Why))
	}
	b.fit(name, r, m)
	return b.keepIfAny(name, r)
}

func manualFault(name, why string) Fault {
	return Fault{"manual_repair", why + ", and --manual-repair names it; run: pawl cdc snapshot " + name}
}

func (b *Book) put(name string, r *Repair) {
	if b.Pending == nil {
		b.Pending = map[string]*Repair{}
	}
	b.Pending[name] = r
}

// fit cuts a repair down to what can be done, and raises a fault for the rest.
func (b *Book) fit(name string, r *Repair, m Means) {
	const accept = "; if consumers can do without that, run: pawl cdc accept "
	switch archived := b.Notes[name].Archived; {
	case r.First && m.Limit != "":
		r.Sweep = false
	case m.Keyless && !r.First && (r.Sweeps() || r.readsAll() && !r.Requested):
		r.Sweep, r.Compare = false, false
		b.Raise(name, KeylessFault(name, r.Why))
	case m.Limit != "" && r.Sweeps():
		if r.Sweep {
			b.Raise(name, Fault{"cannot_delete", r.Why + ", and rows that it no longer has cannot be deleted, as " + m.Limit + accept + name})
		}
		if r.Compare {
			r.Read, r.Parts = true, nil
		}
		r.Sweep, r.Compare = false, false
	case archived && r.Sweep && r.Requested:
		r.Sweep, b.Notes[name].Archived = !m.Archive, m.Archive
	}
}

// Spares returns the fault that a table gets if its sweep finds keys which only a person may delete, or
// the zero Fault if the sweep may delete them. manual says that this holds for every table.
func (b *Book) Spares(name string, manual bool) Fault {
	r, accept := b.Pending[name], "; if they are to stay, run: pawl cdc accept "+name
	switch n := b.Notes[name]; {
	case r.Requested:
	case n != nil && n.Archived:
		return Fault{"cannot_delete", r.Why + ", and rows that it no longer has cannot be told from those that --skip-truncates has kept" + accept}
	case manual:
		return Fault{"manual_repair", r.Why + ", and its topic has rows that it lacks; to delete them, run: pawl cdc snapshot " + name + accept +
			"; to decide for good, pass --skip-truncates or --skip-truncates=false"}
	}
	return Fault{}
}

// KeylessFault is the fault of a table without a key, whose records can be neither replaced nor deleted.
func KeylessFault(name, why string) Fault {
	return Fault{NoKey, why + ", and without a key no record can replace an earlier one; run: ALTER TABLE " + name +
		" ADD PRIMARY KEY (…); or, if consumers can do without that: pawl cdc accept " + name}
}

func (b *Book) keepIfAny(name string, r *Repair) *Repair {
	if r.Any() {
		return r
	}
	if delete(b.Pending, name); r.Mends || b.Note(name).Fault == (Fault{}) { // under a fault, a TRUNCATE may still wait for a person
		n := b.Note(name)
		n.Fault, n.Emptied = Fault{}, nil
	}
	return nil
}

// HasRead notes that the rows of a table's repair have been sent.
func (b *Book) HasRead(name string) {
	r := b.Pending[name]
	r.Read, r.Parts, r.Sent = false, nil, r.readsAll()
	b.keepIfAny(name, r)
}

// DeadLettered puts a table out of sync for a record that Kafka lacks. A sweep that relies on every row having
// been sent would take that record's key for one that the table lacks, so it must compare. DeadLettered
// reports whether that is new to it.
func (b *Book) DeadLettered(name string) (mustCompare bool) {
	b.Raise(name, Fault{DeadLetter, "one of its records has become a dead letter; correct the row or what refused it, and run: pawl cdc snapshot " + name +
		"; or, if consumers can do without such records: pawl cdc accept " + name})
	r := b.Pending[name]
	if mustCompare = r != nil && r.Sweep && !r.Compare && (r.Read || r.Sent); mustCompare {
		r.Compare = true
	}
	return mustCompare
}

// HasSwept notes the end of the sweep that began at lsn, which a TRUNCATE may since have
// followed with another. differs says that a comparison has found rows that must be sent.
func (b *Book) HasSwept(name string, lsn uint64, floor []int64, differs bool) {
	if slices.ContainsFunc(floor, func(offset int64) bool { return offset > 0 }) {
		b.Note(name).Floor = floor
	}
	if r := b.Pending[name]; r != nil && r.LSN == lsn {
		if r.Sweep, r.Compare, r.Boundary, r.Stuck = false, false, nil, (Fault{}); differs && !r.Sent {
			r.Read, r.Parts = true, nil
		}
		b.keepIfAny(name, r)
	}
}

// Vanish notes that a name has no table any more. Its topic stays as it is, but for the deletes of a
// TRUNCATE that came first.
func (b *Book) Vanish(name string) {
	if r := b.Pending[name]; r != nil && (r.Read || r.Compare) {
		delete(b.Pending, name)
	}
	if n := b.Notes[name]; n != nil {
		*n = Note{Archived: n.Archived, Emptied: n.Emptied}
	}
}
