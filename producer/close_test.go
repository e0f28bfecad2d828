package producer_test

import (
	"context"
	"io"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pawl/pawl/mocks"
	"github.com/pawl/pawl/producer"
)

func TestCloseWaitsForAcceptedRecords(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, held := mocks.NewProducer(t)
		send(t, s, 1)
		first := background(func() error { return s.Close(t.Context()) })
		second := background(func() error { return s.Close(t.Context()) })
		assert.Empty(t, first)

		held.Ack(0)
		assert.NoError(t, <-first)
		assert.NoError(t, <-second)
		assert.NoError(t, s.Close(cancelled()))
		assert.NoError(t, s.SnapshotState(t.Context()))
	})
}

func TestRecordRefusedByCloseFailsLaterBarriers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, held := mocks.NewProducer(t, producer.WithMaxBufferedBytes(1))
		send(t, s, 1)
		before := s.Barrier()
		blocked := background(func() error { return s.Send(t.Context(), record(1)) })
		closing := background(func() error { return s.Close(t.Context()) })
		requireLatched(t, <-blocked, producer.ErrClosed)
		held.Ack(0)

		assert.NoError(t, <-closing)
		assert.NoError(t, before.Wait(t.Context()))
		requireLatched(t, s.SnapshotState(t.Context()), producer.ErrClosed)
		requireLatched(t, s.Send(t.Context(), record(2)), producer.ErrClosed)
	})
}

func TestCloseAbortsWhenItsContextEndsAndFailsWaitingBarriers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var results []producer.Result
		s, held := mocks.NewProducer(t, quiet, producer.WithResultCallback(func(r producer.Result) { results = append(results, r) }))
		send(t, s, 3)
		held.Ack(1)
		waiting := background(func() error { return s.SnapshotState(t.Context()) })

		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		start := time.Now()
		err := s.Close(ctx)
		assert.Less(t, time.Since(start), 2*time.Second)
		requireLatched(t, err, context.DeadlineExceeded)
		assert.ErrorContains(t, err, "unconfirmed records: 2")
		others := <-waiting
		requireLatched(t, others, producer.ErrAborted)
		assert.NotErrorIs(t, others, context.DeadlineExceeded)

		require.Len(t, results, 3)
		assert.Equal(t, producer.Result{Metadata: 1, Topic: "orders"}, results[0])
		for i, metadata := range []int{0, 2} {
			got := results[i+1]
			requireLatched(t, got.Err, s.Err())
			assert.Equal(t, producer.Result{Metadata: metadata, Topic: "orders", Partition: -1, Offset: -1, Err: got.Err}, got)
		}
	})
}

func TestCloseWithoutADeadlineEndsAtTheDeliveryTimeout(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, held := mocks.NewProducer(t, quiet)
		send(t, s, 2)
		held.Ack(0)
		requireLatched(t, s.Close(context.Background()), producer.ErrDeliveryTimeout)
		assert.Equal(t, producer.Stats{Accepted: 2, Acknowledged: 1, Aborted: 1}, s.Stats())
	})
}

func TestSuccessIsReportedBeforeItsBarrierPasses(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var b *producer.Barrier
		passedEarly := true
		s, held := mocks.NewProducer(t, producer.WithResultCallback(func(producer.Result) { passedEarly = isClosed(b.Done()) }))
		send(t, s, 1)
		b = s.Barrier()
		held.Ack(0)
		assert.False(t, passedEarly)
	})
}

func TestPanicInTheCallbackLatches(t *testing.T) {
	s, held := mocks.NewProducer(t, quiet, producer.WithResultCallback(func(producer.Result) { panic("secret") }))
	send(t, s, 1)
	held.Ack(0)

	err := s.SnapshotState(t.Context())
	assert.ErrorContains(t, err, "the result callback panicked")
	assert.ErrorContains(t, err, "close_test.go")
	assert.NotContains(t, err.Error(), "secret")
}

// Senders, barriers, a failure and Close race. Whatever happens, each accepted
// record has one result, and a barrier that passes has all of its records.
func TestEveryMethodBesideEveryOther(t *testing.T) {
	for seed := range uint64(100) {
		rng := rand.New(rand.NewPCG(seed, 0))
		failAt, closeAt, seen := rng.Int64N(400), rng.Int64N(300), atomic.Int64{}
		closing := make(chan struct{})
		cluster := mocks.NewCluster()
		cluster.FailRecords(func(producer.Record) error {
			n := seen.Add(1) - 1
			if n == closeAt {
				close(closing)
			}
			if n == failAt {
				return io.EOF
			}
			return nil
		})
		var accepted, results atomic.Uint64
		var acked [4]atomic.Int64
		s, err := cluster.Dial(t.Context(), quiet, producer.WithMaxBufferedBytes(1+rng.IntN(20_000)),
			producer.WithResultCallback(func(r producer.Result) {
				results.Add(1)
				if worker, _ := r.Metadata.(int); r.Err == nil {
					acked[worker].Add(1)
				}
			}))
		require.NoError(t, err)

		var workers sync.WaitGroup
		for w := range acked {
			workers.Go(func() {
				for tried := int64(1); ; tried++ {
					if s.Send(t.Context(), record(w)) == nil {
						accepted.Add(1)
					}
					if tried%7 == 0 {
						if s.SnapshotState(t.Context()) != nil {
							return
						}
						assert.Equal(t, tried, acked[w].Load(), "seed %d", seed)
					}
				}
			})
		}
		select {
		case <-closing:
		case <-s.Failed():
		}
		ctx := t.Context()
		if seed%2 == 0 {
			ctx = cancelled()
		}
		err = s.Close(ctx)
		workers.Wait()

		st := s.Stats()
		require.Equal(t, accepted.Load(), st.Accepted, "seed %d", seed)
		require.Equal(t, st.Accepted, results.Load(), "seed %d", seed)
		require.Equal(t, st.Accepted, st.Acknowledged+st.Failed+st.Aborted, "seed %d", seed)
		require.True(t, err != nil || st.Accepted == st.Acknowledged, "seed %d", seed)
	}
}
