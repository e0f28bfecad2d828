package pipeline_test

import (
	"context"
	"fmt"
	"log/slog"
	"runtime"
	"testing"
	"testing/synctest"
	"time"

	"github.com/IBM/sarama"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pawl/pawl/checkpoint"
	"github.com/pawl/pawl/pipeline"
)

// startDynamic runs an empty pipeline as r's. stop ends it, and returns what Run did.
func (r *rig) startDynamic(opts ...pipeline.Option) (stop func() error) {
	var err error
	r.pipeline, err = pipeline.NewDynamic(append([]pipeline.Option{pipeline.WithLogger(r.log.Logger())}, opts...)...)
	require.NoError(r.t, err)
	ctx, cancel := context.WithCancel(r.t.Context())
	done := make(chan error, 1)
	go func() { done <- r.pipeline.Run(ctx) }()
	synctest.Wait()
	return func() error { cancel(); return <-done }
}

func (r *rig) add(read readFunc) {
	r.Source.Read = read
	require.NoError(r.t, r.pipeline.Add(r.Stream))
	synctest.Wait()
}

func TestStreamIsAddedDrainedAndForgotten(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		stop := r.startDynamic(pipeline.WithCheckpointInterval(time.Hour))
		r.add(thenIdle(count(5, 1)))
		assert.ErrorIs(t, r.pipeline.Add(r.Stream), checkpoint.ErrExists)

		require.NoError(t, r.pipeline.Remove(t.Context(), r.ID))
		assert.Equal(t, "5", r.info().Position)
		assert.Empty(t, r.pipeline.Status())
		assert.ErrorIs(t, r.pipeline.Remove(t.Context(), r.ID), checkpoint.ErrNotFound)

		r.add(thenIdle(count(7, 1)))
		require.NoError(t, r.pipeline.Forget(t.Context(), r.ID))
		assert.Len(t, r.cluster.Records(), 7, "it resumed")

		r.add(count(7, 1))
		assert.Len(t, r.cluster.Records(), 14, "it began again")
		assert.Equal(t, pipeline.StateFinished, r.status().State)
		assert.Equal(t, context.Canceled, stop())
		assert.ErrorIs(t, r.pipeline.Add(r.Stream), context.Canceled)
	})
}

func TestFailedStreamIsAddedAgainFromItsCallback(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		stop := r.startDynamic(pipeline.WithTerminalCallback(func(pipeline.Status, error) { assert.NoError(t, r.pipeline.Add(r.Stream)) }))
		r.add(failingFirst(1, sarama.ErrSASLAuthenticationFailed, thenIdle(count(3, 1))))
		assert.Equal(t, pipeline.StateRunning, r.status().State)
		assert.Equal(t, context.Canceled, stop())
	})
}

func TestStreamThatCannotDrainKeepsItsCheckpoint(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		stop := r.startDynamic()
		r.Dial = silent(t)
		r.add(thenIdle(count(3, 1)))
		short, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		assert.ErrorIs(t, r.pipeline.Forget(short, r.ID), context.DeadlineExceeded)
		assert.ErrorContains(t, r.pipeline.Forget(t.Context(), r.ID), "3 records unconfirmed")
		assert.Equal(t, uint64(1), r.info().Epoch)
		assert.ErrorContains(t, stop(), "[stream orders]")
	})
}

func TestOnlyADynamicPipelineChanges(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		require.NoError(t, r.run(count(1, 1)))
		assert.ErrorContains(t, r.pipeline.Add(r.Stream), "NewDynamic")
		assert.ErrorContains(t, r.pipeline.Remove(t.Context(), r.ID), "NewDynamic")
	})
}

func TestNothingLeaksOverManyAddsAndRemoves(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		stop := r.startDynamic(pipeline.WithLogger(slog.New(slog.DiscardHandler)))
		r.Store, r.Source.Confirm = nil, func(context.Context, string) error { return nil }
		churn := func(from, to int) (goroutines int, heap uint64) {
			for i := from; i < to; i++ {
				r.ID = fmt.Sprint("s", i)
				r.add(thenIdle(count(0, 1)))
				require.NoError(t, r.pipeline.Remove(t.Context(), r.ID))
			}
			synctest.Wait()
			var m runtime.MemStats
			runtime.GC()
			runtime.GC()
			runtime.ReadMemStats(&m)
			return runtime.NumGoroutine(), m.HeapAlloc
		}
		goroutines, heap := churn(0, 1000)
		goroutinesAfter, heapAfter := churn(1000, 10_000)
		assert.LessOrEqual(t, goroutinesAfter, goroutines)
		assert.Less(t, heapAfter, heap+9000*50, "less than 50 bytes for each stream")
		assert.Equal(t, context.Canceled, stop())
	})
}
