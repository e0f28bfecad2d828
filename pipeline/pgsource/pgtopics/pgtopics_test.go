package pgtopics_test

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	"go.uber.org/goleak"

	"github.com/pawl/pawl/classify"
	"github.com/pawl/pawl/pipeline/pgsource"
	"github.com/pawl/pawl/pipeline/pgsource/pgtopics"
	"github.com/pawl/pawl/producer"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const topic = "t"

type rig struct {
	t *testing.T
	*kfake.Cluster
	pgsource.Topics
}

func newRig(t *testing.T, partitions int32, configs map[string]string) rig {
	kafka, err := kfake.NewCluster(kfake.NumBrokers(2))
	require.NoError(t, err)
	t.Cleanup(kafka.Close)
	require.NoError(t, kafka.CreateTopic(topic, partitions, configs))
	return rig{t, kafka, open(t, kgo.SeedBrokers(kafka.ListenAddrs()...))}
}

func open(t *testing.T, opts ...kgo.Opt) pgsource.Topics {
	topics, closeClient, err := pgtopics.New(opts...)
	require.NoError(t, err)
	t.Cleanup(closeClient)
	return topics
}

func (r rig) writer(opts ...kgo.Opt) *kgo.Client {
	client, err := kgo.NewClient(append(opts, kgo.SeedBrokers(r.ListenAddrs()...), kgo.DefaultProduceTopic(topic),
		kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ProducerBatchCompression(kgo.ZstdCompression()))...)
	require.NoError(r.t, err)
	r.t.Cleanup(client.Close)
	return client
}

// write sends a batch for each key.
func (r rig) write(client *kgo.Client, partition int32, keys ...string) {
	for _, key := range keys {
		require.NoError(r.t, client.ProduceSync(r.t.Context(), &kgo.Record{Partition: partition, Key: []byte(key), Value: []byte("v")}).FirstErr())
	}
}

func (r rig) state() pgsource.Topic {
	topics, err := r.Describe(r.t.Context(), []string{topic, "absent"}, true)
	require.NoError(r.t, err)
	require.Len(r.t, topics, 1)
	return topics[topic]
}

func (r rig) keys(from, to []int64) (keys []string) {
	require.NoError(r.t, r.Read(r.t.Context(), topic, from, to, func(partition int32, offset int64, record *producer.Record) error {
		keys = append(keys, fmt.Sprintf("%d/%d %s", partition, offset, record.Key))
		return nil
	}))
	return keys
}

func TestDescribeSeesATopicThatIsMadeAgain(t *testing.T) {
	r := newRig(t, 2, nil)
	r.write(r.writer(), 1, "a", "b")
	require.NoError(t, r.DeleteRecords(topic, 1, 1))
	first := r.state()
	assert.Equal(t, pgsource.Topic{ID: first.ID, Partitions: 2, Expires: true, Start: []int64{0, 1}, End: []int64{0, 2}}, first)

	require.NoError(t, r.DeleteTopic(topic))
	require.NoError(t, r.CreateTopic(topic, 3, map[string]string{"cleanup.policy": "compact"}))
	second := r.state()
	assert.NotEqual(t, first.ID, second.ID)
	assert.Equal(t, pgsource.Topic{ID: second.ID, Partitions: 3, Compacted: true, Start: []int64{0, 0, 0}, End: []int64{0, 0, 0}}, second)

	none, err := r.Describe(t.Context(), nil, true)
	require.NoError(t, err)
	assert.Empty(t, none)
}

func TestReadVisitsExactlyItsRange(t *testing.T) {
	r := newRig(t, 3, nil)
	client := r.writer()
	r.write(client, 0, "a", "b", "c")
	require.NoError(t, client.ProduceSync(t.Context(), // one batch
		&kgo.Record{Partition: 2, Key: []byte("d")},
		&kgo.Record{Partition: 2, Key: []byte("e"), Headers: []kgo.RecordHeader{{Key: "h", Value: []byte("1")}}},
		&kgo.Record{Partition: 2, Key: []byte("f")}).FirstErr())
	assert.Equal(t, []string{"0/1 b", "0/2 c", "2/1 e"}, r.keys([]int64{1, 0, 1}, []int64{3, 0, 2}))

	enough := errors.New("enough")
	assert.Equal(t, enough, r.Read(t.Context(), topic, []int64{0, 0, 1}, []int64{0, 0, 3}, func(_ int32, _ int64, record *producer.Record) error {
		assert.Nil(t, record.Value)
		assert.Equal(t, []producer.Header{{Key: "h", Value: []byte("1")}}, record.Headers)
		return enough
	}))
}

