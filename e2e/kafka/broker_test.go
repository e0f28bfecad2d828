//go:build e2e && unix

package kafka

import (
	"bytes"
	"context"
	"math"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"

	"github.com/pawl/pawl/internal/delivery/batch"
	"github.com/pawl/pawl/internal/testsupport/kafkatest"
)

// These tests pin the rules of the broker that internal/delivery/core keeps to, and that the simulator
// models. They use raw requests. kfake breaks several of the rules, so it is no judge.

// raw writes batches to the one partition of a topic.
type raw struct {
	t       *testing.T
	ctx     context.Context
	c       *kafkatest.Cluster
	topic   string
	id      [16]byte // which requests have in place of the name from version 13 on
	at      time.Time
	keyless string // a value that is written without a key
}

func newRaw(t *testing.T, c *kafkatest.Cluster, configs map[string]string) *raw {
	spec := kafkatest.Topic{Replicas: c.Brokers(), Configs: configs}
	r := &raw{t: t, ctx: testContext(t), c: c, topic: newTopic(t, c, spec), at: time.Now()}
	metadata, err := (&kmsg.MetadataRequest{Topics: []kmsg.MetadataRequestTopic{{Topic: &r.topic}}}).RequestWith(r.ctx, r.leader())
	require.NoError(t, err)
	r.id = metadata.Topics[0].TopicID
	return r
}

func (r *raw) broker(id int32) kmsg.Requestor {
	b, err := r.c.Requestor(id)
	require.NoError(r.t, err)
	return b
}

func (r *raw) leader() kmsg.Requestor {
	id, err := r.c.Leader(r.ctx, r.topic, 0)
	require.NoError(r.t, err)
	return r.broker(id)
}

func (r *raw) producerID() int64 {
	for ; ; time.Sleep(100 * time.Millisecond) {
		resp, err := kmsg.NewPtrInitProducerIDRequest().RequestWith(r.ctx, r.leader())
		require.NoError(r.t, err)
		if resp.ErrorCode != kerr.CoordinatorLoadInProgress.Code {
			require.NoError(r.t, kerr.ErrorForCode(resp.ErrorCode))
			return resp.ProducerID
		}
	}
}

// batch encodes one record for each word of values.
func (r *raw) batch(id int64, epoch int16, sequence int32, values string) []byte {
	var records batch.Records
	records.Grow(0)
	for value := range strings.FieldsSeq(values) {
		key := []byte("key")
		if value == r.keyless {
			key = nil
		}
		batch.Append[batch.Header](&records, key, []byte(value), nil, r.at.UnixMilli(), batch.Body[batch.Header](key, []byte(value), nil))
	}
	return bytes.Clone(records.Encode(batch.Producer{ID: id, Epoch: epoch, Sequence: sequence}, 0, nil))
}

func (r *raw) produceRequest(batches ...[]byte) *kmsg.ProduceRequest {
	topic := kmsg.ProduceRequestTopic{Topic: r.topic, TopicID: r.id}
	for _, b := range batches {
		topic.Partitions = append(topic.Partitions, kmsg.ProduceRequestTopicPartition{Records: b})
	}
	return &kmsg.ProduceRequest{Acks: -1, TimeoutMillis: 30_000, Topics: []kmsg.ProduceRequestTopic{topic}}
}

func (r *raw) request(to kmsg.Requestor, batches ...[]byte) kmsg.ProduceResponseTopicPartition {
	resp, err := r.produceRequest(batches...).RequestWith(r.ctx, to)
	require.NoError(r.t, err)
	return resp.Topics[0].Partitions[0]
}

// write returns the leader's answer, once that knows that it leads.
func (r *raw) write(id int64, epoch int16, sequence int32, values string) error {
	for ; ; time.Sleep(50 * time.Millisecond) {
		if code := r.request(r.leader(), r.batch(id, epoch, sequence, values)).ErrorCode; code != kerr.NotLeaderForPartition.Code {
			return kerr.ErrorForCode(code)
		}
	}
}

func (r *raw) values() string { return strings.Join(valuesOf(r.t, r.c, r.topic), " ") }

func valuesOf(t *testing.T, c *kafkatest.Cluster, topic string) (found []string) {
	require.NoError(t, c.ReadTopic(testContext(t), topic, func(r *kgo.Record) error {
		found = append(found, string(r.Value))
		return nil
	}))
	return found
}

