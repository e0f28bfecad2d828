package pgformat

import (
	"fmt"
	"slices"
	"strings"
	"unicode/utf16"

	"github.com/pawl/pawl/pipeline/pgsource"
	"github.com/pawl/pawl/pipeline/pgsource/internal/sqlname"
)

// Topic returns a table's topic, PREFIX.SCHEMA.TABLE, with _ for each character that a
// topic's name cannot have.
func Topic(prefix string, table pgsource.TableName) string {
	var topic strings.Builder
	for _, c := range utf16.Encode([]rune(prefix + "." + table.Schema + "." + table.Name)) {
		if c != '.' && c != '-' && c-'0' > 9 && c|0x20-'a' >= 26 {
			c = '_'
		}
		topic.WriteByte(byte(c))
	}
	return topic.String()
}

// layout has all that can be worked out once for a table, so that a row is only appended.
type layout struct {
	table   *pgsource.Table
	topic   string
	columns []column
	checked []int // the columns that have a check

	// For Debezium: what comes before a key and a value, and the parts of "source" that
	// stand on either side of its times.
	keyHead, valueHead string
	database, names    string
}

type column struct {
	label  string // "name":
	append appender
	read   reader
	check  func(text []byte) string
	// The JSON for a value that is Unchanged or Unknown. A column with no unknown is left out.
	unchanged, unknown string
}

// layouts holds the latest layout of each table.
type layouts struct {
	build  func(*pgsource.Table) *layout
	last   *layout
	byName map[pgsource.TableName]*layout
}

// maxLayouts keeps tables that come and go from filling memory.
const maxLayouts = 1 << 14

func (ls *layouts) of(t *pgsource.Table) *layout {
	if ls.last != nil && ls.last.table == t {
		return ls.last
	}
	if ls.last = ls.byName[t.TableName]; ls.last == nil || ls.last.table != t {
		if ls.byName == nil || len(ls.byName) >= maxLayouts {
			ls.byName = map[pgsource.TableName]*layout{}
		}
		ls.last = ls.build(t)
		ls.byName[t.TableName] = ls.last
	}
	return ls.last
}

// screen rejects a change with a value that the format cannot hold, and returns its old row. In
// the old row of a table with a key such a value is only unknown, or the row could never be corrected.
func (l *layout) screen(c *pgsource.Change) (before pgsource.Row) {
	before = c.Before
	for _, i := range l.checked {
		var flaw string
		if before != nil {
			if flaw = l.columns[i].check(before[i].Text); flaw != "" && len(l.table.Key) > 0 && !slices.Contains(l.table.Key, i) {
				flaw, before = "", slices.Clone(before)
				before[i] = pgsource.Value{Kind: pgsource.Unknown}
			}
		}
		if c.After != nil && flaw == "" {
			flaw = l.columns[i].check(c.After[i].Text)
		}
		if flaw != "" {
			c.Reject(fmt.Errorf("column %s has %s, which this format cannot hold; correct the row, leave the column out, or use the plain format",
				sqlname.Display(l.table.Schema, l.table.Name, l.table.Columns[i].Name), flaw))
		}
	}
	return before
}

// appendRow appends an object, or null for no row.
func (l *layout) appendRow(to []byte, row pgsource.Row) []byte {
	if row == nil {
		return append(to, "null"...)
	}
	to = append(to, '{')
	for i := range row {
		to = l.columns[i].appendField(to, &row[i])
	}
	return closeObject(to)
}

// appendKey appends an object with the key's columns.
func (l *layout) appendKey(to []byte, row pgsource.Row) []byte {
	to = append(to, '{')
	for _, i := range l.table.Key {
		to = l.columns[i].appendField(to, &row[i])
	}
	return closeObject(to)
}

// appendField appends a field and a comma.
func (c *column) appendField(to []byte, v *pgsource.Value) []byte {
	switch {
	case v.Kind == pgsource.Present:
		to = c.append(append(to, c.label...), v.Text)
	case v.Kind == pgsource.Null:
		to = append(append(to, c.label...), "null"...)
	case v.Kind == pgsource.Unchanged:
		to = append(append(to, c.label...), c.unchanged...)
	case c.unknown != "":
		to = append(append(to, c.label...), c.unknown...)
	default:
		return to
	}
	return append(to, ',')
}

func closeObject(to []byte) []byte {
	if to[len(to)-1] == ',' {
		to = to[:len(to)-1]
	}
	return append(to, '}')
}
