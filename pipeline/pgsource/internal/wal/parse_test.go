package wal

import (
	"cmp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestAnUpdateIsParsedInPlace(t *testing.T) {
	const old = "U\x00\x00\x01\x00" + "K\x00\x02t\x00\x00\x00\x011n"
	update := []byte(old + "N\x00\x02t\x00\x00\x00\x00u")
	var r Row
	require.NoError(t, r.Parse(update))
	assert.Equal(t, Row{
		Relation: 256, HasOld: true, HasNew: true, OldIsKey: true,
		Old: []Field{{Text, []byte("1")}, {Kind: Null}}, New: []Field{{Text, []byte{}}, {Kind: Unchanged}},
	}, r)
	assert.Zero(t, testing.AllocsPerRun(10, func() { _ = r.Parse(update) }))

	for size := range len(update) {
		if size != len(old) { // which is how a delete ends
			assert.ErrorIs(t, r.Parse(update[:size]), ErrMalformed, size)
		}
	}
}

func FuzzMessages(f *testing.F) {
	f.Add([]byte("U\x00\x00\x01\x00K\x00\x02t\x00\x00\x00\x011nN\x00\x02t\x00\x00\x00\x00u"))
	f.Add([]byte("B" + strings.Repeat("\x01", 20)))
	f.Add([]byte("C" + strings.Repeat("\x01", 25)))
	f.Fuzz(func(t *testing.T, data []byte) {
		_, beginErr := ParseBegin(data)
		_, commitErr := ParseCommit(data)
		assert.Error(t, cmp.Or(beginErr, commitErr), "no message is both")
		var r Row
		if r.Parse(data) != nil {
			return
		}
		size := 5
		for tuple, present := range map[*[]Field]bool{&r.Old: r.HasOld, &r.New: r.HasNew} {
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
