package pipeline_test

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/IBM/sarama"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/classify"
	"github.com/pawl/pawl/internal/ordered"
	"github.com/pawl/pawl/pipeline"
	"github.com/pawl/pawl/producer"
)

// stall has the cluster leave the records from this number on unanswered, for as long as the test lasts.
func (r *rig) stall(from int) {
	r.cluster.FailRecords(func(record producer.Record) error {
		if number(record) >= from {
			<-r.t.Context().Done()
		}
		return nil
	})
}

func TestUnmarkedRecordsThatAreUnconfirmedFailAOneShotStream(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		r.Source.OneShot = true
		r.stall(1)
		ctx, cancel := context.WithCancel(t.Context())
		done := r.start(ctx, func(ctx context.Context, _ string, out *pipeline.Output) error {
			return errors.Join(out.Send(ctx, numbered(0)), out.Send(ctx, numbered(1)), out.Send(ctx, numbered(2)))
		})
		cancel()
		assert.ErrorContains(t, <-done, "ended with 2 records unconfirmed")
		assert.Equal(t, pipeline.StateFailed, r.status().State)
	})
}

func TestConfirmIsCalledSlowOnlyIfItsOwnTimeRanOut(t *testing.T) {
	for _, hangs := range []bool{false, true} {
		inBubble(t, func(t *testing.T, r *rig) {
			r.Source.Confirm = func(ctx context.Context, _ string) error {
				if hangs {
					<-ctx.Done()
				}
				return errors.New("it has failed")
			}
			err := r.run(count(1, 1), pipeline.WithMaxRestarts(0))
			require.Error(t, err)
			assert.Equal(t, hangs, classify.Classify(err).Code == "confirm_timeout", err)
		})
	}
}

func TestFlushThatGivesUpChangesNothingAndOnlyCommitsAreTimed(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		require.NoError(t, r.run(func(ctx context.Context, from string, out *pipeline.Output) error {
			release := r.store.HoldWrites()
			short, cancel := context.WithTimeout(ctx, time.Second)
			defer cancel()
			assert.ErrorIs(t, errors.Join(count(1, 1)(ctx, from, out), out.Flush(short)), context.DeadlineExceeded)
			release()
			return out.Flush(ctx)
		}, pipeline.WithMaxRestarts(0)))
		assert.NotZero(t, r.status().CheckpointLatency)
	})
}

func TestAttemptWithARecordPendingForHalfTheRefillTimeIsNotHealthy(t *testing.T) {
	for pending, want := range map[time.Duration]int{time.Second: 10, 3 * time.Second: 9} {
		inBubble(t, func(t *testing.T, r *rig) {
			r.stall(0)
			ctx, cancel := context.WithCancel(t.Context())
			done := r.start(ctx, thenIdle(func(ctx context.Context, _ string, out *pipeline.Output) error {
				if r.cluster.Dials() == 1 {
					return errors.New("it has failed")
				}
				time.Sleep(4*time.Second - pending)
				return out.Send(ctx, numbered(0))
			}), pipeline.WithHealthyRefill(4*time.Second), pipeline.WithBackoff(1, 1))
			time.Sleep(5 * time.Second)
			assert.Equal(t, want, r.status().RestartsLeft)
			cancel()
			assert.Error(t, <-done)
		})
	}
}

func TestSourceHearsOfADeadLetterFirstAndCanStopIt(t *testing.T) {
	for _, objection := range []error{nil, errors.New("it cannot remember that")} {
		inBubble(t, func(t *testing.T, r *rig) {
			r.keepDeadLetters()
			r.Source.DeadLettered = func(context.Context, pipeline.DeadLetter) error {
				assert.Empty(t, r.dead)
				return objection
			}
			err := r.run(countOf(1, 1, withHuge(0)))
			require.ErrorIs(t, err, objection)
			assert.Equal(t, objection == nil, len(r.dead) == 1)
			if failure, ok := errors.AsType[*pawl.Error](err); ok {
				assert.EqualValues(t, -1, failure.Partition)
			}
		})
	}
}

func TestRejectionWithAnEndedContextReachesNoHandler(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		r.keepDeadLetters()
		ctx, cancel := context.WithCancel(t.Context())
		err := <-r.start(ctx, func(ctx context.Context, _ string, out *pipeline.Output) error {
			cancel()
			return out.Reject(ctx, numbered(0), pipeline.Locator{}, nil)
		})
		assert.Equal(t, context.Canceled, err)
		assert.Empty(t, r.dead)
	})
}

func TestDispositionIsNotAskedWhereNoRestartCouldFollow(t *testing.T) {
	for _, oneShot := range []bool{false, true} {
		inBubble(t, func(t *testing.T, r *rig) {
			r.Source.OneShot = oneShot
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			err := <-r.start(ctx, func(context.Context, string, *pipeline.Output) error {
				if !oneShot {
					cancel()
				}
				return sarama.ErrTopicAuthorizationFailed
			}, pipeline.WithDisposition(func(error, classify.Verdict) classify.Disposition {
				t.Error("it was asked")
				return classify.Retriable
			}))
			assert.ErrorIs(t, err, sarama.ErrTopicAuthorizationFailed)
		})
	}
}

func TestFailedForgetCanBeRepeated(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		stop := r.startDynamic()
		r.add(count(1, 1))
		down := errors.New("the store is down")
		r.store.FailWrites(down)
		require.ErrorIs(t, r.pipeline.Forget(t.Context(), r.ID), down)
		r.store.FailWrites(nil)
		require.NoError(t, r.pipeline.Forget(t.Context(), r.ID))

		r.cluster.FailDials(sarama.ErrSASLAuthenticationFailed)
		r.add(count(1, 1))
		require.NoError(t, r.pipeline.Forget(t.Context(), r.ID), "it has no checkpoint")
		assert.Equal(t, context.Canceled, stop())
	})
}

func TestEmptyDestinationIsRefusedOnlyWhereItWouldBeStored(t *testing.T) {
	for _, hasStore := range []bool{false, true} {
		inBubble(t, func(t *testing.T, r *rig) {
			if !hasStore {
				r.Store = nil
			}
			r.Destination, r.ResolveDestination = "", func(context.Context) (string, error) { return "", nil }
			assert.Equal(t, hasStore, r.run(count(1, 1)) != nil)
		})
	}
}

func TestOnlyAWatchThatPanicsIsWarnedOf(t *testing.T) {
	for _, panics := range []bool{false, true} {
		inBubble(t, func(t *testing.T, r *rig) {
			r.Source.Watch = func(context.Context, func(pipeline.SourceStatus)) {
				if panics {
					panic("a bug")
				}
			}
			require.NoError(t, r.run(func(context.Context, string, *pipeline.Output) error { time.Sleep(time.Second); return nil }))
			assert.Equal(t, panics, len(r.log.With("no longer watched")) == 1)
		})
	}
}

func TestNumberOfWorkersIsBounded(t *testing.T) {
	for n, valid := range map[int]bool{0: false, 1: true, ordered.MaxWorkers: true, ordered.MaxWorkers + 1: false} {
		inBubble(t, func(t *testing.T, r *rig) {
			err := r.run(func(ctx context.Context, _ string, out *pipeline.Output) error {
				return out.RunWorkers(ctx, n, func(context.Context, *pipeline.Workers) error { return nil })
			})
			assert.Equal(t, !valid, err != nil && strings.Contains(err.Error(), "number of workers"), n)
		})
	}
}
