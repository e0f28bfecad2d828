//go:build e2e

package monitoring

import (
	"bytes"
	"context"
	"flag"
	"log/slog"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/pawl/pawl/checkpoint/filestore"
	"github.com/pawl/pawl/internal/wait"
	"github.com/pawl/pawl/metrics"
	"github.com/pawl/pawl/pipeline"
	"github.com/pawl/pawl/pipeline/filesource"
	"github.com/pawl/pawl/producer"
	"github.com/pawl/pawl/producer/franz"
)

var scrapeInterval = flag.Duration("scrape", 100*time.Millisecond, "time between two scrapes in BenchmarkRelay, or 0 for none")

// BenchmarkRelay sends a file's lines of 100 bytes through a pipeline and a real client. The broker
// acknowledges them without storing them, so that its work does not hide pawl's.
// tools/scripts/metrics-cost.sh compares it with a build that counts nothing.
func BenchmarkRelay(b *testing.B) {
	dialers := map[string]func([]string) pipeline.Dialer{
		"sarama": func(brokers []string) pipeline.Dialer { return pipeline.Brokers(brokers, nil) },
		"franz": func(brokers []string) pipeline.Dialer {
			return func(ctx context.Context, opts ...producer.Option) (*producer.NonTransactionalSender, error) {
				return franz.Dial(ctx, brokers, nil, opts...)
			}
		},
	}
	for engine, dialer := range dialers {
		b.Run(engine, func(b *testing.B) {
			path := filepath.Join(b.TempDir(), "lines")
			require.NoError(b, os.WriteFile(path, bytes.Repeat(append(bytes.Repeat([]byte("x"), 100), '\n'), b.N), 0o600))
			source, err := filesource.New(path, "t")
			require.NoError(b, err)
			store, err := filestore.Open(b.TempDir())
			require.NoError(b, err)
			p, err := pipeline.New([]pipeline.Stream{{ID: "relay", Source: source, Store: store, Destination: "t", Dial: dialer(discardingBroker(b))}},
				pipeline.WithLogger(slog.New(slog.DiscardHandler)))
			require.NoError(b, err)
			defer keepScraping(b, p)()

			b.ResetTimer()
			require.NoError(b, p.Run(b.Context()))
			b.StopTimer()
			require.EqualValues(b, b.N, p.Status()[0].Sender.Acknowledged)
		})
	}
}

func keepScraping(b *testing.B, p *pipeline.Pipeline) (stop func()) {
	registry := prometheus.NewRegistry()
	registry.MustRegister(metrics.NewPipelineCollector(p))
	ctx, cancel := context.WithCancel(b.Context())
	var scraper sync.WaitGroup
	scraper.Go(func() {
		for *scrapeInterval > 0 && wait.Sleep(ctx, *scrapeInterval) {
			_, err := registry.Gather()
			assert.NoError(b, err)
		}
	})
	return func() {
		cancel()
		scraper.Wait()
	}
}

func discardingBroker(b *testing.B) []string {
	broker, err := kfake.NewCluster(kfake.NumBrokers(1), kfake.SeedTopics(3, "t"))
	require.NoError(b, err)
	b.Cleanup(broker.Close)
	broker.ControlKey(kmsg.Produce.Int16(), func(r kmsg.Request) (kmsg.Response, error, bool) {
		broker.KeepControl()
		response := r.ResponseKind().(*kmsg.ProduceResponse)
		for _, topic := range r.(*kmsg.ProduceRequest).Topics {
			answer := kmsg.ProduceResponseTopic{Topic: topic.Topic, TopicID: topic.TopicID}
			for _, p := range topic.Partitions {
				answer.Partitions = append(answer.Partitions, kmsg.ProduceResponseTopicPartition{Partition: p.Partition, LogAppendTime: -1})
			}
			response.Topics = append(response.Topics, answer)
		}
		return response, nil, true
	})
	return broker.ListenAddrs()
}
