package pgstore

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
)

// doubler answers n with 2n after a millisecond. For zero it waits until it is cancelled, and it
// answers a negative number only alone.
type doubler struct {
	batcher[int, int]
	batches chan []int
}

func newDoubler() *doubler {
	d := &doubler{batches: make(chan []int, 10)}
	d.alone = func(ctx context.Context, n int) (int, error) {
		if n == 0 {
			<-ctx.Done()
		}
		time.Sleep(time.Millisecond)
		return 2 * n, ctx.Err()
	}
	d.together = func(ctx context.Context, all []int) (map[int]int, error) {
		d.batches <- all
		answers := map[int]int{}
		for i, n := range all {
			if n == 0 {
				<-ctx.Done()
			} else if n > 0 {
				answers[i] = 2 * n
			}
		}
		time.Sleep(time.Millisecond)
		return answers, ctx.Err()
	}
	return d
}

// start begins a call, and returns what waits for its result.
func (d *doubler) start(ctx context.Context, n int) func() (int, error) {
	var answer int
	done := make(chan error, 1)
	go func() {
		var err error
		answer, err = d.do(ctx, n)
		done <- err
	}()
	synctest.Wait()
	return func() (int, error) {
		err := <-done
		return answer, err
	}
}

func requireAnswer(t *testing.T, want int, result func() (int, error)) {
	t.Helper()
	got, err := result()
	require.NoError(t, err)
	require.Equal(t, want, got)
}

func requireFailure(t *testing.T, want error, result func() (int, error)) {
	t.Helper()
	_, err := result()
	require.ErrorIs(t, err, want)
}

func TestCallsThatWaitShareAStatement(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d, results := newDoubler(), map[int]func() (int, error){}
		for _, n := range []int{1, 2, -3, 4} {
			results[n] = d.start(t.Context(), n)
		}
		for n, result := range results {
			requireAnswer(t, 2*n, result)
		}
		require.Equal(t, []int{2, -3, 4}, <-d.batches)
		requireAnswer(t, 10, d.start(t.Context(), 5))
		require.Empty(t, d.batches, "a lone call runs at once")
	})
}

func TestStatementThatHangsDelaysOthersBriefly(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d, start := newDoubler(), time.Now()
		ctx, cancel := context.WithCancel(t.Context())
		alone, shared := d.start(ctx, 0), d.start(ctx, 0)
		<-d.batches
		requireAnswer(t, 2, d.start(t.Context(), 1))
		require.Equal(t, 2*turnLimit+time.Millisecond, time.Since(start))
		cancel()
		requireFailure(t, context.Canceled, alone)
		requireFailure(t, context.Canceled, shared)
		time.Sleep(time.Second) // the bubble fails if the shared statement has not ended by then
	})
}

func TestCallerThatLeavesTakesNobodyAlong(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := newDoubler()
		d.start(t.Context(), 1)
		early, cancel := context.WithCancel(t.Context())
		unsent := d.start(early, 2)
		cancel()
		requireFailure(t, context.Canceled, unsent)

		late, cancel := context.WithCancel(t.Context())
		leaves, stays := d.start(late, 3), d.start(t.Context(), 4)
		require.Equal(t, []int{3, 4}, <-d.batches, "a batch that everyone has left is dropped")
		cancel()
		requireFailure(t, context.Canceled, leaves)
		requireAnswer(t, 8, stays)
	})
}

func TestFailureOfASharedStatementReachesEveryCaller(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d, lost := newDoubler(), errors.New("the connection was lost")
		d.together = func(context.Context, []int) (map[int]int, error) { return map[int]int{0: 4}, lost }
		first, second, third := d.start(t.Context(), 1), d.start(t.Context(), 2), d.start(t.Context(), 3)
		requireAnswer(t, 2, first)
		requireFailure(t, lost, second)
		requireFailure(t, lost, third)
	})
}
