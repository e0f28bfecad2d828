package producer_test

import (
	"context"
	"io"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pawl/pawl/mocks"
	"github.com/pawl/pawl/producer"
)

func TestBarrierCoversExactlyTheRecordsBeforeIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, held := mocks.NewProducer(t, quiet)
		require.NoError(t, s.SnapshotState(t.Context()), "nothing was sent")
		send(t, s, 2)
		first := s.Barrier()
		send(t, s, 1)
		second := s.Barrier()
		send(t, s, 1)

		held.Ack(2, 1)
		assert.False(t, isClosed(first.Done()))
		assert.False(t, isClosed(second.Done()), "barriers pass in order")
		held.Ack(0)
		assert.True(t, isClosed(first.Done()))
		assert.True(t, isClosed(second.Done()))

		held.Fail(3, io.EOF)
		assert.NoError(t, first.Wait(t.Context()), "a barrier that has passed stays passed")
		assert.NoError(t, second.Wait(cancelled()))
	})
}

func TestSuccessAfterTheLatchPassesNoBarrier(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, held := mocks.NewProducer(t, quiet)
		send(t, s, 1)
		b := s.Barrier()
		send(t, s, 1)
		waiting := background(func() error { return b.Wait(t.Context()) })

		held.Fail(1, io.EOF)
		requireLatched(t, <-waiting, io.EOF)
		held.Ack(0)
		requireLatched(t, b.Wait(t.Context()), io.EOF)
	})
}

func TestGivingUpAWaitChangesNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, held := mocks.NewProducer(t)
		send(t, s, 1)
		b := s.Barrier()
		requireLatched(t, b.Wait(cancelled()), context.Canceled)

		held.Ack(0)
		assert.NoError(t, b.Wait(t.Context()))
		assert.NoError(t, s.Close(t.Context()))
	})
}

func TestCancelledSendLeavesAHole(t *testing.T) {
	for name, cancelSend := range map[string]func(*producer.NonTransactionalSender) error{
		"before it began": func(s *producer.NonTransactionalSender) error { return s.Send(cancelled(), record(1)) },
		"while it waited": func(s *producer.NonTransactionalSender) error {
			ctx, cancel := context.WithCancel(context.Background())
			blocked := background(func() error { return s.Send(ctx, record(1)) })
			cancel()
			return <-blocked
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s, held := mocks.NewProducer(t, producer.WithMaxBufferedBytes(1))
				send(t, s, 1)
				before := s.Barrier()
				requireLatched(t, cancelSend(s), context.Canceled)
				held.Ack(0)

				assert.NoError(t, before.Wait(t.Context()))
				assert.True(t, isClosed(s.Failed()))
				for _, others := range []error{s.Err(), s.SnapshotState(t.Context()), s.Send(t.Context(), record(2)), s.Close(t.Context())} {
					requireLatched(t, others, producer.ErrSendCancelled)
					assert.NotErrorIs(t, others, context.Canceled)
				}
				assert.Equal(t, producer.Stats{Accepted: 1, Acknowledged: 1}, s.Stats())
			})
		})
	}
}

func TestFailureAfterAHoleFailsEarlierBarriersWithItsOwnCause(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, held := mocks.NewProducer(t, quiet)
		send(t, s, 1)
		before := s.Barrier()
		require.Error(t, s.Send(cancelled(), record(1)))
		held.Fail(0, io.EOF)

		requireLatched(t, before.Wait(t.Context()), io.EOF)
		requireLatched(t, s.Err(), producer.ErrSendCancelled)
		requireLatched(t, s.Close(t.Context()), io.EOF)
	})
}

func TestFullBufferBlocksAndAdmitsInOrder(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const limit = 2000
		s, held := mocks.NewProducer(t, producer.WithMaxBufferedBytes(limit))
		send(t, s, 2)
		large := background(func() error {
			return s.Send(t.Context(), producer.Record{Topic: "orders", Value: make([]byte, 100_000), Metadata: "large"})
		})
		small := background(func() error { return s.Send(t.Context(), record(3)) })
		assert.LessOrEqual(t, s.Stats().PendingBytes, limit)
		before := s.Barrier()

		held.Ack(0)
		synctest.Wait()
		assert.Empty(t, small, "a small record must not starve a large one")
		held.Ack(1)
		require.NoError(t, <-large, "an empty buffer admits any record")
		assert.NoError(t, before.Wait(t.Context()), "a blocked Send is not covered")
		assert.Equal(t, "large", held.Record(2).Metadata)
		assert.Empty(t, small)
		held.Ack(2)
		require.NoError(t, <-small)
		held.Ack(3)
		assert.NoError(t, s.Close(t.Context()))
	})
}

func TestLatchWakesABlockedSend(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, held := mocks.NewProducer(t, quiet, producer.WithMaxBufferedBytes(1))
		send(t, s, 1)
		blocked := background(func() error { return s.Send(t.Context(), record(1)) })
		held.Fail(0, io.EOF)
		requireLatched(t, <-blocked, io.EOF)
	})
}

func TestWaitingForRoomCountsTowardsTheDeliveryTimeout(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, held := mocks.NewProducer(t, quiet, producer.WithMaxBufferedBytes(1), producer.WithDeliveryTimeout(time.Minute))
		start := time.Now()
		send(t, s, 1)
		second := background(func() error { return s.Send(t.Context(), record(1)) })
		third := background(func() error { return s.Send(t.Context(), record(2)) })
		time.Sleep(50 * time.Second)
		held.Ack(0)

		require.NoError(t, <-second)
		requireLatched(t, <-third, producer.ErrDeliveryTimeout)
		assert.Equal(t, time.Minute, time.Since(start))
	})
}

func TestManyBarriersWatchedNewestFirstPassInOrder(t *testing.T) {
	const n = 100_000
	cluster, sent := mocks.NewCluster(), make(chan struct{})
	cluster.FailRecords(func(r producer.Record) error {
		if <-sent; r.Metadata == n/2 {
			return io.EOF
		}
		return nil
	})
	s, err := cluster.Dial(t.Context(), quiet, producer.WithMaxBufferedBytes(1<<30))
	require.NoError(t, err)
	barriers, done := make([]*producer.Barrier, n), make([]<-chan struct{}, n)
	for i := range barriers {
		require.NoError(t, s.Send(t.Context(), producer.Record{Topic: "t", Metadata: i}))
		barriers[i] = s.Barrier()
	}
	for i, b := range slices.Backward(barriers) {
		done[i] = b.Done()
	}
	close(sent)
	for i, b := range barriers {
		<-done[i]
		require.Equal(t, i >= n/2, b.Wait(t.Context()) != nil, "barrier %d", i)
	}
	require.Error(t, s.Close(t.Context()))
}
