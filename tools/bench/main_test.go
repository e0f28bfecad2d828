package main

import (
	"bytes"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/pawl/pawl/tools/bench/internal/report"
	"github.com/pawl/pawl/tools/bench/internal/suite"
)

func TestMain(m *testing.M) {
	suite.ServeChild()
	// Or every child of a -race build would sleep for a second before it exits.
	_ = os.Setenv("GORACE", os.Getenv("GORACE")+" atexit_sleep_ms=0")
	goleak.VerifyTestMain(m)
}

// Every run also checks its own acknowledgements, and the broker's count.
func TestEveryContestantRuns(t *testing.T) {
	dir := t.TempDir()
	saved := filepath.Join(dir, "results.json")
	args := []string{"-rows", "every-1000", "-rounds", "1", "-length", "1ms", "-save", saved}
	require.NoError(t, run(t.Context(), args, io.Discard, io.Discard))

	var r report.Report
	require.NoError(t, load(saved, &r))
	require.Len(t, r.Rows, 1)
	require.Len(t, r.Rows[0].Entries, 6)
	for _, e := range r.Rows[0].Entries {
		require.Len(t, e.Results, 1, e.Name)
		result := e.Results[0]
		assert.Greater(t, result.Sent, result.Records, "%s: the warm-up is sent and not measured", e.Name)
		assert.Positive(t, result.PeakRSS, e.Name)
		require.NotEmpty(t, result.Barriers, e.Name)
		assert.Len(t, result.Barriers, int(result.Records/1000), e.Name)
		assert.GreaterOrEqual(t, result.Elapsed, r.Rows[0].Delay, "%s waited for a reply", e.Name)
	}

	// The project's own page must have every marker.
	page, err := os.ReadFile("../../docs/performance.md")
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(filepath.Join(dir, "performance.md"), page, 0o600))
	write := func() []byte {
		require.NoError(t, run(t.Context(), []string{"-load", saved, "-docs", dir}, io.Discard, io.Discard))
		written, err := os.ReadFile(filepath.Join(dir, "performance.md"))
		require.NoError(t, err)
		return written
	}
	written := write()
	assert.Contains(t, string(written), "-length 1ms")
	assert.Equal(t, string(written), string(write()), "a second write replaces the first")
	intro, _, _ := bytes.Cut(page, []byte("<!--"))
	assert.True(t, bytes.HasPrefix(written, intro))
	assert.Regexp(t, `a barrier per 1,000 records +(\| [*\d.]+ +){5}\|`, string(written))
	assert.NotContains(t, string(written), "missed")
}

func TestOutageFillsTheBuffer(t *testing.T) {
	saved := filepath.Join(t.TempDir(), "results.json")
	args := []string{"-rows", "outage-900k-down", "-only", "pawl-franz", "-rounds", "1", "-length", "1ms", "-save", saved}
	require.NoError(t, run(t.Context(), args, io.Discard, io.Discard))
	var r report.Report
	require.NoError(t, load(saved, &r))
	heap := r.Rows[0].Entries[0].Results[0].Heap
	assert.Greater(t, heap.Live, int64(28<<20), "the broker was really away")
}

func TestBadArguments(t *testing.T) {
	for args, want := range map[string]string{
		"-rows 100b,nope":          `no row matches "nope"`,
		"-rows kafka-* -no-kafka":  `no row matches "kafka-*"`,
		"-rows 100b -only bare":    `no contestant in these rows matches "bare"`,
		"-rounds 0":                "must be positive",
		"100b":                     "choose rows with -rows",
		"-rows 100b -cpuprofile x": "one row and one contestant",
		"-rows relay-franz -only c* -heapprofile x": "-only pipeline",
		"-docs internal": "performance.md",
	} {
		assert.ErrorContains(t, run(t.Context(), strings.Fields(args), io.Discard, io.Discard), want, args)
	}
}
