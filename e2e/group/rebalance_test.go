package group

import (
	"context"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/IBM/sarama"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/classify"
	"github.com/pawl/pawl/pipeline"
	"github.com/pawl/pawl/producer"
)

func (m *member) untilStable(members int) {
	m.Helper()
	m.until(fmt.Sprint("the group had settled with ", members), func() bool {
		info := m.GroupInfo(groupID)
		return info != nil && info.State == "Stable" && len(info.Members) == members
	})
}

func TestRebalanceWaitsForTheDrain(t *testing.T) {
	w := newWorld(t)
	stall := w.stall(output)
	w.write(50)
	first := w.join(spec{pipeline: onlyOnDrain})
	first.untilAccepted(partitions * 50)

	second := w.join(spec{pipeline: onlyOnDrain})
	second.until("a rebalance began", func() bool { return w.GroupInfo(groupID).State == "PreparingRebalance" })
	hits := stall.Hits()
	first.until("it had heard of it", func() bool { return stall.Hits() > hits+4 })
	assert.Equal(t, all(0), w.committed())
	stall.Remove()
	second.untilStable(2)
	assert.Equal(t, all(50), w.committed())

	w.write(50)
	second.untilAccepted(partitions / 2 * 50)
	second.stop()
	first.untilAccepted(partitions*50 + partitions/2*50)
	first.stop()
	assert.Equal(t, all(100), w.committed())
	assert.Equal(t, values(0, 100), w.found(output))
}

func TestRebalancesUnderLoadMakeNoDuplicates(t *testing.T) {
	for _, strategy := range []func() sarama.BalanceStrategy{sarama.NewBalanceStrategyRoundRobin, sarama.NewBalanceStrategySticky} {
		t.Run(strategy().Name(), func(t *testing.T) {
			w := newWorld(t)
			w.write(3000)
			var hurry atomic.Bool
			s := spec{
				tune: func(c *sarama.Config) {
					c.Consumer.Group.Rebalance.GroupStrategies = []sarama.BalanceStrategy{strategy()}
				},
				transform: func(ctx context.Context, m *sarama.ConsumerMessage) ([]producer.Record, error) {
					if !hurry.Load() {
						time.Sleep(10 * time.Millisecond) // so that rebalances come in mid-message
					}
					return copyTo(output)(ctx, m)
				},
			}
			old := w.join(s)
			for range 2 {
				old.untilAccepted(10)
				young := w.join(s)
				young.untilAccepted(10)
				old.stop()
				old = young
			}
			hurry.Store(true)
			old.untilCommitted(all(3000))
			old.stop()
			assert.Equal(t, values(0, 3000), w.found(output))
		})
	}
}

func TestContextEndsWithThePartition(t *testing.T) {
	w := newWorld(t)
	w.write(6)
	var calls atomic.Int32
	s := spec{transform: spoil(func(ctx context.Context, m *sarama.ConsumerMessage) ([]producer.Record, error) {
		if calls.Add(1) == 1 {
			<-ctx.Done()
			return nil, ctx.Err()
		}
		return copyTo(output)(ctx, m)
	})}
	first := w.join(s)
	first.untilCommitted([...]int64{6, 3, 6, 6})
	second := w.join(s)
	second.untilCommitted(all(6))
	first.stop()
	second.stop()
	assert.Equal(t, values(0, 6), w.found(output))
}

func impatient(c *sarama.Config) { c.Consumer.Group.Rebalance.Timeout = time.Second }

func TestMemberThatCannotDrainCommitsAndWritesNothingFurther(t *testing.T) {
	w := newWorld(t)
	stall := w.stall(spare)
	w.write(10)
	slow := w.join(spec{transform: copyTo(spare), tune: impatient, pipeline: []pipeline.Option{pipeline.WithMaxRestarts(1)}})
	slow.untilAccepted(partitions * 10)
	old := w.GroupInfo(groupID).Epoch
	late := w.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.OffsetCommit}, Observe: true, Count: -1, When: func(r kmsg.Request) bool {
		commit := r.(*kmsg.OffsetCommitRequest)
		return commit.Generation == old && commit.Topics[0].Partitions[0].Offset > 0
	}})

	// The new member delivers nothing, so any offset of its partitions is the old one's doing.
	idle := w.join(spec{tune: impatient, transform: func(ctx context.Context, _ *sarama.ConsumerMessage) ([]producer.Record, error) {
		<-ctx.Done()
		return nil, nil
	}})
	slow.untilLogged("without a last commit", 1)
	idle.untilStable(2)
	assert.Equal(t, all(0), w.committed())

	stall.Remove()
	moved := func() (n int) {
		for _, offset := range w.committed() {
			n += int(offset)
		}
		return n
	}
	slow.until("it had committed its new share", func() bool { return moved() >= partitions/2*10 })
	assert.Equal(t, partitions/2*10, moved())
	assert.Zero(t, late.Hits())
	assert.Len(t, w.found(spare), partitions/2*10, "it wrote nothing of the partitions that it had lost")
	assert.Equal(t, "partitions_lost", classify.Classify(slow.status().LastFailure).Code)

	idle.stop()
	slow.untilCommitted(all(10))
	slow.stop()
}

