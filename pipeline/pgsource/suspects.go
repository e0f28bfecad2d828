package pgsource

import (
	"slices"

	"github.com/pawl/pawl/pipeline/pgsource/internal/wal"
)

// suspects returns the indexes of the columns of m that may be excluded ones under another name.
//
// The log has no column numbers, and names may have changed hands since it was written. But it
// lists columns in the order of their numbers, and a number is never used twice. So a column is
// suspect if it stands where an excluded one could, unless the catalog has its name, for a column
// that could stand there too. The record's key is never suspect, since it cannot be excluded.
//
// Names count for nothing without trustNames: once an excluded column has been dropped, another may
// have the name under which it was logged.
func suspects(m *wal.Relation, current []attribute, excluded []int16, trustNames bool) (indexes []int) {
	if len(excluded) == 0 {
		return nil
	}
	// A placement supposes that the column with a number is at an index of m.
	type placement struct {
		index  int
		number int16
	}
	start := placement{index: -1}
	var named []placement
	var published []int16 // the log has each of these if it has a later column, unless it was published only since
	for _, a := range current {
		if i := m.Index(a.Name); i >= 0 {
			named = append(named, placement{i, a.Number})
		}
		if !a.Generated && a.Logged {
			published = append(published, a.Number)
		}
	}
	// Two placements conflict if m has too few or too many columns between them.
	conflict := func(p, q placement) bool {
		if p.index > q.index {
			p, q = q, p
		}
		from, _ := slices.BinarySearch(published, p.number+1)
		to, _ := slices.BinarySearch(published, q.number)
		between := q.index - p.index - 1
		return p != q && (between < to-from || between >= int(q.number-p.number))
	}
	// A name that has gone to a newer column says nothing against its neighbours.
	named = slices.DeleteFunc(named, func(p placement) bool { return conflict(start, p) && !slices.Contains(excluded, p.number) })
	for i, c := range m.Columns {
		nameIsGone := !slices.ContainsFunc(current, func(a attribute) bool { return a.Name == c.Name })
		couldBe := func(number int16) bool {
			// If m lacks the excluded name, the columns before that one are not relied on to be in m.
			unnamed := !slices.ContainsFunc(named, func(p placement) bool { return p.number == number })
			return !conflict(start, placement{i, number}) || nameIsGone && unnamed && i < int(number)
		}
		identified := trustNames && slices.ContainsFunc(named, func(p placement) bool {
			return p.index == i && !conflict(start, p) && !slices.ContainsFunc(named, func(q placement) bool { return conflict(p, q) })
		})
		if !c.IsKey && !identified && slices.ContainsFunc(excluded, couldBe) {
			indexes = append(indexes, i)
		}
	}
	return indexes
}
