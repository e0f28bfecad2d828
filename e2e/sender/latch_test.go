package sender

import (
	"context"
	"strings"
	"sync"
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

func TestFirstFailureLatchesForGood(t *testing.T) {
	eachEngine(t, func(t *testing.T, f *fixture) {
		s := f.dial(client{})
		f.deliver(s, single, 0, 5)
		passed := s.Barrier()
		f.refuse(single, kerr.TopicAuthorizationFailed, 1) // the next write would succeed
		first := f.attempt(s, numbered(single, 5))

		for _, err := range []error{first, s.Err(), s.Err(), s.Send(f.ctx, numbered(single, 6)), s.SnapshotState(f.ctx), s.Close(f.ctx)} {
			failure := requireFailure(t, err, classify.Auth, classify.Fatal, "kafka_29")
			assert.True(t, f.engine.has(err, kerr.TopicAuthorizationFailed))
			assert.Equal(t, single, failure.Topic)
			assert.Zero(t, failure.Partition)
		}
		f.await("Failed closes", s.Failed())
		assert.NoError(t, passed.Wait(f.ctx))
		assert.Equal(t, 5, f.stored(single))
	})
}

func TestLatchWakesBlockedCallers(t *testing.T) {
	eachEngine(t, func(t *testing.T, f *fixture) {
		s := f.dial(client{}, producer.WithMaxBufferedBytes(1))
		arrived, release := f.hold(0)
		f.send(s, single, 0, 1)
		f.await("the record is at the broker", arrived)
		woken := make(chan error)
		go func() { woken <- s.Send(f.ctx, numbered(single, 1)) }()
		go func() { woken <- s.SnapshotState(f.ctx) }()
		f.refuse(single, kerr.TopicAuthorizationFailed, 1)
		release()
		for range 2 {
			requireFailure(t, <-woken, classify.Auth, classify.Fatal, "kafka_29")
		}
	})
}

func TestLastRecordFailingAsTheBarrierIsTakenFailsIt(t *testing.T) {
	eachEngine(t, func(t *testing.T, f *fixture) {
		f.refuse(single, kerr.InvalidRecord, -1)
		for range 25 {
			s := f.dial(client{})
			f.send(s, single, 0, 1)
			// Take barriers through the very moment at which the record settles.
			var barriers []*producer.Barrier
			for s.Stats().PendingRecords > 0 {
				barriers = append(barriers, s.Barrier())
				time.Sleep(50 * time.Microsecond)
			}
			require.Error(t, s.Err(), "the record stopped being pending before the latch")
			for _, b := range append(barriers, s.Barrier()) {
				require.True(t, f.engine.has(b.Wait(f.ctx), kerr.InvalidRecord))
			}
			require.Error(t, s.Close(f.ctx))
		}
	})
}

func TestOnlyTheBadRecordIsCalledInvalid(t *testing.T) {
	t.Parallel()
	for name, size := range map[string]int{"refused by the broker": 3000, "refused by Send": 2 << 20} {
		t.Run(name, func(t *testing.T) {
			eachEngine(t, func(t *testing.T, f *fixture) {
				const n, bad = 300, 225
				f.hideSettings()
				f.createTopic("tight", 1, map[string]string{"max.message.bytes": "2000"})
				errs := make([]error, n)
				s := f.dial(client{linger: time.Second}, producer.WithResultCallback(func(r producer.Result) { errs[r.Metadata.(int)] = r.Err }))
				for i := range n {
					r := numbered("tight", i)
					if i == bad {
						r.Value = make([]byte, size)
					}
					if err := s.Send(f.ctx, r); err != nil {
						errs[i] = err
					}
				}
				require.ErrorIs(t, s.Close(f.ctx), producer.ErrInvalidRecord)

				require.ErrorIs(t, errs[bad], producer.ErrInvalidRecord)
				require.Error(t, errs[n-1])
				for i, err := range errs {
					if i != bad && err != nil {
						var cut *producer.CutOffError
						require.ErrorAs(t, err, &cut, "record %d", i)
						require.ErrorIs(t, cut.First, producer.ErrInvalidRecord)
						require.NotErrorIs(t, err, producer.ErrInvalidRecord)
						require.NotEqual(t, classify.Fatal, classify.Classify(err).Disposition)
					}
				}
				assert.Equal(t, 1, strings.Count(f.logged(), "has latched"))
				assert.NotContains(t, f.logged(), "suppressed")
			})
		})
	}
}

func TestBarrierCoversExactlyTheEarlierRecords(t *testing.T) {
	eachEngine(t, func(t *testing.T, f *fixture) {
		s := f.dial(client{manual: true})
		_, releaseFirst := f.hold(0)
		_, releaseLast := f.hold(2)
		require.NoError(t, s.Send(f.ctx, at(0, 0)))
		first := s.Barrier()
		require.NoError(t, s.Send(f.ctx, at(1, 1)))
		second := s.Barrier()
		require.NoError(t, s.Send(f.ctx, at(2, 2)))
		third := s.Barrier()

		f.eventually("the middle record is acknowledged", func() bool { return s.Stats().Acknowledged == 1 })
		assert.ErrorIs(t, first.Wait(ended()), context.Canceled)
		assert.ErrorIs(t, second.Wait(ended()), context.Canceled)
		releaseFirst()
		require.NoError(t, second.Wait(f.ctx))
		require.NoError(t, first.Wait(ended()))
		assert.ErrorIs(t, third.Wait(ended()), context.Canceled)
		releaseLast()
		require.NoError(t, third.Wait(f.ctx), "waits that were given up change nothing")
	})
}

func TestPassedBarrierMeansStored(t *testing.T) {
	eachEngine(t, func(t *testing.T, f *fixture) {
		s := f.dial(client{}, producer.WithMaxBufferedBytes(16<<10))
		var senders sync.WaitGroup
		for worker := range 4 {
			own := "worker" + string(rune('a'+worker))
			f.createTopic(own, brokers, nil)
			senders.Go(func() {
				for i := range 300 {
					assert.NoError(t, s.Send(f.ctx, numbered(own, i)))
					if i%30 == 0 && assert.NoError(t, s.SnapshotState(f.ctx)) {
						assert.Equal(t, i+1, f.stored(own))
					}
				}
			})
		}
		senders.Wait()
		require.NoError(t, s.Close(f.ctx))
		f.requireOnceInOrder("workera", 300)
	})
}

func TestCancelledSendLeavesAHoleWhileTheRestDrains(t *testing.T) {
	eachEngine(t, func(t *testing.T, f *fixture) {
		s := f.dial(client{}, producer.WithMaxBufferedBytes(1))
		_, release := f.hold(0)
		f.send(s, single, 0, 1)
		earlier := s.Barrier()
		require.ErrorIs(t, s.Send(f.timeout(tick), numbered(single, 1)), context.DeadlineExceeded)
		release()

		assert.NoError(t, earlier.Wait(f.ctx))
		assert.ErrorIs(t, s.Send(f.ctx, numbered(single, 2)), producer.ErrSendCancelled)
		assert.ErrorIs(t, s.SnapshotState(f.ctx), producer.ErrSendCancelled)
		assert.Error(t, s.Close(f.ctx))
		assert.Equal(t, []string{"0"}, f.values(single))
	})
}

func TestResultThatNeverComesLatchesUnasked(t *testing.T) {
	eachEngine(t, func(t *testing.T, f *fixture) {
		s := f.dial(client{}, producer.WithDeliveryTimeout(3*time.Second))
		f.hold(0)
		f.send(s, single, 0, 1)
		f.within(3*time.Second, func() { f.await("the sender latches", s.Failed()) })
		requireFailure(t, s.Err(), classify.SourceRead, classify.Retriable, "delivery_timeout")
		assert.ErrorIs(t, s.Err(), producer.ErrDeliveryTimeout)
	})
}

func TestSilentLeaderBehindALiveSeedTimesOutNamingTheTopic(t *testing.T) {
	eachEngine(t, func(t *testing.T, f *fixture) {
		s, err := f.engine.dial(f.ctx, f.ListenAddrs()[1:2], client{},
			producer.WithDeliveryTimeout(3*time.Second), producer.WithLogger(f.log.Logger()))
		require.NoError(t, err)
		f.ports[0].set(frozen)
		f.send(s, single, 0, 1)
		age := s.Stats().OldestPendingAge
		f.eventually("the oldest record ages", func() bool { return s.Stats().OldestPendingAge > age+tick })

		failure := requireFailure(t, s.Close(f.ctx), classify.SourceRead, classify.Retriable, "delivery_timeout")
		assert.Equal(t, single, failure.Topic)
		assert.Contains(t, f.logged(), "delivery has stalled")
	})
}

func TestGapInTheSequenceLatchesAsRetriable(t *testing.T) {
	eachEngine(t, func(t *testing.T, f *fixture) {
		s := f.dial(client{})
		f.deliver(s, single, 0, 5)
		f.refuse(single, kerr.OutOfOrderSequenceNumber, 1)
		requireFailure(t, f.attempt(s, numbered(single, 5)), classify.Unclassified, classify.Retriable, "kafka_45")
		f.deliver(f.dial(client{}), single, 5, 10)
		f.requireOnceInOrder(single, 10)
	})
}

func TestLatchedSenderCutsItsConnectionsAndWritesNoMore(t *testing.T) {
	eachEngine(t, func(t *testing.T, f *fixture) {
		s := f.dial(client{manual: true})
		retries := f.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Produce}, Partitions: []int32{1}, Err: kerr.NotEnoughReplicas, Count: -1})
		for i := range 600 {
			require.NoError(t, s.Send(f.ctx, at(1, i)))
		}
		require.NoError(t, retries.Wait(f.ctx, 2))

		require.ErrorIs(t, s.Send(f.ctx, producer.Record{}), producer.ErrInvalidRecord)
		f.requireNoSocket() // without Close
		f.requireNoGoroutine()
		assert.Zero(t, f.stored(topic))
		assert.Equal(t, producer.Stats{Accepted: 600, Aborted: 600}, s.Stats())
		assert.NotContains(t, f.logged(), "suppressed", "what the abort caused is no failure of its own")
	})
}