func TestEvictionIsNoFailureAndNoProgress(t *testing.T) {
	for _, code := range []*kerr.Error{kerr.IllegalGeneration, kerr.UnknownMemberID, kerr.RebalanceInProgress} {
		t.Run(code.Message, func(t *testing.T) {
			w := newWorld(t)
			w.write(5)
			w.begin()
			refusal := w.fail(kmsg.OffsetCommit, input, code)
			// With a record still on its way, the member would rightly restart with partitions_lost.
			m := w.join(spec{transform: func(context.Context, *sarama.ConsumerMessage) ([]producer.Record, error) { return nil, nil }})
			m.untilLogged("joined the group", 2)
			assert.Empty(t, m.status().Position)
			assert.Zero(t, m.status().UpdatedAt)
			refusal.Remove()
			m.untilCommitted(all(5))
			m.stop()
		})
	}
}

func TestStopThatCannotCommitIsAFailure(t *testing.T) {
	for name, c := range map[string]struct {
		spec    spec
		key     kmsg.Key
		topic   string
		refusal *kerr.Error
		verdict string
	}{
		"grace period": {
			spec{pipeline: []pipeline.Option{pipeline.WithGracePeriod(300 * time.Millisecond)}},
			kmsg.Produce, output, kerr.NotEnoughReplicas, "grace_expired",
		},
		"coordinator away": {
			spec{pipeline: []pipeline.Option{pipeline.WithStoreTimeout(time.Second)}},
			kmsg.OffsetCommit, input, kerr.CoordinatorLoadInProgress, "",
		},
		"rebalance timeout": {spec{tune: impatient}, kmsg.OffsetCommit, input, kerr.CoordinatorLoadInProgress, "drain_timeout"},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			w.write(5)
			w.begin()
			w.fail(c.key, c.topic, c.refusal)
			m := w.join(c.spec)
			m.untilAccepted(partitions * 5)
			m.cancel()
			require.NotErrorIs(t, m.wait(), context.Canceled)
			v := classify.Classify(m.err)
			assert.Equal(t, classify.Retriable, v.Disposition, m.err)
			assert.Contains(t, v.Code, c.verdict)
			assert.Equal(t, all(0), w.committed())
		})
	}
}

func TestStaticMemberIsFencedByItsTwin(t *testing.T) {
	w := newWorld(t)
	w.write(5)
	s := spec{tune: func(c *sarama.Config) { c.Consumer.Group.InstanceId = "host-1" }}
	first := w.join(s)
	first.untilCommitted(all(5))
	second := w.join(s)
	first.fails(pawl.CodeSourceFailed, "kafka_82", classify.Fatal)
	w.write(5)
	second.untilCommitted(all(10))
	second.stop()
}

// The next owner may start as soon as the coordinator has the request, however late its answer is.
func TestMemberWritesNothingOnceItHasAskedToLeave(t *testing.T) {
	w := newWorld(t)
	w.begin()
	w.fail(kmsg.OffsetCommit, input, kerr.GroupAuthorizationFailed) // which cuts the drain short
	w.write(1)
	m := w.join(spec{pipeline: onlyOnDrain})
	m.until("the first records were acknowledged", func() bool { return m.status().Sender.Acknowledged == partitions })
	stall := w.stall(output)
	w.write(1)
	m.untilAccepted(2 * partitions)

	leaving := make(chan struct{})
	w.ControlKey(kmsg.LeaveGroup.Int16(), func(kmsg.Request) (kmsg.Response, error, bool) {
		w.DropControl()
		w.SleepControl(func() {
			time.Sleep(4 * retry) // for a request that was under way
			close(leaving)
			time.Sleep(2 * time.Second)
		})
		return nil, nil, false
	})
	m.cancel()
	<-leaving
	stall.Remove()
	require.ErrorIs(t, m.wait(), sarama.ErrGroupAuthorizationFailed)
	assert.Equal(t, values(0, 1), w.found(output))
}

// Kafka gives a static member its old share again, without a rebalance.
func TestStaticLeaderFindsPartitionsThatWereAddedWhileItWasAway(t *testing.T) {
	w := newWorld(t)
	w.write(1)
	s := spec{tune: func(c *sarama.Config) { c.Consumer.Group.InstanceId = "host-1" }}
	m := w.join(s)
	m.untilCommitted(all(1))
	m.stop()
	generation := w.GroupInfo(groupID).Epoch

	w.write(1)
	m = w.join(s)
	m.untilCommitted(all(2))
	m.stop()
	assert.Equal(t, generation, w.GroupInfo(groupID).Epoch, "a mere restart costs no rebalance")

	_, err := kadm.NewClient(w.client()).CreatePartitions(t.Context(), 1, input)
	require.NoError(t, err)
	require.NoError(t, w.client().ProduceSync(t.Context(), &kgo.Record{Topic: input, Partition: partitions}).FirstErr())
	m = w.join(s)
	m.untilAccepted(1)
	m.stop()
}
