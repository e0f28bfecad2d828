//go:build e2e && unix

package postgres

import (
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/pawl/pawl/internal/positions/registry"
)

// BenchmarkCommit compares a commit among 10 streams with one among 10,000.
// The two take turns, so that the machine's other load falls on both alike.
func BenchmarkCommit(b *testing.B) {
	for _, backend := range backends {
		b.Run(backend.name, func(b *testing.B) {
			leases := [2]*registry.Lease{leaseAmong(b, backend.newState(b), 10), leaseAmong(b, backend.newState(b), 10_000)}
			var took [2][]time.Duration
			for n := 0; b.Loop(); n++ {
				for _, size := range []int{n % 2, 1 - n%2} {
					start := time.Now()
					require.NoError(b, leases[size].Commit(b.Context(), strconv.Itoa(n)))
					took[size] = append(took[size], time.Since(start))
				}
			}
			few, many := medianMicroseconds(took[0]), medianMicroseconds(took[1])
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(few, "µs/commit@10")
			b.ReportMetric(many, "µs/commit@10000")
			b.ReportMetric(many/few, "ratio")
		})
	}
}

// leaseAmong fills a store with streams, and returns the lease on the last.
func leaseAmong(b *testing.B, state string, streams int) (lease *registry.Lease) {
	r := registry.New(open(b, state), patience)
	for i := range streams {
		stream := registry.Stream(orders)
		stream.ID += strconv.Itoa(i)
		var err error
		lease, err = r.Acquire(b.Context(), stream)
		require.NoError(b, err)
	}
	return lease
}

func medianMicroseconds(took []time.Duration) float64 {
	slices.Sort(took)
	return float64(took[len(took)/2]) / float64(time.Microsecond)
}
