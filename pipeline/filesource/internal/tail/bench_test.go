package tail

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pawl/pawl/pipeline/filesource/internal/lines"
)

const sampleLine = `{"order_id":"ord-1001","customer_id":"cus-021","sku":"MUG-STONE-350","quantity":2,"ship_to":"Lisbon"}` + "\n"

// lineLoop returns a function that reads a line and formats its position, for ever.
func lineLoop(tb testing.TB) func() {
	tb.Helper()
	const count = 100_000
	path := filepath.Join(tb.TempDir(), "orders.jsonl")
	require.NoError(tb, os.WriteFile(path, []byte(strings.Repeat(sampleLine, count)), 0o600))
	ctx := tb.Context()
	reader, err := Open(ctx, Config{Path: path, Lines: lines.Config{MaxBytes: 1024}}, Position{})
	require.NoError(tb, err)
	tb.Cleanup(reader.Close)
	var ids IDFormatter
	return func() {
		line, err := reader.Next(ctx)
		if err != nil {
			tb.Fatal(err)
		}
		if ids.Format(&line.ID); line.ID.Line == count {
			reader.current.rewind(ctx)
			reader.current.sentTo = 0
		}
	}
}

func TestALineAllocatesNothing(t *testing.T) {
	assert.Zero(t, testing.AllocsPerRun(10_000, lineLoop(t)))
}

func BenchmarkLine(b *testing.B) {
	next := lineLoop(b)
	b.SetBytes(int64(len(sampleLine)))
	b.ReportAllocs()
	for b.Loop() {
		next()
	}
}
