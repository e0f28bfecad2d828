package audit

import (
	"fmt"
	"slices"
	"strings"
)

const maxExamples = 5

// Report is the outcome of an audit. The promise held if Lost.Count is 0, and each
// key's order held if Overtaken.Count is 0. It holds no key, value or ID, so it is safe to log.
type Report struct {
	// Sent and Found count the records of the source and of the topic.
	Sent, Found int64

	// Lost are the records that a checkpoint covers and the topic lacks.
	Lost Finding
	// Pending are the records that the topic lacks and no checkpoint covers.
	// A pipeline that resumes will send them.
	Pending Finding
	// Duplicates are the copies of a record beyond the first.
	Duplicates Finding
	// Unexpected are the records of the topic that match nothing sent. Their
	// examples are places in the topic; all others are places in the source.
	Unexpected Finding

	// Overtaken are the records whose first copy follows a newer record with their key.
	// A replay never causes this: a consumer that skips the records that it has seen
	// already still meets these out of order.
	Overtaken Finding
	// Reordered are the keys with a record that follows a newer one, but whose
	// last record in the topic is the newest there. A replay leaves these, and they
	// are harmless unless the record is also Overtaken.
	// An example is the key's newest record in the topic.
	Reordered Finding
	// Stale are the keys whose last record in the topic is older than another of
	// theirs there: compaction would keep the wrong value. A replay that has not
	// finished leaves these too. An example is the record that should be last.
	Stale Finding

	// Rewinds are the checkpoints that were lower than the one before.
	Rewinds Finding
}

// Finding counts one kind of trouble.
type Finding struct {
	Count int64
	// Examples locates up to five of the cases.
	Examples []Place
}

// Place locates a record by its [Record.Partition] and [Record.Position].
type Place struct {
	Partition int32
	Position  int64
}

// String returns "partition:position".
func (p Place) String() string { return fmt.Sprintf("%d:%d", p.Partition, p.Position) }

func (f *Finding) add(p Place) {
	f.Count++
	if len(f.Examples) < maxExamples && !slices.Contains(f.Examples, p) {
		f.Examples = append(f.Examples, p)
	}
}

func (f *Finding) clone() Finding { return Finding{Count: f.Count, Examples: slices.Clone(f.Examples)} }

// Report judges what the Audit has been told so far. The Audit can be told more
// and asked again; each call takes time linear in the records sent.
func (a *Audit) Report() Report {
	report := Report{
		Sent:       a.sent,
		Found:      a.found,
		Duplicates: a.duplicates.clone(),
		Unexpected: a.unexpected.clone(),
		Rewinds:    a.rewinds.clone(),
	}
	keyed := 0
	for r, e := range a.entries.all() {
		switch {
		case ordered(e):
			keyed++
		case e.found():
		case a.entries.chunk(r).owner.covers(e.position):
			report.Lost.add(a.entries.place(r))
		default:
			report.Pending.add(a.entries.place(r))
		}
	}
	report.Overtaken = a.overtaken(keyed)
	report.Reordered, report.Stale = a.disorder(keyed)
	return report
}

// ordered reports whether e takes part in the order of a key.
func ordered(e *entry) bool { return e.found() && e.key != 0 }

// overtaken judges the first copies of the n ordered entries. Going from the newest to
// the oldest, it keeps for each key the record that arrived first so far.
func (a *Audit) overtaken(n int) (overtaken Finding) {
	first := &a.byKey
	first.reset()
	first.reserve(n)
	late := newRefSet(a.entries.size())
	for r, e := range a.entries.backward() {
		if !ordered(e) {
			continue
		}
		if newer := first.get(e.key); newer != none && a.entries.at(newer).firstSeen() < e.firstSeen() {
			late.add(r)
		} else {
			first.put(r)
		}
	}
	for r := range a.entries.all() {
		if late.has(r) {
			overtaken.add(a.entries.place(r))
		}
	}
	return overtaken
}

// disorder judges each key among the n ordered entries. It works the keys out
// afresh, because state per key would not fit when all keys are distinct.
func (a *Audit) disorder(n int) (reordered, stale Finding) {
	newest := &a.byKey
	newest.reset()
	newest.reserve(n)

	// A key is in order if every copy of each record precedes the first copy of
	// the next. The mark is handed on, so that it reaches the key's newest record.
	disordered := newRefSet(a.entries.size())
	for r, e := range a.entries.all() {
		if !ordered(e) {
			continue
		}
		previous := newest.put(r)
		if previous != none && (disordered.has(previous) || a.entries.at(previous).lastSeen > e.firstSeen()) {
			disordered.add(r)
		}
	}

	overwritten := newRefSet(a.entries.size())
	for _, e := range a.entries.all() {
		if !ordered(e) {
			continue
		}
		if r := newest.get(e.key); e.lastSeen > a.entries.at(r).lastSeen {
			overwritten.add(r)
		}
	}

	for r, e := range a.entries.all() {
		switch {
		case overwritten.has(r):
			stale.add(a.entries.place(r))
		case disordered.has(r) && newest.get(e.key) == r:
			reordered.add(a.entries.place(r))
		}
	}
	return reordered, stale
}

// String returns one line for people. It always counts the lost records, and
// names the other findings that have any cases.
func (r Report) String() string {
	var b strings.Builder
	fmt.Fprintf(&b, "sent %d, found %d", r.Sent, r.Found)
	for i, f := range []struct {
		name string
		Finding
	}{
		{"lost", r.Lost},
		{"pending", r.Pending},
		{"duplicates", r.Duplicates},
		{"unexpected", r.Unexpected},
		{"overtaken", r.Overtaken},
		{"reordered keys", r.Reordered},
		{"stale keys", r.Stale},
		{"checkpoint rewinds", r.Rewinds},
	} {
		if i == 0 || f.Count > 0 {
			fmt.Fprintf(&b, ", %s %d", f.name, f.Count)
		}
		if len(f.Examples) > 0 {
			fmt.Fprintf(&b, " %v", f.Examples)
		}
	}
	return b.String()
}
