package keyset

import (
	"encoding/binary"
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestEachKeyMeetsItsRowAndItsLatestRecord(t *testing.T) {
	folder := t.TempDir()
	t.Setenv("TMPDIR", folder)
	const keys = 200_000 // enough for the file
	s := New()
	for pass, kind := range []Kind{Live, Row, Deleted, Live} {
		for i := range keys {
			e := Entry{Kind: kind, Sum: uint32(i), Partition: int32(i % 1000), Offset: int64(pass)<<40 + int64(i)}
			if pass == 0 && i%2 == 0 {
				e.Kind = Newer
			}
			require.NoError(t, s.Add(binary.AppendUvarint(nil, uint64(i)), e))
		}
	}
	require.NotNil(t, s.file)
	met, wrong := Offsets{}, 0
	require.NoError(t, s.Join(func(row, record Entry) {
		i := int64(row.Sum)
		want := Entry{Live, row.Sum, int32(i % 1000), 3<<40 + i}
		if i%2 == 0 {
			want.Kind, want.Offset = Newer, i
		}
		if row.Kind != Row || record != want || met.Has(1, i) {
			wrong++
		}
		met.Add(1, i)
	}))
	assert.Zero(t, wrong)
	assert.Len(t, met, keys/64)
	assert.False(t, met.Has(0, 1))
	s.Close()
	left, err := os.ReadDir(folder)
	require.NoError(t, err)
	assert.Empty(t, left)
}
