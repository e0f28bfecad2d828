package trial

import (
	"context"
	"fmt"
	"io"
	"path/filepath"
	"regexp"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"go.uber.org/goleak"

	"github.com/pawl/pawl/tools/bench/internal/client"
)

func TestMain(m *testing.M) {
	// sarama's metrics start one goroutine for the life of the process.
	goleak.VerifyTestMain(m, goleak.IgnoreAnyFunction("github.com/rcrowley/go-metrics.(*meterArbiter).tick"))
}

var contestants = []client.Name{client.PawlSarama, client.PawlFranz, client.Sarama, client.Franz, client.FranzDefaults, client.KafkaGo}

// onNewBroker points s at a broker that keeps its records.
func onNewBroker(t *testing.T, s *Spec) *kfake.Cluster {
	cluster, err := kfake.NewCluster(kfake.NumBrokers(1), kfake.SeedTopics(client.Partitions, "t"))
	require.NoError(t, err)
	t.Cleanup(cluster.Close)
	s.Brokers, s.Topic, s.ValueBytes = cluster.ListenAddrs(), "t", 100
	return cluster
}

// written runs s, and returns the records of each partition.
func written(t *testing.T, s Spec) (partitions [client.Partitions][]string) {
	onNewBroker(t, &s)
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	if s.File != "" {
		require.NoError(t, WriteFile(s))
	}
	result, err := Run(ctx, s, io.Discard)
	require.NoError(t, err)
	require.Equal(t, s.Records, result.Sent)

	reader, err := kgo.NewClient(kgo.SeedBrokers(s.Brokers...), kgo.ConsumeTopics(s.Topic))
	require.NoError(t, err)
	defer reader.Close()
	for left := s.Records; left > 0; {
		fetches := reader.PollFetches(ctx)
		require.NoError(t, fetches.Err())
		for r := range fetches.RecordsAll() {
			assert.Zero(t, r.Attrs.CompressionType())
			assert.Equal(t, s.Client != client.KafkaGo, r.ProducerID >= 0, "idempotence")
			partitions[r.Partition] = append(partitions[r.Partition], origin.ReplaceAllString(fmt.Sprintf("%q %q %q", r.Key, r.Value, r.Headers), `:ORIGIN"`))
			left--
		}
	}
	return partitions
}

// A contestant that kept the source's buffer, or reused its own too soon, would differ.
func TestContestantsWriteTheSameRecords(t *testing.T) {
	s := Spec{Kind: Stream, Client: contestants[0], Records: 500, Config: client.Config{BarrierRecords: 100}}
	want := written(t, s)
	for _, partition := range want {
		assert.NotEmpty(t, partition)
	}
	for _, s.Client = range contestants[1:] {
		assert.Equal(t, want, written(t, s), s.Client)
	}
}

func TestGoroutinesShareTheRecords(t *testing.T) {
	for _, name := range contestants {
		total := 0
		for _, partition := range written(t, Spec{Kind: Stream, Client: name, Records: 203, Goroutines: 8}) {
			total += len(partition)
		}
		assert.Equal(t, 203, total, name)
	}
}

func TestBareSenderWritesWhatARelayDoes(t *testing.T) {
	dir := t.TempDir()
	s := Spec{Kind: Pipeline, Client: client.PawlSarama, Records: 100, File: filepath.Join(dir, "lines"), StateDir: dir}
	relayed := written(t, s)
	s.Kind = Bare
	assert.Equal(t, relayed, written(t, s))
}

func TestRefusedRecordsFailTheRun(t *testing.T) {
	for _, name := range contestants {
		s := Spec{Kind: Stream, Client: name, Records: 10}
		cluster := onNewBroker(t, &s)
		cluster.ControlKey(kmsg.Produce.Int16(), func(request kmsg.Request) (kmsg.Response, error, bool) {
			cluster.KeepControl()
			produce := request.(*kmsg.ProduceRequest)
			assert.EqualValues(t, -1, produce.Acks, "%s asks for all replicas", name)
			reply := produce.ResponseKind().(*kmsg.ProduceResponse)
			for _, topic := range produce.Topics {
				answer := kmsg.ProduceResponseTopic{Topic: topic.Topic, TopicID: topic.TopicID}
				for _, p := range topic.Partitions {
					answer.Partitions = append(answer.Partitions,
						kmsg.ProduceResponseTopicPartition{Partition: p.Partition, ErrorCode: kerr.TopicAuthorizationFailed.Code})
				}
				reply.Topics = append(reply.Topics, answer)
			}
			return reply, nil, true
		})
		_, err := Run(t.Context(), s, io.Discard)
		require.Error(t, err, name)
		assert.Regexp(t, "(?i)authoriz", err.Error(), name)
	}
}

// origin is the part of a position header that differs from one relay to the next.
var origin = regexp.MustCompile(`:[0-9a-f]{12}"`)