func TestBrokerDropsAndAcknowledgesTheFirstBatchOfAPartitionThatIsListedTwice(t *testing.T) {
	r := newRaw(t, cluster(t), nil)
	require.NoError(t, r.write(-1, -1, -1, "ready"))
	assert.Zero(t, r.request(r.leader(), r.batch(-1, -1, -1, "first"), r.batch(-1, -1, -1, "second")).ErrorCode)
	assert.Equal(t, "ready second", r.values())
}

func TestBrokerMatchesDuplicatesBySequenceAndNeverByContent(t *testing.T) {
	r := newRaw(t, cluster(t), nil)
	id := r.producerID()
	require.NoError(t, r.write(id, 0, 0, "a b"))
	answer := r.request(r.leader(), r.batch(id, 0, 0, "c d"))
	assert.Zero(t, answer.ErrorCode)
	assert.Positive(t, answer.LogAppendTime, "the answer to a duplicate has it, even on a CreateTime topic")
	assert.Equal(t, "a b", r.values())
}

func TestBrokerWithoutStateTakesAnySequenceAndForgetsByTimestamps(t *testing.T) {
	ctx := testContext(t)
	c, err := kafkatest.Start(ctx, kafkatest.Config{Brokers: 1, Properties: map[string]string{"producer.id.expiration.check.interval.ms": "100"}})
	require.NoError(t, err)
	t.Cleanup(c.Close)
	r := newRaw(t, c, map[string]string{"retention.ms": "-1"})
	require.NoError(t, r.write(-1, -1, -1, "ready"))
	id := r.producerID()
	require.NoError(t, r.write(id, 0, 7, "a"), "the first batch that it sees")
	require.ErrorIs(t, r.write(id, 0, 20, "gap"), kerr.OutOfOrderSequenceNumber)

	r.at = time.Now().Add(-48 * time.Hour)
	require.NoError(t, r.write(id, 0, 8, "old"))
	require.Eventually(t, func() bool { return r.write(id, 0, 20, "gap") == nil }, patience, 100*time.Millisecond)
}

func TestBrokerRemembersFiveBatches(t *testing.T) {
	r := newRaw(t, cluster(t), nil)
	id := r.producerID()
	for sequence := range int32(6) {
		require.NoError(t, r.write(id, 0, sequence, "v"))
	}
	assert.NoError(t, r.write(id, 0, 1, "v"))
	assert.ErrorIs(t, r.write(id, 0, 0, "v"), kerr.OutOfOrderSequenceNumber)
	assert.Equal(t, "v v v v v v", r.values())
}

func TestBrokerRefusesAWholeBatchWhichUsesUpNoSequence(t *testing.T) {
	r := newRaw(t, cluster(t), map[string]string{"cleanup.policy": "compact"})
	id := r.producerID()
	r.keyless = "bad"
	require.NoError(t, r.write(id, 0, 0, "a b"))
	answer := r.request(r.leader(), r.batch(id, 0, 2, "c bad d"))
	assert.Equal(t, kerr.InvalidRecord.Code, answer.ErrorCode)
	require.Len(t, answer.ErrorRecords, 1)
	assert.EqualValues(t, 1, answer.ErrorRecords[0].RelativeOffset)

	assert.NoError(t, r.write(id, 0, 2, "c"), "it can be split")
	assert.ErrorIs(t, r.write(id, 0, 0, "a"), kerr.OutOfOrderSequenceNumber, "one that has landed cannot")
	assert.Equal(t, "a b c", r.values())
}

func TestBrokerWrapsSequencesAndTakesANewEpochInstead(t *testing.T) {
	r := newRaw(t, cluster(t), nil)
	require.NoError(t, r.write(-1, -1, -1, "ready"))
	wraps, renews := r.producerID(), r.producerID()
	require.NoError(t, r.write(wraps, 0, math.MaxInt32-1, "a b c"))
	assert.ErrorIs(t, r.write(wraps, 0, math.MinInt32+1, "negative"), kerr.InvalidRecord)
	assert.NoError(t, r.write(wraps, 0, 1, "d"))

	require.NoError(t, r.write(renews, 0, math.MaxInt32-5, "e"))
	assert.ErrorIs(t, r.write(renews, 1, 1, "gap"), kerr.OutOfOrderSequenceNumber)
	assert.NoError(t, r.write(renews, 1, 0, "f"))
	assert.Equal(t, "ready a b c d e f", r.values())
}

