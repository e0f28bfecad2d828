package tail

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pawl/pawl/internal/tail/lines"
)

const sampleLine = `{"order_id":"ord-1001","customer_id":"cus-021","sku":"MUG-STONE-350","quantity":2,"ship_to":"Lisbon"}` + "\n"

// idSink formats the position of each line.
type idSink struct {
	noSink
	ids IDFormatter
}

func (s *idSink) Line(line *Line) error {
	s.ids.Format(&line.ID)
	return nil
}

const sampleLines = 100_000

// fileLoop returns a function that reads a file of sampleLines.
func fileLoop(tb testing.TB) func() {
	tb.Helper()
	path := filepath.Join(tb.TempDir(), "orders.jsonl")
	require.NoError(tb, os.WriteFile(path, []byte(strings.Repeat(sampleLine, sampleLines)), 0o600))
	return func() {
		log := New(Config{Path: path, Lines: lines.Config{MaxBytes: 1024}, Names: &Names{}})
		require.NoError(tb, log.Run(tb.Context(), "", &idSink{}))
	}
}

func TestALineAllocatesNothing(t *testing.T) {
	assert.Less(t, testing.AllocsPerRun(1, fileLoop(t)), sampleLines/100.0)
}

func BenchmarkFile(b *testing.B) {
	read := fileLoop(b)
	b.SetBytes(int64(sampleLines * len(sampleLine)))
	for b.Loop() {
		read()
	}
}
