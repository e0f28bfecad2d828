package group

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/IBM/sarama"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/classify"
	"github.com/pawl/pawl/group"
	"github.com/pawl/pawl/pipeline"
	"github.com/pawl/pawl/producer"
)

func outageTimeout(d time.Duration) []group.Option { return []group.Option{group.WithOutageTimeout(d)} }

// apart moves the whole input to the broker that is not the coordinator.
func (w *world) apart() {
	for p := range int32(partitions) {
		require.NoError(w, w.MoveTopicPartition(input, p, 1-w.CoordinatorFor(groupID)))
	}
}

func TestContextEndsWhenTheCoordinatorIsSilent(t *testing.T) {
	w := newWorld(t)
	w.apart()
	w.write(1)
	var waiting atomic.Int32
	m := w.join(spec{
		tune: func(c *sarama.Config) {
			c.Consumer.Group.Session.Timeout, c.Net.ReadTimeout = 2*time.Second, time.Hour
		},
		transform: func(ctx context.Context, _ *sarama.ConsumerMessage) ([]producer.Record, error) {
			waiting.Add(1)
			defer waiting.Add(-1)
			<-ctx.Done()
			return nil, nil
		},
	})
	m.until("every partition was at work", func() bool { return waiting.Load() == partitions })
	w.silence(kmsg.Heartbeat)
	m.untilLogged("accepted no heartbeat", 1)
	m.until("every context had ended", func() bool { return waiting.Load() == 0 })
	m.stop()
	assert.Equal(t, all(0), w.committed())
}

func TestSilentLeaderIsAnOutage(t *testing.T) {
	w := newWorld(t)
	w.apart()
	w.write(2)
	m := w.join(spec{source: outageTimeout(time.Second), tune: func(c *sarama.Config) { c.Net.ReadTimeout = 3 * time.Second }})
	m.untilCommitted(all(2))
	w.silence(kmsg.Fetch)
	require.ErrorIs(t, m.wait(), pawl.ErrSourceFailed)
	assert.ErrorContains(t, m.err, "fetching")
	assert.Equal(t, classify.Retriable, classify.Classify(m.err).Disposition)
}

func TestFetchThatKeepsFailingIsAnOutage(t *testing.T) {
	w := newWorld(t)
	w.write(2)
	m := w.join(spec{source: outageTimeout(2 * time.Second)})
	m.untilCommitted(all(2))
	w.fail(kmsg.Fetch, input, kerr.NotLeaderForPartition, 1)
	m.fails(pawl.CodeSourceFailed, "kafka_6", classify.Retriable)
	assert.EqualValues(t, 1, m.failure.Partition)
}

func TestDropsOnIdlePartitionsDoNotAddUp(t *testing.T) {
	const timeout = 3 * time.Second
	w := newWorld(t)
	w.apart()
	w.write(2)
	m := w.join(spec{source: outageTimeout(timeout)})
	m.untilCommitted(all(2))
	var drops atomic.Int32
	var served atomic.Int32
	w.ControlKey(kmsg.Fetch.Int16(), func(kmsg.Request) (kmsg.Response, error, bool) {
		w.KeepControl()
		if drops.Add(-1) < 0 {
			served.Add(1)
		} else {
			return nil, errors.New("dropped"), true
		}
		return nil, nil, false
	})
	for began := time.Now(); time.Since(began) < 2*timeout; {
		drops.Store(5) // more than the client repeats by itself
		m.until("a fetch was dropped", func() bool { return drops.Load() <= 0 })
		seen := served.Load()
		m.until("the partitions were fetched", func() bool { return served.Load() >= seen+2 })
	}
	m.stop()
}

// orphan makes the metadata show no leader for partition 1, until heal is called.
func (w *world) orphan(code *kerr.Error) (heal func()) {
	full, err := kmsg.NewPtrMetadataRequest().RequestWith(w.Context(), w.client())
	require.NoError(w, err)
	topic := full.Topics[slices.IndexFunc(full.Topics, func(t kmsg.MetadataResponseTopic) bool { return *t.Topic == input })]
	topic.Partitions = slices.Clone(topic.Partitions)
	for i := range topic.Partitions {
		if p := &topic.Partitions[i]; p.Partition == 1 {
			p.Leader, p.ErrorCode = -1, code.Code
		}
	}
	var healed atomic.Bool
	w.ControlKey(kmsg.Metadata.Int16(), func(r kmsg.Request) (kmsg.Response, error, bool) {
		w.KeepControl()
		asked := r.(*kmsg.MetadataRequest).Topics
		if healed.Load() || len(asked) != 1 || asked[0].Topic == nil || *asked[0].Topic != input {
			return nil, nil, false
		}
		response := r.ResponseKind().(*kmsg.MetadataResponse)
		response.Brokers, response.ControllerID, response.Topics = full.Brokers, full.ControllerID, []kmsg.MetadataResponseTopic{topic}
		return response, nil, true
	})
	return func() { healed.Store(true) }
}