func TestBrokerRefusesARecreatedTopicOnlyByItsID(t *testing.T) {
	r := newRaw(t, cluster(t), nil)
	require.NoError(t, r.c.DeleteTopic(r.ctx, r.topic))
	require.NoError(t, r.c.CreateTopic(r.ctx, kafkatest.Topic{Name: r.topic}))

	byName, err := kgo.NewClient(kgo.SeedBrokers(r.c.Addrs(kafkatest.Plaintext)...), kgo.MaxVersions(kversion.V3_9_0()))
	require.NoError(t, err)
	defer byName.Close()
	require.Eventually(t, func() bool {
		leader, err := r.c.Leader(r.ctx, r.topic, 0)
		return err == nil && r.request(byName.Broker(int(leader)), r.batch(-1, -1, -1, "by-name")).ErrorCode == 0
	}, patience, 50*time.Millisecond)
	assert.ErrorIs(t, r.write(-1, -1, -1, "by-id"), kerr.UnknownTopicID)
	assert.Equal(t, "by-name", r.values())
}

func TestBrokerKeepsDuplicatesAndFencesThroughALeaderChange(t *testing.T) {
	r := newRaw(t, cluster(t), nil)
	writer, reached, unseen := r.producerID(), r.producerID(), r.producerID()
	require.NoError(t, r.write(writer, 0, 0, "a"))
	require.NoError(t, r.write(reached, 0, 0, "b"))
	assert.ErrorIs(t, r.write(reached, 16_001, 0, ""), kerr.InvalidRecord, "a fence cannot be empty")
	require.NoError(t, r.write(reached, 16_001, 0, "fence"))
	require.NoError(t, r.write(unseen, math.MaxInt16, 0, "fence"))

	old := r.leader()
	require.NoError(t, r.c.MoveLeader(r.ctx, r.topic, 0, 1))
	require.Eventually(t, func() bool {
		answer := r.request(old, r.batch(writer, 0, 0, "a"))
		return answer.ErrorCode == kerr.NotLeaderForPartition.Code && answer.CurrentLeader.LeaderID == 1
	}, patience, 50*time.Millisecond, "the old leader names the new one")

	assert.NoError(t, r.write(writer, 0, 0, "a"))
	assert.ErrorIs(t, r.write(reached, 0, 1, "late"), kerr.InvalidProducerEpoch)
	assert.ErrorIs(t, r.write(unseen, 0, 0, "late"), kerr.InvalidProducerEpoch)
	assert.NoError(t, r.write(reached, 16_001, 0, "another"), "it is dropped as a duplicate")
	assert.Equal(t, "a b fence fence", r.values())
}

// A broker that stops in good order stores its producers' state. One that is killed rebuilds it from the log.
func TestBrokerKeepsDuplicatesAndFencesThroughARestart(t *testing.T) {
	c := oneBroker(t, nil)
	r := newRaw(t, c, nil)
	for name, end := range map[string]func() error{
		"stopped": func() error { return c.Stop(r.ctx, 0) },
		"killed":  func() error { return c.Kill(0) },
	} {
		before := r.values()
		writer, reached, unseen := r.producerID(), r.producerID(), r.producerID()
		require.NoError(t, r.write(writer, 0, 0, "a"))
		require.NoError(t, r.write(reached, 0, 0, "b"))
		require.NoError(t, r.write(reached, 16_001, 0, "fence"))
		require.NoError(t, r.write(unseen, 16_001, 0, "fence"))

		require.NoError(t, end())
		require.NoError(t, c.Heal(r.ctx))
		// The request that finds the old connection closed fails. This one is a duplicate, so it changes nothing.
		_, _ = r.produceRequest(r.batch(writer, 0, 0, "a")).RequestWith(r.ctx, r.leader())

		assert.NoError(t, r.write(writer, 0, 0, "a"), name)
		assert.ErrorIs(t, r.write(reached, 0, 1, "late"), kerr.InvalidProducerEpoch, name)
		assert.ErrorIs(t, r.write(unseen, 0, 0, "late"), kerr.InvalidProducerEpoch, name)
		assert.NoError(t, r.write(unseen, 16_001, 0, "another"), name)
		assert.Equal(t, "a b fence fence", strings.TrimSpace(strings.TrimPrefix(r.values(), before)), name)
	}
}
