package sender

import (
	"log/slog"
	"runtime"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kfake"

	"github.com/pawl/pawl/producer"
)

func liveHeap() float64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.GC() // a sync.Pool keeps its contents through one
	runtime.ReadMemStats(&stats)
	return float64(stats.HeapAlloc) / (1 << 20)
}

// BenchmarkIdleHeap reports the heap that closing an idle sender frees, after it has written to 1,000 partitions.
func BenchmarkIdleHeap(b *testing.B) {
	const partitions = 1000
	c, err := kfake.NewCluster(kfake.NumBrokers(1), kfake.SeedTopics(partitions, topic))
	require.NoError(b, err)
	defer c.Close()
	for _, e := range []kafkaEngine{saramaEngine, franzEngine} {
		for _, timeout := range []time.Duration{2 * time.Minute, time.Hour} {
			b.Run(e.name+"/"+timeout.String(), func(b *testing.B) {
				for range b.N {
					s, err := e.dial(b.Context(), c.ListenAddrs(), client{manual: true},
						producer.WithDeliveryTimeout(timeout), producer.WithLogger(slog.New(slog.DiscardHandler)))
					require.NoError(b, err)
					for p := range int32(partitions) {
						require.NoError(b, s.Send(b.Context(), at(p, 0)))
					}
					require.NoError(b, s.SnapshotState(b.Context()))
					open := liveHeap()
					require.NoError(b, s.Close(b.Context()))
					time.Sleep(10 * tick) // for the goroutines of the partitions to end
					b.ReportMetric(open-liveHeap(), "MiB")
				}
			})
		}
	}
}
