package pipeline_test

import (
	"context"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/IBM/sarama"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pawl/pawl/checkpoint"
	"github.com/pawl/pawl/mocks"
	"github.com/pawl/pawl/pipeline"
)

// replica runs r with standby. stop ends it, and requires a clean stop.
func (r *rig) replica(read readFunc, opts ...pipeline.Option) (stop func()) {
	ctx, cancel := context.WithCancel(r.t.Context())
	done := r.start(ctx, read, append(opts, pipeline.WithStandby())...)
	return func() {
		cancel()
		assert.Equal(r.t, context.Canceled, <-done)
	}
}

// reaches returns how long r takes to be in state.
func (r *rig) reaches(state pipeline.State) time.Duration {
	start := time.Now()
	for r.status().State != state {
		require.Less(r.t, time.Since(start), time.Hour, "it is %s, and not %s", r.status().State, state)
		time.Sleep(10 * time.Millisecond)
	}
	return time.Since(start)
}

func (r *rig) ready() bool {
	answer := httptest.NewRecorder()
	r.pipeline.ServeHTTP(answer, httptest.NewRequest(http.MethodGet, "/readyz", nil))
	return answer.Code == http.StatusOK
}

// partitioned is one process's way to the store, which can be cut.
type partitioned struct {
	checkpoint.Store
	cut atomic.Bool
}

func (p *partitioned) Get(ctx context.Context, key string) ([]byte, string, error) {
	if p.cut.Load() {
		return nil, "", syscall.ECONNREFUSED
	}
	return p.Store.Get(ctx, key)
}

func (p *partitioned) Put(ctx context.Context, key string, value []byte, version string) (string, error) {
	if p.cut.Load() {
		<-ctx.Done()
		return "", ctx.Err()
	}
	return p.Store.Put(ctx, key, value, version)
}

func TestStandbyWaitsForAnIdleHolderAndFollowsACleanStopWithoutDuplicates(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		second := r.rival()
		stopFirst := r.replica(thenIdle(count(5, 1)), pipeline.WithCheckpointInterval(time.Hour))
		defer second.replica(thenIdle(count(8, 1)))()
		time.Sleep(10 * time.Minute)
		st := second.status()
		assert.Equal(t, pipeline.StateStandby, st.State)
		assert.Regexp(t, `:\d+$`, st.Holder)
		assert.True(t, r.status().Holding && !st.Holding && r.ready() && second.ready())
		assert.Equal(t, uint64(1), r.info().Epoch)

		stopFirst()
		assert.Less(t, second.reaches(pipeline.StateRunning), 2*time.Second)
		time.Sleep(time.Second)
		assert.Len(t, r.cluster.Records(), 8)
		assert.Empty(t, append(r.log.With("WARN"), second.log.With("WARN")...))
	})
}

func TestHolderThatCannotRenewStopsBeforeTheTakeoverAndStandsBy(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		second, way := r.rival(), &partitioned{Store: r.store}
		r.Store = way
		var readers atomic.Int32
		alone := func(ctx context.Context, _ string, _ *pipeline.Output) error {
			assert.Equal(t, int32(1), readers.Add(1))
			defer readers.Add(-1)
			<-ctx.Done()
			return nil
		}
		defer r.replica(alone, pipeline.WithMaxRestarts(0))()
		stopSecond := second.replica(alone)
		time.Sleep(time.Minute)

		way.cut.Store(true)
		assert.Less(t, second.reaches(pipeline.StateRunning), 15*time.Second)
		assert.Equal(t, pipeline.StateStandby, r.status().State)
		assert.False(t, r.ready(), "it cannot read the store")

		way.cut.Store(false)
		time.Sleep(time.Minute)
		assert.True(t, r.ready())
		stopSecond()
		assert.Less(t, r.reaches(pipeline.StateRunning), 2*time.Second)
	})
}

func TestLoneHolderResumesAtOnceAfterAStoreOutage(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		way := &partitioned{Store: r.store}
		r.Store = way
		defer r.replica(thenIdle(count(1, 1)), pipeline.WithMaxRestarts(0))()
		time.Sleep(time.Minute)
		way.cut.Store(true)
		time.Sleep(10 * time.Minute)
		way.cut.Store(false)
		assert.Less(t, r.reaches(pipeline.StateRunning), 2*time.Second)
		assert.False(t, r.status().Failing)
	})
}

