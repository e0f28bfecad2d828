package tail

import (
	"math/rand/v2"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// Fixtures of stored formats. They must never be made anew.
const (
	storedVersion2 = "v2:2:3:40:000000ff:0123456789ab:7:1.2.3.4.1.6.1.8.9:0.a.b.c.d.e:-1.f.g.h.i.z"
	storedVersion3 = `{"version":3,"origin":"0123456789ab","origin_from":1,"files_begun":3,"folders_crc":3,"reading":[` +
		`{"number":2,"line":3,"offset":40,"known":{"bytes":40,"crc":"000000ff"},"starts":[{"bytes":8,"crc":"00000009"}],"unread":7,` +
		`"was_live":true,"size":0,"modified":"1970-01-01T00:00:00Z","inode":0,"id":4}],"finished":[` +
		`{"number":0,"from":2,"known":{"bytes":10,"crc":"0000000b"},"size":12,"modified":"1970-01-01T00:00:00.000000013Z","inode":14},` +
		`{"number":-1,"from":17,"known":{"bytes":15,"crc":"00000010"},"left_out":true,"size":17,"modified":"1970-01-01T00:00:00.000000018Z","inode":35}]}`
)

func TestPositionFormatsAreKept(t *testing.T) {
	inFolder(t, func(f *folder) {
		f.Add(live, "123456789\n")
		assert.Regexp(f, "^v2:0:1:9:e3069283:[0-9a-f]{12}$", f.readAll("").ids[0], "e3069283 is the check value of CRC-32C")
	})
	first, err := parsePosition("v1:2:3:40:000000ff:77:1000:ab")
	require.NoError(t, err)
	assert.Equal(t, &table{OriginFrom: 3, Numbered: 3, since: 1000, rows: []*row{
		{Number: 2, Line: 3, Offset: 40, Known: digest{40, 255}, Unread: -1, Live: true, WasLive: true},
	}}, first)

	for _, text := range []string{storedVersion2, storedVersion3} {
		table, err := parsePosition(text)
		require.NoError(t, err)
		assert.JSONEq(t, storedVersion3, table.encode())
		short, err := ShortPosition(text)
		require.NoError(t, err)
		assert.Equal(t, "v2:2:3:40:000000ff:0123456789ab", short)
	}

	for _, bad := range []string{"42", "v2:-1:-1:-1:e3069283:0123456789ab", "v2:0:1:9:e3069283", "v3:0:1:9:e3069283:0123456789ab", "v1:0:1:-9:e3069283", "v1:0:1:9:xyz",
		"v1:0:0:9:e3069283", "v1:0:1:9:e3069283:1:2", "v2:0:1:9:e3069283:000000000000", storedVersion2 + ".1", storedVersion2 + ":", storedVersion2[:len(storedVersion2)-2],
		"{}", strings.Replace(storedVersion3, `"version":3`, `"version":4`, 1), strings.Replace(storedVersion3, `"offset":40`, `"offset":41`, 1)} {
		_, err := parsePosition(bad)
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
	f.Add(storedVersion2)
	f.Add(storedVersion3)
	f.Add("v2:0:1:9:e3069283:0123456789ab")
	f.Add("v1:2:3:40:000000ff:77:1000:ab")
	f.Fuzz(func(t *testing.T, text string) {
		if short, err := ShortPosition(text); err == nil {
			again, err := ShortPosition(short)
			require.NoError(t, err)
			require.Equal(t, short, again)
		}
	})
}

func TestLiveName(t *testing.T) {
	logs := []string{"app.log", "messages", "0.log"}
	for candidate, want := range map[string]string{
		"app.log": "app.log", "app.log.1": "app.log", "app.log.2.gz": "app.log", "app.log-20260131.zst": "app.log", "app.log.gz": "app.log",
		"app-2026-01-31.log": "app.log", "app.log.old": "app.log", "messages.1": "messages", "0.log.20260131-101500": "0.log",
		"app-2.log": "app.log?", "app.2.log.gz": "app.log",
		"app-1234567.log": "app.log?", "app-10.0.0.7.log": "app.log?", "app1.log": "app.log?", "app.log.31337": "app.log?", "messages-2": "messages?",
		"app-01-31-2026-1.log.gz": "app.log", "app.log-1769853600": "app.log", "0.log.20260131-101500.tmp": "0.log",
		"app.2026-01-31.0.log8412903377.tmp": "app.log", "app.log.1-2026013110.backup": "app.log",
		"app-2026-01-31.log.2.gz": "app.log", "web-2026-01-31.log.2": "web-2026-01-31.log", "app-1234567890.log": "app.log?",
		"app-error.log": "app-error.log", "app-error.log.1": "app-error.log", "app-2.log.1": "app-2.log",
		"web.log.31337": "web.log.31337", "web-2026-01-31.log.gz": "web-2026-01-31.log", "part-0001": "part-0001", "host-10.0.0.1": "host-10.0.0.1",
	} {
		got, others := LiveName(candidate, func(name string) bool { return slices.Contains(logs, name) })
		if len(others) > 0 {
			got = others[0] + "?"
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

func TestPositionWithANegativeNumberOrAnEmptyRowIsRefused(t *testing.T) {
	for _, change := range [][2]string{{`"reading":[`, `"reading":[null,`}, {`"number":2`, `"number":-2`}, {`"line":3`, `"line":-3`}, {`"offset":40`, `"offset":-1`}} {
		_, err := ShortPosition(strings.Replace(storedVersion3, change[0], change[1], 1))
		assert.ErrorIs(t, err, ErrBadPosition, change[1])
	}
	short, err := ShortPosition("")
	require.NoError(t, err)
	assert.Empty(t, short)
}

func TestWhatOldPositionsKnowOfAFileBeforeItsFirstLine(t *testing.T) {
	const start, first = "v2:2:0:0:00000000:0123456789ab", "8.9"
	ahead := digest{8, 9}
	for text, want := range map[string][]*row{
		start:                               nil,
		"v1:2:0:0:00000000":                 nil,
		start + ":0:0.0.3.0.0.6.0.0.0":      nil,
		"v1:2:0:0:00000000:77:1000:ab":      {{Unread: -1}},
		start + ":0:0.0.3.4.0.0.0." + first: {{ID: 4}},
		start + ":7:0.0.3.4.0.0.0.0.0":      {{ID: 4, Unread: 7}},
		start + ":7:0.0.3.4.0.0.0." + first: {{ID: 4, Unread: 7, Known: ahead, Starts: []digest{ahead}}},
	} {
		for _, r := range want {
			r.Number, r.Live, r.WasLive = unnumbered, true, true
		}
		got, err := parsePosition(text)
		require.NoError(t, err)
		assert.Equal(t, want, got.rows, text)
		assert.EqualValues(t, 2, got.Numbered, text)
	}
	got, err := parsePosition(strings.Replace(storedVersion2, "ab:7:", "ab:0:", 1))
	require.NoError(t, err)
	assert.Equal(t, []digest{ahead}, got.latest().Starts, "with nothing unread")
}

func TestOnlyAFileThatWasSentToItsEndIsStoredAsAtItsEnd(t *testing.T) {
	stored, err := parsePosition((&table{Origin: 1, rows: []*row{sent(log2), sent(log1, unread(1)), unsent(log0, unread(0))}}).encode())
	require.NoError(t, err)
	assert.Equal(t, []bool{true, false, false}, []bool{stored.rows[0].atEnd, stored.rows[1].atEnd, stored.rows[2].atEnd})
}

func TestPositionHasOnlySoManyFilesThatWait(t *testing.T) {
	stored, err := parsePosition((&table{Origin: 1, rows: slices.Repeat([]*row{unsent(log1)}, 2*maxWaitingRows)}).encode())
	require.NoError(t, err)
	assert.Len(t, stored.rows, maxWaitingRows)
}

func TestOldestFinishedFilesAreForgottenAndNoOthers(t *testing.T) {
	full := &table{rows: []*row{sent(log1), unsent(log0)}}
	for i := range maxFinishedRows {
		full.rows = append(full.rows, &row{finished: true, stamp: stamp{Modified: instant(1 + i)}})
	}
	full.forgetOldest()
	assert.Zero(t, full.Forgotten)

	full.rows = append(full.rows, &row{finished: true, stamp: stamp{Modified: maxFinishedRows + 1}})
	full.forgetOldest()
	assert.InDelta(t, maxFinishedRows/10, int(full.Forgotten), 2)
	assert.Equal(t, []instant{0, 0, full.Forgotten + 1}, []instant{full.rows[0].Modified, full.rows[1].Modified, full.rows[2].Modified})
}
