package sender

import (
	"errors"
	"net"
	"os"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/pawl/pawl/classify"
	"github.com/pawl/pawl/producer"
)

// outage outlasts the clients' own retries, and the three lookups that open sarama's breaker.
const outage = 2500 * time.Millisecond

// rideOut checks that s waits through the fault that mend ends, says why, and
// then delivers the records 100 to 299 after the 100 that it has delivered.
func (f *fixture) rideOut(s *producer.NonTransactionalSender, mend func()) (cause error) {
	f.t.Helper()
	f.send(s, topic, 100, 200)
	f.eventually("the stall is old, and logged with a cause", func() bool {
		require.NoError(f.t, s.Err())
		return s.Stats().OldestPendingAge > outage && strings.Contains(f.logged(), "delivery has stalled; retrying")
	})
	cause = s.Stats().LastCause
	f.send(s, topic, 200, 300)
	mend()
	require.NoError(f.t, s.SnapshotState(f.ctx))
	require.NoError(f.t, s.Close(f.ctx))
	f.requireOnceInOrder(topic, 300)
	return cause
}

func TestRidesOutAllBrokersDown(t *testing.T) {
	eachEngine(t, func(_ *testing.T, f *fixture) {
		s := f.dial(client{})
		f.deliver(s, topic, 0, 100)
		f.set(down)
		_ = f.rideOut(s, func() { f.set(healthy) })
	})
}

func TestRidesOutAnOutageBeforeTheFirstRecord(t *testing.T) {
	eachEngine(t, func(_ *testing.T, f *fixture) {
		f.deliver(f.dial(client{}), topic, 0, 100)
		s := f.dial(client{})
		f.set(down)
		_ = f.rideOut(s, func() { f.set(healthy) })
	})
}

func TestRidesOutAFailingDialer(t *testing.T) {
	t.Parallel()
	for name, failure := range map[string]error{
		"refused": &net.OpError{Op: "dial", Net: "tcp", Err: os.NewSyscallError("connect", syscall.ECONNREFUSED)},
		"proxy":   errors.New("the tunnel is down"),
	} {
		t.Run(name, func(t *testing.T) {
			eachEngine(t, func(t *testing.T, f *fixture) {
				var failing atomic.Bool
				s := f.dial(client{dialer: func(network, address string) (net.Conn, error) {
					if failing.Load() {
						return nil, failure
					}
					return net.Dial(network, address)
				}})
				f.deliver(s, topic, 0, 100)
				failing.Store(true)
				f.cut()
				assert.ErrorIs(t, f.rideOut(s, func() { failing.Store(false) }), failure)
			})
		})
	}
}

func TestRidesOutTooFewReplicas(t *testing.T) {
	eachEngine(t, func(t *testing.T, f *fixture) {
		s := f.dial(client{})
		f.deliver(s, topic, 0, 100)
		cause := f.rideOut(s, f.refuse(topic, kerr.NotEnoughReplicas, -1).Remove)
		assert.ErrorContains(t, cause, `leader of topic "orders"`)
		assert.Equal(t, classify.Retriable, classify.Classify(cause).Disposition)
	})
}

func TestRidesOutAppendsThatTimeOut(t *testing.T) {
	eachEngine(t, func(t *testing.T, f *fixture) {
		s := f.dial(client{})
		f.deliver(s, topic, 0, 100)
		cause := f.rideOut(s, f.refuse(topic, kerr.RequestTimedOut, -1).Remove)
		assert.ErrorContains(t, cause, `leader of topic "orders"`)
	})
}

// orphan leaves a partition of topic without a leader.
func (f *fixture) orphan(partition int32) (mend func()) {
	only := []int32{partition}
	return f.Fault(
		kfake.Fault{Keys: []kmsg.Key{kmsg.Produce}, Topic: topic, Partitions: only, Err: kerr.NotLeaderForPartition, Count: -1},
		kfake.Fault{Keys: []kmsg.Key{kmsg.Metadata}, Topic: topic, Partitions: only, Err: kerr.LeaderNotAvailable, Count: -1},
	).Remove
}

