package wal

import (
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
