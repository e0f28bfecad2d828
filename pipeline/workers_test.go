package pipeline_test

import (
	"context"
	"errors"
	"log/slog"
	"math/rand/v2"
	"strconv"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pawl/pawl/mocks"
	"github.com/pawl/pawl/pipeline"
	"github.com/pawl/pawl/producer"
)

// runSlowRows runs a stream of 1,000 rows over 100 keys on 64 workers. Row i has the value i,
// takes 10 to 30 ms, and ends with the error that outcome returns.
func runSlowRows(t *testing.T, stream pipeline.Stream, outcome func(row int) error) (values []int, position string, err error) {
	cluster, random := mocks.NewCluster(), rand.New(rand.NewPCG(1, 2))
	stream.ID, stream.Destination, stream.Dial, stream.Store = "rows", "mock", cluster.Dial, mocks.NewStore()
	stream.Source = pipeline.Source{Identity: "rows", Read: func(ctx context.Context, from string, out *pipeline.Output) error {
		return out.RunWorkers(ctx, 64, func(_ context.Context, w *pipeline.Workers) (err error) {
			for row, _ := strconv.Atoi(from); row < 1000 && err == nil; row++ {
				key, delay := []byte(strconv.Itoa(row%100)), time.Duration(10+random.IntN(20))*time.Millisecond
				err = w.Submit(pipeline.Task{
					Key: key, Position: strconv.Itoa(row + 1), At: pipeline.Locator{Name: "row", Number: int64(row)},
					Run: func(context.Context) ([]producer.Record, error) {
						time.Sleep(delay)
						return []producer.Record{{Topic: "rows", Key: key, Value: []byte(strconv.Itoa(row))}}, outcome(row)
					},
				})
			}
			return err
		})
	}}
	p, err := pipeline.New([]pipeline.Stream{stream}, pipeline.WithLogger(slog.New(slog.DiscardHandler)), pipeline.WithMaxRestarts(1))
	require.NoError(t, err)
	err = p.Run(t.Context())
	for _, r := range cluster.Records() {
		value, _ := strconv.Atoi(string(r.Value))
		values = append(values, value)
	}
	return values, p.Status()[0].Position, err
}

func slowRowsBelow(n int) (rows []int) {
	for row := range n {
		rows = append(rows, row)
	}
	return rows
}

func TestWorkersSendInTheSourcesOrder(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		began := time.Now()
		values, position, err := runSlowRows(t, pipeline.Stream{}, func(int) error { return nil })
		require.NoError(t, err)
		assert.Equal(t, slowRowsBelow(1000), values)
		assert.Equal(t, "1000", position)
		assert.Less(t, time.Since(began), 2*time.Second, "one at a time, they take 20 s of the test's clock")
	})
}

func TestWorkersStopTheCheckpointBeforeAFailedTask(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		values, position, err := runSlowRows(t, pipeline.Stream{}, func(row int) error {
			if row == 500 {
				return errors.New("the lookup failed")
			}
			return nil
		})
		assert.ErrorContains(t, err, "row 500: the lookup failed")
		assert.Equal(t, slowRowsBelow(500), values)
		assert.Equal(t, "500", position)
	})
}

func TestWorkersRejectBadInput(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var letters []string
		stream := pipeline.Stream{DeadLetter: func(_ context.Context, d pipeline.DeadLetter) error {
			letters = append(letters, d.At.String()+": "+string(d.Record.Value))
			return nil
		}}
		values, position, err := runSlowRows(t, stream, func(row int) error {
			if row == 999 {
				return &pipeline.RejectError{Record: producer.Record{Value: []byte("{")}, Err: errors.New("not JSON")}
			}
			return nil
		})
		require.NoError(t, err)
		assert.Equal(t, slowRowsBelow(999), values)
		assert.Equal(t, []string{"row 999: {"}, letters)
		assert.Equal(t, "1000", position)
	})
}

func TestKeysNextTaskRunsAfterADeadLetterButNotAfterAFailure(t *testing.T) {
	for outcome, want := range map[error]int32{errOdd: 1, &pipeline.RejectError{Err: errOdd}: 3} {
		inBubble(t, func(t *testing.T, r *rig) {
			r.keepDeadLetters()
			var runs atomic.Int32
			slow := pipeline.Task{Run: func(context.Context) ([]producer.Record, error) { time.Sleep(time.Minute); return nil, nil }}
			keyed := pipeline.Task{Key: []byte("k"), Run: func(context.Context) ([]producer.Record, error) {
				if time.Sleep(time.Second); runs.Add(1) == 1 {
					return nil, outcome
				}
				return nil, nil
			}}
			err := r.run(func(ctx context.Context, _ string, out *pipeline.Output) error {
				return out.RunWorkers(ctx, 4, func(_ context.Context, w *pipeline.Workers) error {
					err := errors.Join(w.Submit(slow), w.Submit(keyed), w.Submit(keyed))
					time.Sleep(10 * time.Second) // the next one comes when the failure has yet to be reported
					return errors.Join(err, w.Submit(keyed))
				})
			}, pipeline.WithMaxRestarts(0))
			assert.Equal(t, want, runs.Load())
			assert.Equal(t, want == 1, errors.Is(err, errOdd))
		})
	}
}
