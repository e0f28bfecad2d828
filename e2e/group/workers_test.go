package group

import (
	"context"
	"fmt"
	"log/slog"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/IBM/sarama"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/classify"
	"github.com/pawl/pawl/group"
	"github.com/pawl/pawl/internal/wait"
	"github.com/pawl/pawl/pipeline"
	"github.com/pawl/pawl/producer"
)

// slowCopy copies a message to the output after a delay.
func slowCopy(delay func(*sarama.ConsumerMessage) time.Duration) group.Transform {
	return func(ctx context.Context, m *sarama.ConsumerMessage) ([]producer.Record, error) {
		wait.Sleep(ctx, delay(m))
		return copyTo(output)(ctx, m)
	}
}

// writeKeyed adds n messages over 500 keys to the first few partitions. Each value is the message's number.
func writeKeyed(t testing.TB, addrs []string, n, spread int) {
	client, err := kgo.NewClient(kgo.SeedBrokers(addrs...), kgo.RecordPartitioner(kgo.ManualPartitioner()))
	require.NoError(t, err)
	defer client.Close()
	records := make([]*kgo.Record, n)
	for i := range records {
		records[i] = &kgo.Record{Topic: input, Partition: int32(i % 500 % spread), Key: fmt.Append(nil, i%500), Value: fmt.Append(nil, i)}
	}
	require.NoError(t, client.ProduceSync(t.Context(), records...).FirstErr())
}

func TestWorkersKeepOrderThroughARebalance(t *testing.T) {
	const messages = 4000
	w := newWorld(t)
	writeKeyed(t, w.addrs, messages, partitions)
	var running, most atomic.Int64
	var hurry atomic.Bool
	s := spec{source: []group.Option{group.WithWorkers(32)}, transform: func(ctx context.Context, m *sarama.ConsumerMessage) ([]producer.Record, error) {
		if n := running.Add(1); n > partitions {
			most.Store(n)
		}
		defer running.Add(-1)
		if !hurry.Load() {
			wait.Sleep(ctx, time.Duration(m.Offset*7919%200)*time.Millisecond)
		}
		return copyTo(output)(ctx, m)
	}}
	first := w.join(s)
	first.untilAccepted(50)
	second := w.join(s)
	second.untilAccepted(50)
	first.stop()
	hurry.Store(true)
	second.untilCommitted(all(messages / partitions))
	second.stop()
	assert.NotZero(t, most.Load(), "more calls ran at once than there are partitions")

	var total int64
	for _, p := range w.PartitionInfos(output) {
		total += p.HighWatermark
	}
	require.EqualValues(t, messages, total)
	seen := map[string]int{}
	for client := w.client(kgo.ConsumeTopics(output)); total > 0; {
		for r := range client.PollFetches(t.Context()).RecordsAll() {
			key, _ := strconv.Atoi(string(r.Key))
			require.Equal(t, strconv.Itoa(key+500*seen[string(r.Key)]), string(r.Value))
			seen[string(r.Key)]++
			total--
		}
	}
}

func TestWorkersStopAtTheFailedMessage(t *testing.T) {
	w := newWorld(t)
	writeKeyed(t, w.addrs, 100, 1)
	m := w.join(spec{source: []group.Option{group.WithWorkers(16)}, transform: func(ctx context.Context, m *sarama.ConsumerMessage) ([]producer.Record, error) {
		if m.Offset == 40 {
			return nil, group.ErrBadMessage
		}
		return slowCopy(func(*sarama.ConsumerMessage) time.Duration { return 5 * time.Millisecond })(ctx, m)
	}})
	m.fails(pawl.CodeSourceFailed, "bad_record", classify.Fatal)
	assert.Equal(t, [partitions]int64{40}, w.committed())
	assert.Len(t, w.found(output), 40)
}

// BenchmarkSlowTransform times a transform of 20 ms on 3 partitions, from its first call until
// Kafka has acknowledged the last record.
func BenchmarkSlowTransform(b *testing.B) {
	for name, opts := range map[string][]group.Option{"serial": nil, "workers=64": {group.WithWorkers(64)}} {
		b.Run(name, func(b *testing.B) {
			cluster, err := kfake.NewCluster(kfake.NumBrokers(1), kfake.SeedTopics(3, input, output))
			require.NoError(b, err)
			defer cluster.Close()
			writeKeyed(b, cluster.ListenAddrs(), b.N, 3)
			logger := slog.New(slog.DiscardHandler)
			began := sync.OnceValue(time.Now)
			source, err := group.NewSource(cluster.ListenAddrs(), groupID, []string{input}, slowCopy(func(*sarama.ConsumerMessage) time.Duration {
				began()
				return 20 * time.Millisecond
			}), append(opts, group.WithLogger(logger))...)
			require.NoError(b, err)
			p, err := pipeline.New([]pipeline.Stream{{ID: "slow", Source: source, Dial: pipeline.Brokers(cluster.ListenAddrs(), nil)}}, pipeline.WithLogger(logger))
			require.NoError(b, err)

			ctx, cancel := context.WithCancel(b.Context())
			defer cancel()
			go func() {
				for p.Status()[0].Sender.Acknowledged < uint64(b.N) && wait.Sleep(ctx, time.Millisecond) {
					continue
				}
				b.ReportMetric(float64(b.N)/time.Since(began()).Seconds(), "records/s")
				cancel()
			}()
			require.ErrorIs(b, p.Run(ctx), context.Canceled)
		})
	}
}