func TestLeaderlessPartitionWaitsAlone(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		code  *kerr.Error
		start group.Edge
		first int64
	}{
		"no leader":   {kerr.LeaderNotAvailable, group.Oldest, 0},
		"no listener": {kerr.ListenerNotFound, group.Oldest, 0},
		"newest":      {kerr.LeaderNotAvailable, group.Newest, 2},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			w.write(2)
			heal := w.orphan(c.code)
			m := w.join(spec{source: []group.Option{group.WithStart(c.start)}})
			m.untilCommitted([...]int64{2, 0, 2, 2})
			heal()
			m.untilCommitted(all(2))
			w.write(1)
			m.untilCommitted(all(3))
			m.stop()
			assert.Equal(t, values(c.first, 3), w.found(output))
		})
	}
}

func TestLeaderlessPartitionIsAnOutage(t *testing.T) {
	w := newWorld(t)
	w.orphan(kerr.ListenerNotFound)
	m := w.join(spec{source: outageTimeout(time.Second)})
	m.fails(pawl.CodeSourceFailed, "kafka_5", classify.Retriable)
	assert.EqualValues(t, 1, m.failure.Partition)
}

// A rebalance, too, can drop a silent member, so the shorter timeout counts.
func TestMemberStartsNoWriteAfterItsSessionTimeout(t *testing.T) {
	t.Parallel()
	for name, timeouts := range map[string][2]time.Duration{"session": {2 * time.Second, time.Hour}, "rebalance": {4 * time.Minute, 2 * time.Second}} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			w.stall(output)
			w.write(1)
			m := w.join(spec{tune: func(c *sarama.Config) {
				c.Consumer.Group.Session.Timeout, c.Consumer.Group.Rebalance.Timeout, c.Net.ReadTimeout = timeouts[0], timeouts[1], time.Hour
			}})
			m.untilAccepted(partitions)
			w.silence(kmsg.Heartbeat)
			m.fails(pawl.CodeProduceDataFailed, "partitions_lost", classify.Retriable)
		})
	}
}

func TestMemberWithNothingToWriteLosesItsSessionWithoutARestart(t *testing.T) {
	w := newWorld(t)
	w.begin()
	w.write(1)
	chatty := producer.NewConfig() // the guard is asked about every request, not only those with records
	chatty.Metadata.RefreshFrequency = 20 * time.Millisecond
	commits := w.fail(kmsg.OffsetCommit, "", kerr.CoordinatorLoadInProgress)
	m := w.join(spec{
		sender: chatty, pipeline: []pipeline.Option{pipeline.WithStoreTimeout(time.Second)},
		tune: func(c *sarama.Config) { c.Consumer.Group.Session.Timeout = 2 * time.Second },
	})
	m.until("Kafka had every record", func() bool { return m.status().Sender.Acknowledged == partitions })
	heartbeats := w.fail(kmsg.Heartbeat, "", kerr.CoordinatorLoadInProgress)
	sessionEnds := time.Now().Add(2500 * time.Millisecond)
	m.until("its session had timed out", func() bool { return time.Now().After(sessionEnds) })
	heartbeats.Remove()
	commits.Remove()
	m.untilCommitted(all(1))
	m.stop()
}

func TestOneSilentConnectionDoesNotCostTheSession(t *testing.T) {
	w := newWorld(t)
	m := w.join(spec{tune: func(c *sarama.Config) { c.Consumer.Group.Session.Timeout, c.Net.ReadTimeout = 4*time.Second, time.Hour }})
	w.write(1)
	m.untilCommitted(all(1))
	var own atomic.Int32
	w.ControlKey(kmsg.Heartbeat.Int16(), func(kmsg.Request) (kmsg.Response, error, bool) {
		w.KeepControl()
		return nil, nil, own.Add(1) == 1
	})
	m.until("its heartbeats went on", func() bool { return own.Load() > 2 })
	m.stop()
	assert.Len(t, m.log.With("joined the group"), 1)
}
