package filestore

import (
	"bytes"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/pawl/pawl/checkpoint"
	"github.com/pawl/pawl/internal/positions/registry"
)

// The files in testdata/v1 stand for those on users' disks. Never change them.
const fixture = "testdata/v1/stream-orders.ckpt"

func TestFormat1StaysReadable(t *testing.T) {
	dir := t.TempDir()
	require.NoError(t, os.CopyFS(dir, os.DirFS("testdata/v1")))
	s := open(t, dir)
	infos, err := checkpoint.NewRegistry(s).List(t.Context())
	require.NoError(t, err)
	require.Equal(t, []checkpoint.Info{{
		Stream: checkpoint.Stream(orders), Position: "orders,0:10,1:10", Epoch: 3,
		UpdatedAt: time.Date(2026, 1, 2, 3, 4, 5, 6, time.UTC),
	}}, infos)

	revived, err := registry.New(s, time.Minute).Acquire(t.Context(), registry.Stream{ID: "gone", Source: "s", Destination: "d"})
	require.NoError(t, err)
	require.EqualValues(t, 8, revived.Info().Epoch, "the tombstone holds epoch 7")
}

func TestFormat1IsWhatIsWritten(t *testing.T) {
	data := fileBytes(t, fixture)
	value, version, err := decode("orders", data)
	require.NoError(t, err)
	require.Equal(t, string(data), string(encode("orders", version, value)))
}

func TestEveryFlippedBitAndTruncationIsNoticed(t *testing.T) {
	good := fileBytes(t, fixture)
	for i := range good {
		_, _, err := decode("orders", good[:i])
		require.Error(t, err, "cut to %d bytes", i)
		for bit := range 8 {
			bad := bytes.Clone(good)
			bad[i] ^= 1 << bit
			_, _, err := decode("orders", bad)
			require.Error(t, err, "bit %d of byte %d", bit, i)
		}
	}
}

func FuzzDecode(f *testing.F) {
	f.Add(fileBytes(f, fixture))
	f.Add(encode("orders", "v", nil))
	f.Add([]byte("pawl-checkpoint 2\n"))
	f.Fuzz(func(t *testing.T, data []byte) {
		if value, version, err := decode("orders", data); err == nil {
			require.NotEmpty(t, version, `"" would mean absent`)
			require.Equal(t, data, encode("orders", version, value), "only what a save writes is accepted")
		}
		data = data[:min(len(data), registry.MaxValueBytes)]
		value, _, err := decode("orders", encode("orders", "v", data))
		require.NoError(t, err)
		require.True(t, bytes.Equal(data, value), "any value survives")
	})
}
