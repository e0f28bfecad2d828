package pipeline_test

import (
	"context"
	"fmt"
	"log/slog"
	"runtime"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/IBM/sarama"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pawl/pawl/checkpoint"
	"github.com/pawl/pawl/classify"
	"github.com/pawl/pawl/internal/fault"
	"github.com/pawl/pawl/pipeline"
	"github.com/pawl/pawl/producer"
)

func TestOverruledStoreFailureCostsOneRestart(t *testing.T) {
	for _, standby := range []bool{false, true} {
		t.Run(fmt.Sprint("standby ", standby), func(t *testing.T) {
			inBubble(t, func(t *testing.T, r *rig) {
				var asked atomic.Int32
				opts := []pipeline.Option{pipeline.WithDisposition(func(_ error, v classify.Verdict) classify.Disposition {
					if asked.Add(1) > 1000 {
						return v.Disposition // ends a loop in which no time passes
					}
					return classify.Retriable
				})}
				if standby {
					holder := r.rival()
					defer holder.replica(thenIdle(count(1, 1)))()
					r.Store = &deniedStore{Store: r.store}
					opts = append(opts, pipeline.WithStandby())
				} else {
					r.Store = &deniedStore{Store: r.store}
				}
				ctx, cancel := context.WithCancel(t.Context())
				done := r.start(ctx, thenIdle(count(1, 1)), opts...)
				time.Sleep(10 * time.Second)
				r.Store.(*deniedStore).once.Store(true)
				time.Sleep(time.Minute)
				assert.EqualValues(t, 1, asked.Load())
				cancel()
				assert.Equal(t, context.Canceled, <-done)
			})
		})
	}
}

// deniedStore refuses one read for good, as a database does while a password rotates.
type deniedStore struct {
	checkpoint.Store
	once atomic.Bool
}

func (s *deniedStore) Get(ctx context.Context, key string) ([]byte, string, error) {
	if s.once.Swap(false) {
		return nil, "", fault.Fatal("denied", syscall.EACCES)
	}
	return s.Store.Get(ctx, key)
}

func TestSourcesOwnFencedErrorIsNoFreeRestart(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		reads := 0
		_ = r.run(func(context.Context, string, *pipeline.Output) error {
			if reads++; reads == 1000 {
				return nil
			}
			return fmt.Errorf("the source's own side checkpoint: %w", checkpoint.ErrFenced)
		}, pipeline.WithStandby())
		assert.LessOrEqual(t, reads, 11)
	})
}

func TestStandbyBacksOffFromAStoreThatRefusesWrites(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		r.store.FailWrites(syscall.ECONNRESET)
		stop := r.replica(thenIdle(count(1, 1)))
		time.Sleep(10 * time.Minute)
		stop()
		assert.Less(t, r.cluster.Dials(), 130)
		assert.Empty(t, r.log.With("can dial again"))
	})
}

func TestStandbyThatGaveWayTakesOverInTime(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		var healed atomic.Bool
		defer r.replica(func(ctx context.Context, _ string, _ *pipeline.Output) error {
			if !healed.Load() {
				return syscall.ECONNRESET
			}
			<-ctx.Done()
			return nil
		}, pipeline.WithMaxRestarts(-1))()
		time.Sleep(10 * time.Minute)
		for !r.status().Holding {
			time.Sleep(10 * time.Millisecond)
		}
		second := r.rival()
		stop := second.replica(thenIdle(count(1, 1)))
		second.reaches(pipeline.StateRunning)
		healed.Store(true)
		time.Sleep(3 * time.Second)
		stop()
		assert.Less(t, r.reaches(pipeline.StateRunning), 2*time.Second)
	})
}

