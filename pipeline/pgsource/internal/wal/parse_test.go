package wal

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const (
	one, two = "\x00\x00\x00\x01", "\x00\x00\x00\x02"
	oldKey   = "K\x00\x02t" + one + "1n"
	update   = "U" + two + oldKey + "N\x00\x02t\x00\x00\x00\x00u"
)

var oldFields = []Field{{Text, []byte("1")}, {Kind: Null}}

var messages = map[string]Event{
	"B" + one + two + "\x00\x00\x00\x00" + two + one: {Kind: Begin, LSN: 1<<32 | 2, Time: epoch.Add(2 * time.Microsecond).Local(), XID: 1},
	"C\x00" + one + one + one + two + two + two:      {Kind: Commit, LSN: 1<<32 | 2},
	"O" + one + two + "east\x00":                     {Kind: Origin, LSN: 1<<32 | 2, Name: []byte("east")},
	"M\x01" + one + one + "pawl\x00" + two + "hi":    {Kind: Emit, Name: []byte("pawl"), Content: []byte("hi")},
	"T" + two + "\x00" + two + one:                   {Kind: Truncate, Tables: []uint32{2, 1}},
	"D" + two + oldKey:                               {Kind: Delete, Tables: []uint32{2}, HasOld: true, OldIsKey: true, Old: oldFields},
	"I" + two + "N\x00\x01n":                         {Kind: Insert, Tables: []uint32{2}, HasNew: true, New: []Field{{Kind: Null}}},
	update: {
		Kind: Update, Tables: []uint32{2}, HasOld: true, HasNew: true, OldIsKey: true, Old: oldFields, New: []Field{{Text, []byte{}}, {Kind: Unchanged}},
	},
	"R" + two + "s\x00t\x00d\x00\x01\x01id\x00" + one + "\xff\xff\xff\xff": {
		Kind: Describe, Relation: &Relation{OID: 2, Schema: "s", Name: "t", Identity: 'd', Columns: []Column{{IsKey: true, Name: "id", Type: 1, Modifier: -1}}},
	},
	"R" + two + "s\x00t\x00f\x00\x01\x01id\x00" + one + two: {
		Kind: Describe, Relation: &Relation{OID: 2, Schema: "s", Name: "t", Identity: 'f', Columns: []Column{{Name: "id", Type: 1, Modifier: 2}}},
	},
}

func TestEachMessageIsParsedWholeOrNotAtAll(t *testing.T) {
	for text, want := range messages {
		var e Event
		require.NoError(t, e.Parse([]byte(text)), "%q", text)
		assert.Equal(t, want, e)
		for size := range len(text) {
			assert.ErrorIs(t, e.Parse([]byte(text[:size])), ErrMalformed, "%q", text[:size])
		}
		assert.ErrorIs(t, e.Parse([]byte(text+"x")), ErrMalformed, "%q", text)
	}
}

func TestARowIsParsedInPlace(t *testing.T) {
	var e Event
	data := []byte(update)
	assert.Zero(t, testing.AllocsPerRun(10, func() { _ = e.Parse(data) }))
}

func TestAnLSNHasPostgreSQLsText(t *testing.T) {
	lsn, err := ParseLSN("1F/A0")
	require.NoError(t, err)
	assert.Equal(t, LSN(0x1f<<32|0xa0), lsn)
	assert.Equal(t, "1F/A0", lsn.String())
	for _, bad := range []string{"", "42", "1/", "100000000/0"} {
		_, err := ParseLSN(bad)
		assert.Error(t, err, bad)
	}
}

func FuzzMessages(f *testing.F) {
	for text := range messages {
		f.Add([]byte(text))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		var e Event
		if e.Parse(data) != nil || !e.HasOld && !e.HasNew {
			return
		}
		size := 5
		for tuple, present := range map[*[]Field]bool{&e.Old: e.HasOld, &e.New: e.HasNew} {
			if present {
				size += 3
			}
			for _, field := range *tuple {
				if size++; field.Kind == Text {
					size += 4 + len(field.Text)
				}
			}
		}
		assert.Len(t, data, size, "every byte is accounted for")
	})
}
