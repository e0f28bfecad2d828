package pgsource

import (
	"bytes"
	"encoding/binary"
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

	// data has count rows. Each value follows its length, which is -1 for a null. A row is its table's
	// columns and, without a key, one more that tells where it lies.
	data    []byte
	count   int
	lastRow int // where it starts in data
}

// storedRow is a row of a chunk.
type storedRow struct {
	values Row
	data   []byte // that holds them
}

func (c *chunk) clear() { c.count, c.data = 0, c.data[:0] }

func (c *chunk) add(values [][]byte) {
	data := c.data
	for _, v := range values {
		length := int32(len(v))
		if v == nil {
			length = -1
		}
		data = append(binary.LittleEndian.AppendUint32(data, uint32(length)), v...)
	}
	c.lastRow, c.data, c.count = len(c.data), data, c.count+1
}

// decodeValues fills row from the start of data, and returns the rest.
func decodeValues(row Row, data []byte) []byte {
	for i := range row {
		length := int32(binary.LittleEndian.Uint32(data))
		if data = data[4:]; length < 0 {
			row[i] = Value{}
		} else {
			row[i], data = Value{Present, data[:length:length]}, data[length:]
		}
	}
	return data
}

// lastKey returns a copy of the last row's key.
func (c *chunk) lastKey() (key [][]byte) {
	row := make(Row, len(c.table.Columns))
	decodeValues(row, c.data[c.lastRow:])
	for _, column := range c.table.Key {
		key = append(key, bytes.Clone(row[column].Text))
	}
	return key
}

// rows yields each row, after its key as appendKey gives it or, without one, its place.
// Both are valid until the next.
func (c *chunk) rows() iter.Seq2[[]byte, storedRow] {
	return func(yield func([]byte, storedRow) bool) {
		row, place := make(Row, len(c.table.Columns)), make(Row, 1)
		var identity []byte
		for data := c.data; len(data) > 0; {
			rest := decodeValues(row, data)
			if len(c.table.Key) > 0 {
				identity = c.table.appendKey(identity[:0], row)
			} else {
				rest = decodeValues(place, rest)
				identity = place[0].Text
			}
			if !yield(identity, storedRow{row, data[:len(data)-len(rest)]}) {
				return
			}
			data = rest
		}
	}
}
