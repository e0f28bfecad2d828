package group

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/IBM/sarama"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/pawl/pawl/group"
	"github.com/pawl/pawl/producer"
)

const retry = 50 * time.Millisecond

func TestBatchesAboveTheFetchSizesAreRead(t *testing.T) {
	w := newWorld(t)
	for range 3 {
		w.write(50)
	}
	m := w.join(spec{tune: func(c *sarama.Config) { c.Consumer.Fetch.Default, c.Consumer.Fetch.MaxBytes = 10, 10 }})
	m.untilCommitted(all(150))
	m.stop()
	assert.Equal(t, values(0, 150), w.found(output))
}

func TestPartitionThatHangsHoldsBackNoOther(t *testing.T) {
	w := newWorld(t)
	w.apart()
	m := w.join(spec{transform: func(ctx context.Context, m *sarama.ConsumerMessage) ([]producer.Record, error) {
		if m.Partition == 0 {
			<-ctx.Done()
		}
		return copyTo(output)(ctx, m)
	}})
	for n := int64(1); n <= 5; n++ {
		w.write(1)
		m.untilCommitted([...]int64{0, n, n, n})
	}
	m.stop()
}

func TestMemberWithARackReadsFromTheReplicaThatItsLeaderNames(t *testing.T) {
	w := newWorld(t)
	w.apart()
	w.write(2)
	replica := w.CoordinatorFor(groupID)
	var asked atomic.Bool
	w.ControlKey(kmsg.Fetch.Int16(), func(r kmsg.Request) (kmsg.Response, error, bool) {
		w.KeepControl()
		fetch := r.(*kmsg.FetchRequest)
		if fetch.Rack != "west" || asked.Load() {
			return nil, nil, false
		}
		response := r.ResponseKind().(*kmsg.FetchResponse)
		for _, topic := range fetch.Topics {
			answer := kmsg.FetchResponseTopic{Topic: topic.Topic}
			for _, p := range topic.Partitions {
				block := kmsg.NewFetchResponseTopicPartition()
				if block.Partition, block.PreferredReadReplica = p.Partition, replica; w.CurrentNode() == replica {
					block.ErrorCode = kerr.OffsetOutOfRange.Code // a replica that is behind is no reason to stop
					asked.Store(true)
				}
				answer.Partitions = append(answer.Partitions, block)
			}
			response.Topics = append(response.Topics, answer)
		}
		return response, nil, true
	})
	m := w.join(spec{tune: func(c *sarama.Config) { c.RackID = "west" }})
	m.untilCommitted(all(2))
	m.stop()
	assert.True(t, asked.Load())
}

type counter struct{ atomic.Int32 }

func (c *counter) OnConsume(*sarama.ConsumerMessage) { c.Add(1) }

func TestInterceptorsSeeEachMessage(t *testing.T) {
	w := newWorld(t)
	w.write(3)
	var seen counter
	m := w.join(spec{mirror: true, tune: func(c *sarama.Config) { c.Consumer.Interceptors = []sarama.ConsumerInterceptor{&seen} }})
	m.untilCommitted(all(3))
	m.stop()
	assert.EqualValues(t, 3*partitions, seen.Load())
}

func TestMemberSharesItsGroupWithSaramasOwn(t *testing.T) {
	w := newWorld(t)
	m := w.join(spec{})
	m.untilStable(1)
	cfg := sarama.NewConfig()
	cfg.Consumer.Group.Heartbeat.Interval, cfg.Consumer.Offsets.AutoCommit.Enable = retry, false
	theirs, err := sarama.NewConsumerGroup(w.addrs, groupID, cfg)
	require.NoError(t, err)
	ctx, cancel := context.WithCancel(t.Context())
	var other bystander
	done := make(chan struct{})
	go func() {
		defer close(done)
		for ctx.Err() == nil {
			_ = theirs.Consume(ctx, []string{input}, &other)
		}
		assert.NoError(t, theirs.Close())
	}()
	m.until("the other member had half", func() bool { return other.claims.Load() == partitions/2 })
	m.stop() // the other member then leads, and the next reads its assignment
	require.Eventually(t, func() bool { return other.claims.Load() == partitions }, patience, retry)
	m = w.join(spec{})
	w.write(1)
	m.untilAccepted(partitions / 2)
	m.stop()
	cancel()
	<-done
	assert.Len(t, w.found(output), partitions/2)
}

// bystander is a member that reads nothing.
type bystander struct{ claims atomic.Int32 }

func (b *bystander) Setup(s sarama.ConsumerGroupSession) error {
	b.claims.Store(int32(len(s.Claims()[input])))
	return nil
}

func (*bystander) Cleanup(sarama.ConsumerGroupSession) error { return nil }

func (*bystander) ConsumeClaim(s sarama.ConsumerGroupSession, _ sarama.ConsumerGroupClaim) error {
	<-s.Context().Done()
	return nil
}

func TestOffsetPassesMarkersBehindItsWorkers(t *testing.T) {
	w := newWorld(t)
	writer := w.client(kgo.TransactionalID("writer"))
	for i, how := range []kgo.TransactionEndTry{kgo.TryCommit, kgo.TryAbort} {
		require.NoError(t, writer.BeginTransaction())
		require.NoError(t, writer.ProduceSync(t.Context(), &kgo.Record{Topic: input, Value: fmt.Append(nil, i)}).FirstErr())
		require.NoError(t, writer.EndTransaction(t.Context(), how))
	}
	release := make(chan struct{})
	var began atomic.Bool
	m := w.join(spec{source: []group.Option{group.WithWorkers(4)}, transform: func(ctx context.Context, m *sarama.ConsumerMessage) ([]producer.Record, error) {
		began.Store(true)
		<-release
		return copyTo(output)(ctx, m)
	}})
	m.until("the message was at work", began.Load)
	assert.Never(t, func() bool { return w.committed()[0] > 0 }, 4*retry, retry)
	close(release)
	m.untilCommitted([partitions]int64{4})
	m.stop()
	assert.Equal(t, map[string]int{"0": 1}, w.found(output))
}

func TestMemberStaysWithTheLeaderIfTheReplicaThatItNamesCannotBeRead(t *testing.T) {
	w := newWorld(t)
	w.apart()
	w.write(2)
	replica := w.CoordinatorFor(groupID)
	w.ControlKey(kmsg.Fetch.Int16(), func(r kmsg.Request) (kmsg.Response, error, bool) {
		w.KeepControl()
		fetch := r.(*kmsg.FetchRequest)
		if w.CurrentNode() == replica {
			return nil, errors.New("hanging up"), true
		}
		if fetch.Rack == "" {
			return nil, nil, false
		}
		response := r.ResponseKind().(*kmsg.FetchResponse)
		for _, topic := range fetch.Topics {
			answer := kmsg.FetchResponseTopic{Topic: topic.Topic}
			for _, p := range topic.Partitions {
				block := kmsg.NewFetchResponseTopicPartition()
				block.Partition, block.PreferredReadReplica = p.Partition, replica
				answer.Partitions = append(answer.Partitions, block)
			}
			response.Topics = append(response.Topics, answer)
		}
		return response, nil, true
	})
	m := w.join(spec{tune: func(c *sarama.Config) { c.RackID = "west" }})
	m.untilCommitted(all(2))
	m.stop()
}
