//go:build e2e && linux

package scale

import (
	"context"
	"fmt"
	"log/slog"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/pawl/pawl/mocks"
	"github.com/pawl/pawl/pipeline"
	"github.com/pawl/pawl/producer"
)

// BenchmarkWorkers runs tasks that each wait for a while and give one record. With no workers, the source
// sends those records itself.
func BenchmarkWorkers(b *testing.B) {
	dial := fakeKafka(b)
	for _, c := range []struct {
		workers, tasks int
		wait           time.Duration
	}{
		{0, 500_000, 0}, {16, 50_000, 0}, {16, 500_000, 0}, {160, 500_000, 0},
		{100, 20_000, 10 * time.Millisecond}, {1000, 200_000, 10 * time.Millisecond},
	} {
		b.Run(fmt.Sprintf("%d/%d/%v", c.workers, c.tasks, c.wait), func(b *testing.B) {
			records := []producer.Record{{Topic: "t", Value: make([]byte, 100)}}
			run := func(context.Context) ([]producer.Record, error) { time.Sleep(c.wait); return records, nil }
			read := func(ctx context.Context, _ string, out *pipeline.Output) (err error) {
				if c.workers == 0 {
					for i := 0; i < c.tasks && err == nil; i++ {
						if err = out.Send(ctx, records[0]); err == nil {
							err = out.Mark(strconv.Itoa(i))
						}
					}
					return err
				}
				return out.RunWorkers(ctx, c.workers, func(_ context.Context, w *pipeline.Workers) (err error) {
					for i := 0; i < c.tasks && err == nil; i++ {
						position := strconv.Itoa(i)
						err = w.Submit(pipeline.Task{Key: []byte(position), Run: run, Position: position})
					}
					return err
				})
			}
			began := time.Now()
			require.NoError(b, pipeline.Run(b.Context(), pipeline.Stream{
				ID: "s", Source: pipeline.Source{Identity: "tasks", Read: read}, Destination: "kafka", Dial: dial, Store: mocks.NewStore(),
			}, pipeline.WithLogger(slog.New(slog.DiscardHandler))))
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(float64(c.tasks)/time.Since(began).Seconds(), "tasks/s")
		})
	}
}
