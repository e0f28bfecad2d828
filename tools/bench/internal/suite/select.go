package suite

import (
	"errors"
	"fmt"
	"path"
	"slices"
)

// Select keeps the rows, and within them the entries, whose names match one of
// the given patterns of [path.Match]. No patterns keep everything. A pattern that
// matches nothing is an error.
func Select(rows []Row, rowPatterns, entryPatterns []string) ([]Row, error) {
	rowNames, entryNames := newMatcher(rowPatterns), newMatcher(entryPatterns)
	var kept []Row
	for _, row := range rows {
		if !rowNames.match(row.Name) {
			continue
		}
		row.Entries = slices.DeleteFunc(slices.Clone(row.Entries), func(e Entry) bool { return !entryNames.match(e.Name) })
		if len(row.Entries) > 0 {
			kept = append(kept, row)
		}
	}
	return kept, errors.Join(rowNames.check("row"), entryNames.check("contestant in these rows"))
}

type matcher struct {
	patterns []string
	used     map[string]bool
}

func newMatcher(patterns []string) matcher { return matcher{patterns, map[string]bool{}} }

func (m matcher) match(name string) bool {
	matched := len(m.patterns) == 0
	for _, pattern := range m.patterns {
		if ok, _ := path.Match(pattern, name); ok { // a malformed pattern matches nothing
			matched, m.used[pattern] = true, true
		}
	}
	return matched
}

func (m matcher) check(what string) error {
	for _, pattern := range m.patterns {
		if !m.used[pattern] {
			return fmt.Errorf("no %s matches %q; -list shows the names", what, pattern)
		}
	}
	return nil
}
