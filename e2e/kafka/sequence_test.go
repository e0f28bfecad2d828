//go:build e2e && unix

package kafka

import (
	"encoding/binary"
	"hash/crc32"
	"math"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/pawl/pawl/internal/testsupport/kafkatest"
	"github.com/pawl/pawl/producer"
)

// recordBatch encodes n empty records of an idempotent producer.
func recordBatch(producerID int64, firstSequence, n int32) []byte {
	now := time.Now().UnixMilli()
	batch := kmsg.RecordBatch{
		Magic: 2, LastOffsetDelta: n - 1, FirstTimestamp: now, MaxTimestamp: now,
		ProducerID: producerID, FirstSequence: firstSequence, NumRecords: n,
	}
	for i := range n {
		r := kmsg.Record{OffsetDelta: i}
		r.Length = int32(len(r.AppendTo(nil)) - 1) // less its own byte
		batch.Records = r.AppendTo(batch.Records)
	}
	const lengthAt, crcAt = 8, 17 // each covers what follows it
	raw := batch.AppendTo(nil)
	binary.BigEndian.PutUint32(raw[lengthAt:], uint32(len(raw)-lengthAt-4))
	binary.BigEndian.PutUint32(raw[crcAt:], crc32.Checksum(raw[crcAt+4:], crc32.MakeTable(crc32.Castagnoli)))
	return raw
}

// This is why a dialled sender renews its sarama producer. sarama adds to an
// int32, which goes negative, where Kafka expects the count to go on from zero.
// Kafka's answer blames the records, so it would pass for a fault of theirs.
func TestAnyClusterRefusesSaramasSequenceWrap(t *testing.T) {
	t.Parallel()
	c, ctx := anyCluster(t), testContext(t)
	topic := newTopic(t, c, kafkatest.Topic{})
	// A producer may start at any sequence, but perhaps not on an empty partition.
	sendAll(t, saramaEngine, clientConfig{addrs: c.Addrs(kafkatest.Plaintext)}, []producer.Record{{Topic: topic}})

	leaderID, err := c.Leader(ctx, topic, 0)
	require.NoError(t, err)
	leader, err := c.Requestor(leaderID)
	require.NoError(t, err)
	metadata, err := (&kmsg.MetadataRequest{Topics: []kmsg.MetadataRequestTopic{{Topic: &topic}}}).RequestWith(ctx, leader)
	require.NoError(t, err)

	newProducerID := func() int64 {
		for {
			resp, err := kmsg.NewPtrInitProducerIDRequest().RequestWith(ctx, leader)
			require.NoError(t, err)
			if resp.ErrorCode != kerr.CoordinatorLoadInProgress.Code {
				require.NoError(t, kerr.ErrorForCode(resp.ErrorCode))
				return resp.ProducerID
			}
			time.Sleep(100 * time.Millisecond)
		}
	}
	produce := func(producerID int64, firstSequence, n int32) error {
		resp, err := (&kmsg.ProduceRequest{Acks: -1, TimeoutMillis: 30_000, Topics: []kmsg.ProduceRequestTopic{{
			Topic: topic, TopicID: metadata.Topics[0].TopicID,
			Partitions: []kmsg.ProduceRequestTopicPartition{{Records: recordBatch(producerID, firstSequence, n)}},
		}}}).RequestWith(ctx, leader)
		require.NoError(t, err)
		return kerr.ErrorForCode(resp.Topics[0].Partitions[0].ErrorCode)
	}

	assert.ErrorIs(t, produce(newProducerID(), -5, 1), kerr.InvalidRecord, "a negative first sequence")
	for _, n := range []int32{2, 5} { // the batch ends on the last sequence number, or straddles it
		id, first := newProducerID(), int32(math.MaxInt32-1)
		require.NoError(t, produce(id, first, n))
		saramas := first + n
		require.Negative(t, saramas)
		assert.ErrorIs(t, produce(id, saramas, 1), kerr.InvalidRecord, "sarama's next sequence")
		assert.NoError(t, produce(id, n-2, 1), "Kafka's next sequence")
	}

	ends, err := c.EndOffsets(ctx, topic)
	require.NoError(t, err)
	assert.EqualValues(t, 1+(2+1)+(5+1), ends[0], "a refused batch is not written")
}
