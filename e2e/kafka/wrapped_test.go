//go:build e2e && unix

package kafka

import (
	"fmt"
	"testing"

	"github.com/IBM/sarama"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/classify"
	"github.com/pawl/pawl/internal/testsupport/kafkatest"
	"github.com/pawl/pawl/producer"
)

func TestWrappedProducerHasTheSameBarriersAndLatch(t *testing.T) {
	t.Parallel()
	const records = 5000
	c, ctx := cluster(t), testContext(t)
	allowed, denied := newTopic(t, c, kafkatest.Topic{Partitions: 3}), newTopic(t, c, kafkatest.Topic{})
	client := writer(t, c, allowed)
	cfg := client.sarama()
	async, err := sarama.NewAsyncProducer(client.addrs, cfg)
	require.NoError(t, err)
	s, err := producer.NewNonTransactionalSender(async, cfg, producer.WithLogger(testLogger(t)))
	require.NoError(t, err)

	for i := range records {
		require.NoError(t, s.Send(ctx, producer.Record{Topic: allowed, Key: fmt.Append(nil, i)}))
	}
	require.NoError(t, s.SnapshotState(ctx))
	ends, err := c.EndOffsets(ctx, allowed)
	require.NoError(t, err)
	assert.EqualValues(t, records, ends[0]+ends[1]+ends[2])

	err = deliverOne(ctx, s, producer.Record{Topic: denied})
	require.ErrorIs(t, err, pawl.ErrProduceDataFailed)
	requireVerdict(t, err, classify.Fatal, "kafka_29")
	assert.Equal(t, classify.Auth, classify.Classify(err).Category)
	assert.ErrorIs(t, s.Send(ctx, producer.Record{Topic: allowed}), sarama.ErrTopicAuthorizationFailed)
	assert.ErrorIs(t, s.Close(ctx), pawl.ErrProduceDataFailed)
}
