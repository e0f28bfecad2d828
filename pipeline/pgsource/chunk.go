package pgsource

import (
	"iter"

	"github.com/pawl/pawl/pipeline/pgsource/internal/merge"
)

// chunk is a run of a table's rows, as one query saw them.
type chunk struct {
	table *Table
	saw   merge.Visibility
	lsn   uint64 // that its rows carry
	end   cursor
	last  bool

	// A row is its table's columns and, without a key, one more that tells where it lies.
	count   int
	text    []byte
	lengths []int32 // -1 for a null
}

func (c *chunk) size() int { return len(c.text) + 4*len(c.lengths) }

func (c *chunk) clear() { c.count, c.text, c.lengths = 0, c.text[:0], c.lengths[:0] }

func (c *chunk) add(values [][]byte) {
	for _, v := range values {
		length := int32(len(v))
		if v == nil {
			length = -1
		}
		c.text, c.lengths = append(c.text, v...), append(c.lengths, length)
	}
	c.count++
}

// lastKey returns a copy of the last row's key.
func (c *chunk) lastKey() (key [][]byte) {
	lengths := c.lengths[len(c.lengths)-len(c.table.Columns):]
	for _, column := range c.table.Key {
		start := len(c.text)
		for _, length := range lengths[column:] {
			start -= int(max(0, length))
		}
		key = append(key, append([]byte{}, c.text[start:start+int(lengths[column])]...))
	}
	return key
}

// rows yields each row, after its key as appendKey gives it or, without one, its place.
// Both are valid until the next.
func (c *chunk) rows() iter.Seq2[[]byte, Row] {
	return func(yield func([]byte, Row) bool) {
		if c.count == 0 {
			return
		}
		text, lengths, columns := c.text, c.lengths, len(c.table.Columns)
		row := make(Row, len(lengths)/c.count)
		var identity []byte
		for ; len(lengths) > 0; lengths = lengths[len(row):] {
			for i, length := range lengths[:len(row)] {
				if row[i] = (Value{}); length >= 0 {
					row[i], text = Value{Present, text[:length:length]}, text[length:]
				}
			}
			if len(row) > columns {
				identity = row[columns].Text
			} else {
				identity = c.table.appendKey(identity[:0], row)
			}
			if !yield(identity, row[:columns]) {
				return
			}
		}
	}
}
