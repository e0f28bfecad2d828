//go:build e2e && unix

package kafka

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/pawl/pawl/internal/testsupport/kafkatest"
	"github.com/pawl/pawl/producer"
)

// A broker reads a connection's next request only after it has answered the one before.
// While a follower is away that takes seconds, in which a replay can overtake the request.
func TestRequestQueuedAtTheBrokerDoesNotLandBehindTheReplay(t *testing.T) {
	c, ctx := cluster(t), testContext(t)
	for _, e := range engines {
		topic := newTopic(t, c, kafkatest.Topic{Replicas: []int32{0, 1, 2}})
		send := func(s *producer.Sender, value string) {
			require.NoError(t, s.Send(ctx, producer.Record{Topic: topic, Value: []byte(value)}))
		}
		dial := func() *producer.Sender {
			s, err := e.dial(ctx, clientConfig{addrs: c.Addrs(kafkatest.Plaintext)}, producer.WithLogger(testLogger(t)))
			require.NoError(t, err)
			t.Cleanup(func() { _ = s.Close(ctx) })
			send(s, "hello") // franz-go pipelines requests only after a first answer
			require.NoError(t, s.SnapshotState(ctx))
			return s
		}
		aborted, replay := dial(), dial()

		require.NoError(t, c.Freeze(2))
		send(aborted, "unanswered")
		awaitAppends(t, c, topic, 3)
		send(aborted, "queued")
		time.Sleep(200 * time.Millisecond) // nothing shows that its request has left
		ended, end := context.WithCancel(ctx)
		end()
		_ = aborted.Close(ended)

		send(replay, "replay")
		awaitAppends(t, c, topic, 4)
		require.NoError(t, c.Heal(ctx))
		require.NoError(t, replay.SnapshotState(ctx))
		send(replay, "end")
		require.NoError(t, replay.Close(ctx))

		var found []string
		require.NoError(t, c.ReadTopic(ctx, topic, func(r *kgo.Record) error {
			found = append(found, string(r.Value))
			return nil
		}))
		assert.Equal(t, []string{"replay", "end"}, found[len(found)-2:], e.name)
	}
}

// awaitAppends waits until broker 0 has n records in its log, replicated or not.
func awaitAppends(t *testing.T, c *kafkatest.Cluster, topic string, n int64) {
	leader, err := c.Requestor(0)
	require.NoError(t, err)
	const debugger, latest = -2, -1
	request := kmsg.NewPtrListOffsetsRequest()
	request.ReplicaID = debugger
	request.Topics = []kmsg.ListOffsetsRequestTopic{{
		Topic: topic, Partitions: []kmsg.ListOffsetsRequestTopicPartition{{CurrentLeaderEpoch: -1, Timestamp: latest}},
	}}
	require.Eventually(t, func() bool {
		response, err := request.RequestWith(t.Context(), leader)
		return err == nil && response.Topics[0].Partitions[0].Offset >= n
	}, patience, 10*time.Millisecond)
}
