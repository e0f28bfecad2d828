package tail

import (
	"math/rand/v2"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pawl/pawl/pipeline/filesource/internal/lines"
)

const version2 = "v2:2:3:40:000000ff:0123456789ab:7:1.2.3.4.1.6.1.8.9:0.a.b.c.d.e:-1.f.g.h.i.z"

func TestPositionFormatsAreKept(t *testing.T) {
	inFolder(t, func(f *folder) {
		f.Add(live, "123456789\n")
		assert.Regexp(f, "^v2:0:1:9:e3069283:[0-9a-f]{12}$", f.readAll(Position{}).ids[0], "e3069283 is the check value of CRC-32C")
	})
	place := lines.Place{Line: 3, Offset: 40, Sum: 255}
	pos, err := ParsePosition("v1:2:3:40:000000ff:77:1000:ab")
	require.NoError(t, err)
	assert.Equal(t, Position{ID: ID{Rotations: 2, Place: place}, Unread: unknown, notes: &notes{liveModTime: 1000}}, pos)

	pos, err = ParsePosition(version2)
	require.NoError(t, err)
	assert.Equal(t, Position{ID: ID{Rotations: 2, Place: place, Origin: 0x0123456789ab}, Unread: 7, notes: &notes{
		originFrom: 1, startAt: 2, folders: 3, file: 4, rotated: 1, liveModTime: 6, firstLine: 1, firstBytes: 8, firstSum: 9,
		finished: []finished{{0, 10, 11, stamp{12, 13, 14}}, {notSent, 15, 16, stamp{17, 18, 35}}},
		text:     pos.notes.text,
	}}, pos)

	for _, bad := range []string{"42", "v2:-1:-1:-1:e3069283:0123456789ab", "v2:0:1:9:e3069283", "v3:0:1:9:e3069283:0123456789ab", "v1:0:1:-9:e3069283", "v1:0:1:9:xyz",
		"v1:0:0:9:e3069283", "v1:0:1:9:e3069283:1:2", "v2:0:1:9:e3069283:000000000000", version2 + ".1", version2 + ":", version2[:len(version2)-2]} {
		_, err := ParsePosition(bad)
		assert.ErrorIs(t, err, ErrBadPosition, bad)
	}
}

func TestFormatterAgreesWithString(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	var f IDFormatter
	var id ID
	for range 20_000 {
		id.Line, id.Offset, id.Sum = id.Line+random.Int64N(3), id.Offset+random.Int64N(1<<random.IntN(24)), random.Uint32()
		switch random.IntN(300) {
		case 0:
			id.Rotations = random.Int64N(20)
		case 1:
			id.Origin = random.Uint64N(3)
		case 2:
			id.Line = random.Int64N(id.Line + 1)
		case 3:
			id.Offset = 0
		}
		require.Equal(t, id.String(), string(f.Format(&id)))
	}
}

func FuzzParsePosition(f *testing.F) {
	f.Add(version2)
	f.Add("v2:0:1:9:e3069283:0123456789ab")
	f.Add("v1:2:3:40:000000ff:77:1000:ab")
	f.Fuzz(func(t *testing.T, text string) {
		pos, err := ParsePosition(text)
		if err != nil || text == "" {
			return
		}
		require.True(t, strings.HasPrefix(text, pos.String()), "only the hints of version 1 are dropped")
		id, err := ParsePosition(pos.ID.String())
		require.NoError(t, err)
		require.Equal(t, pos.ID, id.ID)
	})
}

func TestLiveName(t *testing.T) {
	logs := []string{"app.log", "messages", "0.log"}
	for candidate, want := range map[string]string{
		"app.log": "app.log", "app.log.1": "app.log", "app.log.2.gz": "app.log", "app.log-20260131.zst": "app.log", "app.log.gz": "app.log",
		"app-2026-01-31.log": "app.log", "app.log.old": "app.log", "messages.1": "messages", "0.log.20260131-101500": "0.log",
		"app-2.log": "app.log?", "app.2.log.gz": "app.log",
		"app-error.log": "app-error.log", "app-error.log.1": "app-error.log", "app-2.log.1": "app-2.log",
		"web-2026-01-31.log.gz": "web-2026-01-31.log", "part-0001": "part-0001", "host-10.0.0.1": "host-10.0.0.1",
	} {
		got, certain := LiveName(candidate, func(name string) bool { return slices.Contains(logs, name) })
		if !certain {
			got += "?"
		}
		assert.Equal(t, want, got, candidate)
	}
}

// FuzzNames checks that a file is only ever left to a log that will look at it.
func FuzzNames(f *testing.F) {
	f.Add("app.log", "app.log.2.gz")
	f.Add("app.log", "app-2026-01-31T10-00-00.000.log")
	f.Add(".env", ".env.1")
	f.Fuzz(func(t *testing.T, existing, candidate string) {
		if candidate != filepath.Base(candidate) {
			return
		}
		got, _ := LiveName(candidate, func(name string) bool { return name == existing })
		n, isRotated := parseName(got, candidate)
		require.NotEmpty(t, got)
		require.True(t, isRotated || got == candidate, "%q is left to %q", candidate, got)
		require.True(t, !n.counted || len(n.numbers) == 1)
	})
}
