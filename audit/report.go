package audit

import (
	"fmt"
	"iter"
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
// and asked again; each call sorts the records that have a key.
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
		case e.found():
			keyed += int(min(e.key, 1))
		case a.entries.chunk(r).owner.covers(e.position):
			report.Lost.add(a.entries.place(r))
		default:
			report.Pending.add(a.entries.place(r))
		}
	}

	var overtaken, reordered, stale []ref
	for history := range a.histories(keyed) {
		newest := history[len(history)-1]
		// A key is in order if every copy of each record precedes the first copy of all newer ones.
		firstOfNewer, lastOfOlder, inOrder := a.entries.at(newest).firstSeen(), uint32(0), true
		for _, r := range slices.Backward(history[:len(history)-1]) {
			e := a.entries.at(r)
			if e.firstSeen() > firstOfNewer {
				overtaken = append(overtaken, r)
			}
			inOrder = inOrder && e.lastSeen < firstOfNewer
			firstOfNewer, lastOfOlder = min(firstOfNewer, e.firstSeen()), max(lastOfOlder, e.lastSeen)
		}
		if lastOfOlder > a.entries.at(newest).lastSeen {
			stale = append(stale, newest)
		} else if !inOrder {
			reordered = append(reordered, newest)
		}
	}
	report.Overtaken, report.Reordered, report.Stale = a.finding(overtaken), a.finding(reordered), a.finding(stale)
	return report
}

// histories yields, for each key, those of its records that were found, in the order sent. There are n
// in all. They are sorted afresh, because state per key would not fit when all keys are distinct.
func (a *Audit) histories(n int) iter.Seq[[]ref] {
	return func(yield func([]ref) bool) {
		// Half of the key and the ref make one number, so that the sort need not look at the entries.
		sorted := make([]uint64, 0, n)
		for r, e := range a.entries.all() {
			if e.found() && e.key != 0 {
				sorted = append(sorted, e.key<<32|uint64(r))
			}
		}
		slices.Sort(sorted)
		var history []ref
		for start, first := range sorted {
			if ref(first) == none {
				continue // it was part of an earlier history
			}
			history = history[:0]
			for i := start; i < len(sorted) && sorted[i]>>32 == first>>32; i++ {
				if r := ref(sorted[i]); r != none && a.entries.at(r).key == a.entries.at(ref(first)).key {
					history, sorted[i] = append(history, r), sorted[i]-uint64(r)
				}
			}
			if !yield(history) {
				return
			}
		}
	}
}

func (a *Audit) finding(cases []ref) (f Finding) {
	slices.Sort(cases)
	for _, r := range cases {
		f.add(a.entries.place(r))
	}
	return f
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