func TestRidesOutALeaderlessPartition(t *testing.T) {
	eachEngine(t, func(t *testing.T, f *fixture) {
		s := f.dial(client{})
		f.deliver(s, topic, 0, 100)
		cause := f.rideOut(s, f.orphan(1))
		assert.True(t, f.engine.has(cause, kerr.LeaderNotAvailable), "%v", cause)
	})
}

func TestLeaderMoveBesideALeaderlessSibling(t *testing.T) {
	eachEngine(t, func(t *testing.T, f *fixture) {
		s := f.dial(client{manual: true})
		require.NoError(t, f.attempt(s, at(0, 0)))
		mend := f.orphan(1)
		require.NoError(t, s.Send(f.ctx, at(1, 1)))
		for i := 2; i < 8; i++ {
			require.NoError(t, f.MoveTopicPartition(topic, 0, int32(i%brokers)))
			require.NoError(t, s.Send(f.ctx, at(0, i)))
			f.eventually("the sibling's record is acknowledged", func() bool {
				require.NoError(t, s.Err())
				return s.Stats().PendingRecords == 1
			})
		}
		mend()
		require.NoError(t, s.Close(f.ctx))
		f.requireOnceInOrder(topic, 8)
	})
}

func TestRidesOutAFrozenLeaderThatIsReplaced(t *testing.T) {
	eachEngine(t, func(t *testing.T, f *fixture) {
		s := f.dial(client{}, producer.WithDeliveryTimeout(20*time.Second))
		f.deliver(s, topic, 0, 100)
		f.ports[0].set(frozen)
		f.send(s, topic, 100, 200)
		require.NoError(t, f.MoveTopicPartition(topic, 0, 1))
		require.NoError(t, s.Close(f.ctx))
		f.ports[0].set(healthy)
		f.requireOnceInOrder(topic, 200)
	})
}

// storm sends n records through leader moves, cut connections, lost replies and
// retriable codes, with the same buffer for all of them.
func (f *fixture) storm(s *producer.NonTransactionalSender, n int) {
	f.t.Helper()
	faults := []func(){
		f.ShufflePartitionLeaders,
		f.cut,
		func() { f.refuse(topic, kerr.NotLeaderForPartition, 2) },
		func() { f.set(mute) },
		func() { f.set(healthy) },
		func() { f.refuse(topic, kerr.NotEnoughReplicasAfterAppend, 2) },
	}
	var buffer []byte
	for i := range n {
		r := numbered(topic, i)
		buffer = append(buffer[:0], r.Value...)
		r.Key, r.Value = buffer, buffer
		require.NoError(f.t, s.Send(f.ctx, r))
		if i%50 == 49 {
			faults[i/50%len(faults)]()
			time.Sleep(2 * tick) // for the fault to meet some records
		}
	}
	clear(buffer)
	f.set(healthy)
	require.NoError(f.t, s.Close(f.ctx))
}

func TestOnceAndInOrderThroughRetries(t *testing.T) {
	eachEngine(t, func(t *testing.T, f *fixture) {
		const n = 3000
		var heard results
		f.storm(f.dial(client{maxBytes: 600}, heard.option()), n)
		f.requireOnceInOrder(topic, n)
		for _, r := range heard.byNumber(t, n) {
			require.NoError(t, r.Err)
		}
	})
}

func TestNothingMissingThroughRetriesWithoutIdempotence(t *testing.T) {
	eachEngine(t, func(t *testing.T, f *fixture) {
		const n = 1200
		ids := f.observe(kmsg.InitProducerID)
		f.storm(f.dial(client{}, producer.WithoutIdempotence()), n)
		distinct := map[string]bool{}
		for _, value := range f.values(topic) {
			distinct[value] = true
		}
		assert.Len(t, distinct, n)
		assert.Zero(t, ids.Hits())
	})
}

