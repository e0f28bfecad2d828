package registry

import (
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/pawl/pawl/internal/positions/fence"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// The files in testdata/v1 stand for entries in users' stores. Never change them.
func fixture(t testing.TB, id string) []byte {
	t.Helper()
	value, err := os.ReadFile("testdata/v1/" + id + ".json")
	require.NoError(t, err)
	return value
}

func TestFormat1IsReadAndWritten(t *testing.T) {
	at := time.Date(2026, 1, 2, 3, 4, 5, 6, time.UTC)
	for _, want := range []entry{
		{Stream{"orders", "file", "/data/orders.jsonl", "cluster/orders"}, "orders,0:10,1:10", at, 3, "T5GQ2WLXK7NZ3BHMVDJ4RYCE6A", eventOpened, holder{}, fence.Log{}},
		{Stream{"binary", "log", "caf\xe9", "<é>"}, "\x00\xff\n", at, 1, "R7DKZ3VBN5WQ2YHXJ6LMCTGP4U", eventAdded, holder{}, fence.Log{}},
		{Stream{ID: "gone"}, "", at, 7, "M2XHC6PUQ4ZJ7KDWB3SNFVAY5E", eventRemoved, holder{}, fence.Log{}},
	} {
		value := fixture(t, want.stream.ID)
		got, err := decodeEntry(want.stream.ID, value)
		require.NoError(t, err)
		require.Equal(t, want, got)
		written, err := want.encode()
		require.NoError(t, err)
		require.Equal(t, string(value), string(written))
	}
}

func TestDoubtfulEntriesAreRefused(t *testing.T) {
	good := string(fixture(t, "orders"))
	const position = `"orders,0:10,1:10"`
	for _, tc := range []struct{ old, new, want string }{
		{good, "", "damaged"},
		{good, "null", "damaged"},
		{good, "{}", "damaged"},
		{"}", "}{}", "damaged"},
		{`"position"`, `"place"`, "damaged"},
		{position, "null", "damaged"},
		{position, "{}", "damaged"},
		{position, "10", "damaged"},
		{position, "\"\xff\"", "damaged"},
		{`"epoch":3`, `"epoch":0`, "damaged"},
		{`"opened"`, `"paused"`, "damaged"},
		{`"id":"orders"`, `"id":"other"`, `belongs to stream "other"`},
		{`"format":1`, `"format":2`, "upgrade pawl"},
		{good, `{"position":[1,2],"format":2}`, "upgrade pawl"},
	} {
		_, err := decodeEntry("orders", []byte(strings.Replace(good, tc.old, tc.new, 1)))
		require.ErrorContains(t, err, tc.want, "with %s", tc.new)
	}
}

func TestNoPositionOutgrowsAValue(t *testing.T) {
	for _, unit := range []string{"\x01", "\xff", "<", `\`, "\u2028"} {
		e := entry{position: strings.Repeat(unit, MaxPositionBytes/len(unit))}
		value, err := e.encode()
		require.NoError(t, err)
		require.Less(t, len(value)+2*3*MaxIdentityBytes, MaxValueBytes, "%q", unit)
	}
}

func TestEveryEventAndEveryCharacterIsReadBack(t *testing.T) {
	for c := range 256 {
		want := entry{stream: Stream{ID: "orders"}, position: string([]byte{byte(c)}), epoch: 1, token: "token"}
		want.event = []event{eventAdded, eventOpened, eventReset, eventImported, eventRemoved}[c%5]
		value, err := want.encode()
		require.NoError(t, err)
		got, err := decodeEntry("orders", value)
		require.NoError(t, err)
		require.Equal(t, want, got)
	}
}

func FuzzEntry(f *testing.F) {
	for _, id := range []string{"orders", "binary", "gone"} {
		f.Add(fixture(f, id))
	}
	f.Add([]byte("\x00\xff\ufffd\u2028\\ud800"))
	f.Fuzz(func(t *testing.T, data []byte) {
		if e, err := decodeEntry("orders", data); err == nil {
			require.NotZero(t, e.epoch, "epoch 0 would mean absent")
		}
		text := string(data)
		want := entry{Stream{"orders", text, text, text}, text, time.Now().UTC(), 1, "token", eventAdded, holder{}, fence.Log{}}
		value, err := want.encode()
		require.NoError(t, err)
		got, err := decodeEntry("orders", value)
		require.NoError(t, err)
		require.Equal(t, want, got, "any bytes survive")
	})
}
