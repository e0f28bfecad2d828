package audit_test

import (
	"runtime"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/pawl/pawl/audit"
)

// BenchmarkTenMillion audits the costliest shape, in which every key is
// distinct. Its MiB is all the memory that the Go runtime ever took from the
// system, so run it alone:
//
//	go test ./audit -run '^$' -bench TenMillion -benchtime 1x
func BenchmarkTenMillion(b *testing.B) {
	const records, partitions = 10_000_000, 64
	var buf []byte
	record := func(i int64) audit.Record {
		buf = strconv.AppendInt(buf[:0], i, 10)
		return audit.Record{ID: buf, Key: buf, Partition: int32(i % partitions), Position: i}
	}
	for b.Loop() {
		a := audit.New()
		for i := range int64(records) {
			if err := a.Sent(record(i)); err != nil {
				b.Fatal(err)
			}
		}
		for p := range int32(partitions) {
			a.Checkpoint(p, records)
		}
		for i := range int64(records) {
			if err := a.Found(record(max(i, 1))); err != nil {
				b.Fatal(err)
			}
		}
		require.Equal(b, "sent 10000000, found 10000000, lost 1 [0:0], duplicates 1 [1:1]", a.Report().String())
	}
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	b.ReportMetric(float64(stats.Sys)/(1<<20), "MiB")
}