func TestRetriedBatchArrivesBeforeTheQueuedOne(t *testing.T) {
	t.Parallel()
	for name, fault := range map[string]func(*fixture){
		"not leader":         func(f *fixture) { require.NoError(f.t, f.MoveTopicPartition(single, 0, 1)) },
		"dropped connection": func(f *fixture) { f.cut() },
	} {
		t.Run(name, func(t *testing.T) {
			eachEngine(t, func(t *testing.T, f *fixture) {
				s := f.dial(client{})
				f.deliver(s, single, 0, 1)
				arrived, release := f.hold(0)
				f.send(s, single, 1, 2)
				f.await("the first batch is at the broker", arrived)
				f.send(s, single, 2, 10)
				fault(f)
				release()
				require.NoError(t, s.Close(f.ctx))
				f.requireOnceInOrder(single, 10)
			})
		})
	}
}

func TestIdleConnectionsDroppedBetweenBurstsRecoverUnseen(t *testing.T) {
	eachEngine(t, func(t *testing.T, f *fixture) {
		s := f.dial(client{})
		for burst := range 5 {
			f.deliver(s, topic, burst*50, burst*50+50)
			f.cut()
		}
		require.NoError(t, s.Close(f.ctx))
		f.requireOnceInOrder(topic, 250)
		assert.NotContains(t, f.logged(), "level=ERROR")
	})
}

func TestAppendWhoseReplyIsDroppedIsSentAgain(t *testing.T) {
	eachEngine(t, func(t *testing.T, f *fixture) {
		s := f.dial(client{})
		f.deliver(s, single, 0, 1)
		writes := f.observe(kmsg.Produce)
		f.ports[0].set(mute)
		f.send(s, single, 1, 2)
		f.eventually("the record is appended, and the connection lost", func() bool {
			return f.stored(single) == 2 && s.Stats().LastCause != nil
		})
		assert.Equal(t, 1, s.Stats().PendingRecords, "an unknown outcome is no acknowledgement")
		f.ports[0].set(healthy)
		require.NoError(t, s.Close(f.ctx))
		assert.GreaterOrEqual(t, writes.Hits(), 2)
		f.requireOnceInOrder(single, 2)
	})
}

func TestProgressIgnoresOffsets(t *testing.T) {
	eachEngine(t, func(t *testing.T, f *fixture) {
		s := f.dial(client{}, producer.WithoutIdempotence()) // the broker misses the records that it only answers
		f.deliver(s, single, 0, 10)
		f.answer(func(p *kmsg.ProduceResponseTopicPartition) { p.BaseOffset = 0 })
		f.deliver(s, single, 10, 11)
		f.answer(func(p *kmsg.ProduceResponseTopicPartition) { p.BaseOffset = -1 })
		f.deliver(s, single, 11, 12)

		f.answer(func(p *kmsg.ProduceResponseTopicPartition) { p.ErrorCode, p.BaseOffset = kerr.InvalidRecord.Code, 1000 })
		requireFailure(t, f.attempt(s, numbered(single, 12)), classify.Unclassified, classify.Fatal, "kafka_87")
		assert.EqualValues(t, 12, s.Stats().Acknowledged)
	})
}

func TestTopicThatAppearsLateIsWaitedFor(t *testing.T) {
	eachEngine(t, func(t *testing.T, f *fixture) {
		s := f.dial(client{})
		f.send(s, "late", 0, 10)
		f.eventually("the topic is missed", func() bool { return f.engine.has(s.Stats().LastCause, kerr.UnknownTopicOrPartition) })
		f.createTopic("late", 2, nil)
		require.NoError(t, s.Close(f.ctx))
		f.requireOnceInOrder("late", 10)
	})
}

func TestDialWaitsForAProducerID(t *testing.T) {
	eachEngine(t, func(t *testing.T, f *fixture) {
		loading := f.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.InitProducerID}, Err: kerr.CoordinatorLoadInProgress, Count: 5})
		f.deliver(f.dial(client{}), topic, 0, 10)
		assert.Equal(t, 5, loading.Hits())
	})
}

func TestDialPassesOverADeadSeed(t *testing.T) {
	eachEngine(t, func(t *testing.T, f *fixture) {
		s, err := f.engine.dial(f.ctx, []string{closedPort(t), f.ListenAddrs()[0], closedPort(t)}, client{})
		require.NoError(t, err)
		f.deliver(s, topic, 0, 10)
		require.NoError(t, s.Close(f.ctx))
	})
}
