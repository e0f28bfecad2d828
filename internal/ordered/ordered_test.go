package ordered

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pawl/pawl/internal/wait"
)

func passOn(err error) error { return err }

func TestOrderKeysAndLimitsHoldForAnyTiming(t *testing.T) {
	const queues, tasks, keys = 3, 200, 10
	for seed := range uint64(20) {
		synctest.Test(t, func(t *testing.T) {
			workers := 1 + int(seed%8)
			pool := NewPool(workers, "the work")
			var running, undelivered atomic.Int64
			var busy [keys]atomic.Bool
			var all sync.WaitGroup
			for queue := range uint64(queues) {
				all.Go(func() {
					random := rand.New(rand.NewPCG(seed, queue))
					delivered, lastOfKey := 0, [keys]int{}
					assert.NoError(t, pool.Run(t.Context(), func(_ context.Context, q *Queue) error {
						for i := range tasks {
							key, delay := random.IntN(keys), time.Duration(random.ExpFloat64()*1e6)
							assert.NoError(t, q.Submit([]byte{byte(key)}, func(context.Context) error {
								assert.LessOrEqual(t, running.Add(1), int64(workers), "seed %d", seed)
								assert.LessOrEqual(t, undelivered.Add(1), int64(workers*tasksPerWorker+queues), "seed %d", seed)
								assert.False(t, busy[key].Swap(true), "seed %d: a key ran twice at once", seed)
								assert.LessOrEqual(t, lastOfKey[key], i, "seed %d: a key ran out of order", seed)
								lastOfKey[key] = i
								time.Sleep(delay)
								busy[key].Store(false)
								running.Add(-1)
								return nil
							}, func(err error) error {
								assert.Equal(t, delivered, i, "seed %d", seed)
								delivered++
								time.Sleep(delay / 4)
								undelivered.Add(-1)
								return err
							}))
						}
						return nil
					}))
					assert.Equal(t, tasks, delivered)
				})
			}
			all.Wait()
			assert.Empty(t, pool.newest)
		})
	}
}

func TestStuckQueueDoesNotStopAnother(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		pool := NewPool(2, "the work")
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		go func() {
			assert.ErrorIs(t, pool.Run(ctx, func(ctx context.Context, q *Queue) (err error) {
				for err == nil {
					err = q.Submit([]byte("stuck"), func(context.Context) error { <-ctx.Done(); return nil }, passOn)
				}
				return err
			}), context.Canceled)
		}()
		synctest.Wait()
		require.NoError(t, pool.Run(ctx, func(_ context.Context, q *Queue) (err error) {
			for i := 0; i < 100 && err == nil; i++ {
				err = q.Submit(nil, func(context.Context) error { return nil }, passOn)
			}
			return err
		}))
	})
}

func TestDeliveryEndsAtTheFirstGap(t *testing.T) {
	broken := errors.New("broken")
	for want, third := range map[string]func(stop func()) error{
		"broken":            func(func()) error { return broken },
		"the work panicked": func(func()) error { panic("secret") },
		"exited":            func(func()) error { runtime.Goexit(); return nil },
		"context canceled":  func(stop func()) error { time.Sleep(time.Minute); stop(); return nil },
	} {
		synctest.Test(t, func(t *testing.T) {
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			var delivered []int
			err := NewPool(8, "the work").Run(ctx, func(_ context.Context, q *Queue) (err error) {
				for i := 0; err == nil; i++ {
					err = q.Submit(nil, func(ctx context.Context) error {
						if i == 2 {
							return third(cancel)
						}
						wait.Sleep(ctx, time.Second/time.Duration(i+1)) // the later ones finish first
						return nil
					}, func(err error) error {
						if err == nil {
							delivered = append(delivered, i)
						}
						return err
					})
				}
				return fmt.Errorf("submitting: %w", err)
			})
			assert.ErrorContains(t, err, want)
			assert.Equal(t, []int{0, 1}, delivered, want)
		})
	}
}

func TestFailureToSubmitKeepsTheEarlierTasks(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		broken, delivered := errors.New("broken"), false
		err := NewPool(1, "the work").Run(t.Context(), func(_ context.Context, q *Queue) error {
			require.NoError(t, q.Submit(nil, func(ctx context.Context) error {
				wait.Sleep(ctx, time.Second)
				return ctx.Err()
			}, func(err error) error { delivered = err == nil; return err }))
			return broken
		})
		assert.Equal(t, broken, err)
		assert.True(t, delivered)
	})
}
