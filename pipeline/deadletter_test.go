package pipeline_test

import (
	"context"
	"errors"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/IBM/sarama"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/pipeline"
	"github.com/pawl/pawl/producer"
)

func rejecting(n int, bad func(int) bool) readFunc {
	return func(ctx context.Context, _ string, out *pipeline.Output) error {
		for i := range n { // heedless of errors
			if bad(i) {
				_ = out.Reject(ctx, numbered(i), pipeline.Locator{Name: "line", Number: int64(i)}, errors.New("not JSON"))
			} else {
				_ = out.Send(ctx, numbered(i))
			}
			_ = out.Mark(strconv.Itoa(i + 1))
		}
		return nil
	}
}

func TestRejectedRecordStopsTheStreamUnlessItIsMadeDurable(t *testing.T) {
	for text, handler := range map[string]pipeline.DeadLetterFunc{
		"SOURCE_FAILED: the record at line 3 is at fault: not JSON": nil,
		"handler failed on the record at line 3: something odd":     func(context.Context, pipeline.DeadLetter) error { return errOdd },
		"the dead-letter handler panicked":                          func(context.Context, pipeline.DeadLetter) error { panic(1) },
	} {
		inBubble(t, func(t *testing.T, r *rig) {
			r.DeadLetter = handler
			assert.ErrorContains(t, r.run(rejecting(10, func(i int) bool { return i == 3 })), text)
			assert.Equal(t, "3", r.info().Position)
			assert.Zero(t, r.status().Restarts)
		})
	}
}

func TestCheckpointWaitsForTheHandler(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		r.refuse(sarama.ErrInvalidTimestamp, 3)
		r.keepDeadLetters()
		keep := r.DeadLetter
		r.DeadLetter = func(ctx context.Context, d pipeline.DeadLetter) error {
			assert.Equal(t, pipeline.DeadLetter{Stream: "orders", Record: numbered(3), At: pipeline.Locator{Name: "row", Number: 3}, Err: d.Err}, d)
			assert.ErrorIs(t, d.Err, pawl.ErrProduceDataFailed)
			time.Sleep(time.Minute)
			assert.Equal(t, "3", r.info().Position)
			return keep(ctx, d)
		}
		require.NoError(t, r.run(count(10, 1)))
		assert.Equal(t, "10", r.info().Position)
	})
}

func TestCapStopsARunInWhichEverythingIsBad(t *testing.T) {
	limit := pipeline.WithMaxDeadLetters(5)
	inBubble(t, func(t *testing.T, r *rig) {
		r.keepDeadLetters()
		r.cluster.FailRecords(func(producer.Record) error { return sarama.ErrInvalidRecord })
		assert.ErrorContains(t, r.run(count(100, 1), limit), "which is the cap")
		assert.Equal(t, []int{0, 1, 2, 3, 4}, r.dead)
		assert.Equal(t, "5", r.info().Position)
	})
	inBubble(t, func(t *testing.T, r *rig) {
		r.keepDeadLetters()
		r.batching(containing(nil)) // slow, so that dead letters outrun acknowledgements
		assert.NoError(t, r.run(rejecting(100, func(i int) bool { return i%2 == 0 }), limit))
		assert.Len(t, r.dead, 50)
	})
	inBubble(t, func(t *testing.T, r *rig) {
		r.keepDeadLetters()
		assert.ErrorContains(t, r.run(rejecting(100, func(int) bool { return true }), limit), "which is the cap")
		assert.Equal(t, "5", r.info().Position)
	})
}

// rejectRows rejects the rows for which bad holds, and marks after every ten.
func rejectRows(n int, bad func(int) bool) readFunc {
	return func(ctx context.Context, from string, out *pipeline.Output) error {
		start, _ := strconv.Atoi(from)
		for i := start; i < n; i++ {
			var err error
			if at := (pipeline.Locator{Name: "row", Number: int64(i)}); bad(i) {
				err = out.Reject(ctx, numbered(i), at, nil)
			} else {
				err = out.SendAt(ctx, numbered(i), at)
			}
			if err == nil && (i+1)%10 == 0 {
				err = out.Mark(strconv.Itoa(i + 1))
			}
			if err != nil {
				return err
			}
		}
		return nil
	}
}

// Default options. No two bad rows are adjacent. One outage, which heals.
func TestOutageDoesNotTripTheCap(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		r.keepDeadLetters()
		var once sync.Once
		r.cluster.FailRecords(func(producer.Record) error {
			if r.cluster.Dials() > 1 {
				return nil
			}
			once.Do(func() { time.Sleep(time.Second) })
			return sarama.ErrNotEnoughReplicas
		})
		assert.NoError(t, r.run(rejectRows(2000, func(i int) bool { return i%10 == 0 })))
	})
}

// Row 0 is refused by the broker; rows 2, 4, 6... by the source; odd rows are good.
func TestRejectionsThatOutrunASearchDoNotTripTheCap(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		r.keepDeadLetters()
		r.cluster.FailRecords(func(rec producer.Record) error {
			if number(rec) == 0 {
				time.Sleep(10 * time.Millisecond)
				return sarama.ErrInvalidRecord
			}
			return nil
		})
		first := true
		read := rejectRows(400, func(i int) bool { return i > 0 && i%2 == 0 })
		assert.NoError(t, r.run(func(ctx context.Context, _ string, out *pipeline.Output) error {
			if first { // so that no streak is carried over
				first = false
				_ = out.Send(ctx, numbered(0))
				<-ctx.Done()
				return ctx.Err()
			}
			_ = out.SendAt(ctx, numbered(0), pipeline.Locator{Name: "row"})
			time.Sleep(time.Millisecond)
			return read(ctx, "1", out)
		}))
	})
}

// Each worker sends a good record and then rejects one. Kafka answers a bit later.
func TestWorkersDoNotTripTheCap(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		r.DeadLetter = func(context.Context, pipeline.DeadLetter) error { time.Sleep(time.Millisecond); return nil }
		r.Source.Confirm = nil
		r.cluster.FailRecords(func(producer.Record) error { time.Sleep(200 * time.Millisecond); return nil })
		assert.NoError(t, r.run(func(ctx context.Context, _ string, out *pipeline.Output) error {
			var wg sync.WaitGroup
			for range 8 {
				wg.Go(func() {
					for i := range 20 {
						if out.Send(ctx, numbered(i)) != nil || out.Reject(ctx, numbered(i), pipeline.Locator{}, nil) != nil {
							return
						}
					}
				})
			}
			wg.Wait()
			return nil
		}))
	})
}