func TestCancelledSendInsideDialIsADialFailure(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		r.Dial = func(ctx context.Context, opts ...producer.Option) (*producer.Sender, error) {
			s, _ := r.cluster.Dial(ctx, opts...)
			if r.cluster.Dials() > 1 {
				return s, nil
			}
			defer s.Close(ctx)
			late, cancel := context.WithTimeout(ctx, 0)
			defer cancel()
			return nil, s.Send(late, numbered(0))
		}
		start := time.Now()
		require.NoError(t, r.run(count(1, 1)))
		assert.Less(t, time.Since(start), 5*time.Second)
	})
}

func TestDialsContextOutlastsTheAttempt(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		var once sync.Once
		var tokens context.Context // as oauth2's TokenSource keeps it
		r.Dial = func(ctx context.Context, opts ...producer.Option) (*producer.Sender, error) {
			if once.Do(func() { tokens = ctx }); tokens.Err() != nil {
				return nil, tokens.Err()
			}
			return r.cluster.Dial(ctx, opts...)
		}
		failed := false
		assert.NoError(t, r.run(func(context.Context, string, *pipeline.Output) error {
			if failed = !failed; failed {
				return syscall.ECONNRESET
			}
			return nil
		}))
	})
}

func TestSecondRemoveReportsAFailedDrain(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		stop := r.startDynamic(pipeline.WithStoreTimeout(time.Hour))
		r.add(thenIdle(count(5, 1)))
		defer r.store.HoldWrites()()
		short, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		require.ErrorIs(t, r.pipeline.Remove(short, r.ID), context.DeadlineExceeded)
		time.Sleep(time.Minute)
		require.Equal(t, pipeline.StateFailed, r.status().State)
		assert.Error(t, r.pipeline.Remove(t.Context(), r.ID))
		_ = stop()
	})
}

func TestStreamThatShowsAsFailedCanBeAdded(t *testing.T) {
	r := newRig(t, "orders")
	r.Source.Read = count(1, 1)
	r.cluster.FailDials(sarama.ErrSASLAuthenticationFailed)
	p, err := pipeline.NewDynamic(pipeline.WithLogger(slog.New(slog.DiscardHandler)))
	require.NoError(t, err)
	ctx, cancel := context.WithCancel(t.Context())
	done := make(chan error)
	go func() { done <- p.Run(ctx) }()
	defer func() { cancel(); assert.Error(t, <-done) }()
	for round := range 500 {
		require.NoError(t, p.Add(r.Stream), "round %d", round)
		for p.Status()[0].State != pipeline.StateFailed {
			runtime.Gosched()
		}
	}
}

func TestForgetLeavesAnotherJobsCheckpoint(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		require.NoError(t, r.run(count(5, 1)))
		stop := r.startDynamic()
		r.Source.Identity = "other rows"
		r.add(count(5, 1))
		require.ErrorIs(t, r.status().LastFailure, checkpoint.ErrMismatch)
		_ = r.pipeline.Forget(t.Context(), r.ID)
		_ = stop()
		assert.Equal(t, "5", r.info().Position)
	})
}

func TestKeptDialContextSurvivesALaterDialThatIsGivenUp(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		var once sync.Once
		var tokens context.Context
		r.Dial = func(ctx context.Context, opts ...producer.Option) (*producer.Sender, error) {
			if once.Do(func() { tokens = ctx }); tokens.Err() != nil {
				return nil, tokens.Err()
			}
			s, err := r.cluster.Dial(ctx, opts...)
			if r.cluster.Dials() == 2 {
				time.Sleep(15 * time.Second) // the network is down, and the lease runs out meanwhile
			}
			return s, err
		}
		heal := func() {}
		reads := 0
		stop := r.replica(func(ctx context.Context, _ string, _ *pipeline.Output) error {
			if reads++; reads == 1 {
				heal = r.store.HoldWrites()
				return syscall.ECONNRESET
			}
			<-ctx.Done()
			return nil
		})
		time.Sleep(30 * time.Second)
		heal()
		time.Sleep(10 * time.Minute)
		assert.Equal(t, pipeline.StateRunning, r.status().State, "%v", r.status().LastFailure)
		stop()
	})
}