func TestReadEndsWhereNoRecordIsLeft(t *testing.T) {
	t.Run("a control record", func(t *testing.T) {
		r := newRig(t, 1, nil)
		client := r.writer(kgo.TransactionalID("x"))
		require.NoError(t, client.BeginTransaction())
		r.write(client, 0, "a")
		require.NoError(t, client.EndTransaction(t.Context(), kgo.TryCommit))
		require.Equal(t, []int64{2}, r.state().End)
		assert.Equal(t, []string{"0/0 a"}, r.keys([]int64{0}, []int64{2}))
	})
	t.Run("compaction", func(t *testing.T) {
		r := newRig(t, 1, map[string]string{"cleanup.policy": "compact"})
		r.write(r.writer(), 0, "a", "b", "b", "b", "z")
		r.Compact()
		assert.Equal(t, []string{"0/0 a"}, r.keys([]int64{0}, []int64{3}))
	})
	t.Run("a broker that keeps no last batch", func(t *testing.T) {
		r := newRig(t, 1, nil)
		r.ControlKey(kmsg.Fetch.Int16(), func(request kmsg.Request) (kmsg.Response, error, bool) {
			r.KeepControl()
			reply := request.ResponseKind().(*kmsg.FetchResponse)
			reply.Topics = []kmsg.FetchResponseTopic{{Partitions: []kmsg.FetchResponseTopicPartition{{HighWatermark: 5}}}}
			return reply, nil, true
		})
		assert.Empty(t, r.keys([]int64{0}, []int64{5}))
	})
	t.Run("retention", func(t *testing.T) {
		r := newRig(t, 1, nil)
		r.write(r.writer(), 0, "a", "b", "c")
		require.NoError(t, r.DeleteRecords(topic, 0, 2))
		assert.Equal(t, []string{"0/2 c"}, r.keys([]int64{0}, []int64{3}))
		assert.Empty(t, r.keys([]int64{0}, []int64{2}))
	})
}

func TestReadLosesNothingToAQuotaOrANewLeader(t *testing.T) {
	r := newRig(t, 2, nil)
	client := r.writer()
	r.write(client, 0, "a")
	r.write(client, 1, "b")
	fetches := 0
	r.ControlKey(kmsg.Fetch.Int16(), func(request kmsg.Request) (kmsg.Response, error, bool) {
		r.KeepControl()
		reply := request.ResponseKind().(*kmsg.FetchResponse)
		switch fetches++; {
		case fetches <= 4: // over the quota
		case fetches <= 8: // a high watermark that lags
			reply.Topics = []kmsg.FetchResponseTopic{{Partitions: []kmsg.FetchResponseTopicPartition{{}}}}
		case fetches == 9:
			reply.Topics = []kmsg.FetchResponseTopic{{Partitions: []kmsg.FetchResponseTopicPartition{{ErrorCode: kerr.NotLeaderForPartition.Code}}}}
		default:
			return nil, nil, false
		}
		return reply, nil, true
	})
	assert.Equal(t, []string{"0/0 a", "1/0 b"}, r.keys([]int64{0, 0}, []int64{1, 1}))
}

func TestReadDoesNotGoOnInATopicThatWasMadeAgain(t *testing.T) {
	r := newRig(t, 5, nil)
	client := r.writer()
	for partition := range int32(5) {
		r.write(client, partition, "a")
	}
	err := r.Read(t.Context(), topic, make([]int64, 5), []int64{1, 1, 1, 1, 1}, func(partition int32, _ int64, _ *producer.Record) error {
		if partition > 0 {
			return nil
		}
		return errors.Join(r.DeleteTopic(topic), r.CreateTopic(topic, 5, nil))
	})
	assert.ErrorContains(t, err, "deleted")
	assert.Equal(t, classify.Retriable, classify.Classify(err).Disposition)
}

func TestReadEndsWithItsContext(t *testing.T) {
	r := newRig(t, 1, nil)
	r.write(r.writer(), 0, "a")
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	err := r.Read(ctx, topic, []int64{0}, []int64{9}, func(int32, int64, *producer.Record) error { cancel(); return nil })
	assert.ErrorIs(t, err, context.Canceled)
}

func TestReadDecompressesLittleAtATime(t *testing.T) {
	r := newRig(t, 1, nil)
	const count = 1000
	value, records := []byte(strings.Repeat("schema", 20_000)), []*kgo.Record{}
	for range count {
		records = append(records, &kgo.Record{Value: value})
	}
	require.NoError(t, r.writer().ProduceSync(t.Context(), records...).FirstErr())
	heap := func() int64 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return int64(stats.HeapAlloc)
	}
	before, visited := heap(), 0
	require.NoError(t, r.Read(t.Context(), topic, []int64{0}, []int64{count}, func(int32, int64, *producer.Record) error {
		if visited++; visited%100 == 1 {
			assert.Less(t, heap()-before, int64(30<<20), "the topic has 120 MB, which fit into one response")
		}
		return nil
	}))
	assert.Equal(t, count, visited)
}

func TestAUserWhoMayOnlyWrite(t *testing.T) {
	write := kfake.ACL{Resource: kmsg.ACLResourceTypeTopic, Name: topic, Pattern: kmsg.ACLResourcePatternTypeLiteral, Operation: kmsg.ACLOperationWrite, Allow: true}
	kafka, err := kfake.NewCluster(kfake.NumBrokers(1), kfake.EnableSASL(), kfake.EnableACLs(), kfake.User("PLAIN", "writer", "pw", write))
	require.NoError(t, err)
	t.Cleanup(kafka.Close)
	require.NoError(t, kafka.CreateTopic(topic, 1, map[string]string{"cleanup.policy": "compact"}))
	topics := open(t, kgo.SeedBrokers(kafka.ListenAddrs()...), kgo.SASL(plain.Auth{User: "writer", Pass: "pw"}.AsMechanism()))

	described, err := topics.Describe(t.Context(), []string{topic}, true)
	require.NoError(t, err)
	assert.True(t, described[topic].Expires && !described[topic].Compacted, "its settings are unknown")

	err = topics.Read(t.Context(), topic, []int64{0}, []int64{1}, nil)
	assert.Equal(t, classify.Auth, classify.Classify(err).Category)
	assert.ErrorContains(t, err, "grant this user Read")
}