func TestHolderThatKeepsFailingGivesWay(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		second := r.rival()
		defer r.replica(failing(errOdd))()
		defer second.replica(thenIdle(count(3, 1)))()
		assert.Less(t, second.reaches(pipeline.StateRunning), 5*time.Second)
		time.Sleep(10 * time.Minute)
		assert.Equal(t, pipeline.StateStandby, r.status().State)
		assert.Equal(t, uint64(2), r.info().Epoch)
	})
	inBubble(t, func(t *testing.T, r *rig) {
		assert.ErrorContains(t, r.run(failing(errOdd), pipeline.WithStandby()), "gave up after 10 restarts", "with no standby")
	})
}

func TestStandbyThatCannotDialSaysSoAndTakesNothing(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		second, down := r.rival(), mocks.NewCluster()
		second.Dial = down.Dial
		stopFirst := r.replica(thenIdle(count(1, 1)))
		defer second.replica(thenIdle(count(1, 1)), pipeline.WithMaxRestarts(0))()
		down.FailDials(sarama.ErrOutOfBrokers)
		time.Sleep(31 * time.Second)
		assert.NotEmpty(t, second.log.With("could not take over"))
		assert.False(t, second.ready())

		stopFirst()
		time.Sleep(10 * time.Minute)
		assert.Equal(t, uint64(1), r.info().Epoch)
		down.FailDials(nil)
		assert.LessOrEqual(t, second.reaches(pipeline.StateRunning), 10*time.Second)
	})
}

func TestStandbyEndsOnWhatNeedsAPerson(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		wrong := r.rival()
		wrong.Destination = "elsewhere"
		done := r.start(t.Context(), thenIdle(count(1, 1)), pipeline.WithStandby())
		assert.ErrorIs(t, wrong.run(count(1, 1), pipeline.WithStandby()), checkpoint.ErrMismatch)

		time.Sleep(time.Minute)
		require.NoError(t, checkpoint.NewRegistry(r.store).Remove(t.Context(), r.ID))
		assert.ErrorIs(t, <-done, checkpoint.ErrFenced, "a stream that was removed does not start over")
	})
}

func TestProcessWithoutStandbyTakesTheStreamAtOnceAndWarns(t *testing.T) {
	for _, opts := range [][]pipeline.Option{nil, {pipeline.WithStandby()}} {
		inBubble(t, func(t *testing.T, r *rig) {
			second := r.rival()
			r.start(t.Context(), thenIdle(count(1, 1)), opts...)
			time.Sleep(5 * time.Second)
			require.NoError(t, second.run(count(2, 1)))
			assert.Len(t, second.log.With("alive a moment ago"), 1)
		})
	}
}

func TestStandbyWaitsOutAWriterThatPromisedNothing(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		sender, _ := mocks.NewProducer(t)
		w, err := checkpoint.Open(t.Context(), r.store, checkpoint.Stream{ID: r.ID, Source: r.Source.Identity, Destination: r.Destination}, sender)
		require.NoError(t, err)
		require.NoError(t, w.Close(t.Context()))
		defer r.replica(thenIdle(count(1, 1)))()
		assert.Equal(t, 12*time.Second, r.reaches(pipeline.StateRunning).Round(time.Second))
	})
}

func TestTakeoverFollowsTheLeaseDuration(t *testing.T) {
	for _, lease := range []time.Duration{time.Second, time.Minute} {
		inBubble(t, func(t *testing.T, r *rig) {
			second, way := r.rival(), &partitioned{Store: r.store}
			r.Store = way
			defer r.replica(thenIdle(count(1, 1)), pipeline.WithLeaseDuration(lease))()
			defer second.replica(thenIdle(count(1, 1)), pipeline.WithLeaseDuration(lease))()
			time.Sleep(10 * lease)
			way.cut.Store(true)
			assert.InDelta(t, 1.2, float64(second.reaches(pipeline.StateRunning))/float64(lease), 0.25)
			way.cut.Store(false)
		})
	}
}
