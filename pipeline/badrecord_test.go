package pipeline_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/IBM/sarama"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/classify"
	"github.com/pawl/pawl/mocks"
	"github.com/pawl/pawl/pipeline"
	"github.com/pawl/pawl/producer"
)

// batching makes the rig's broker judge all records that are in flight together,
// as one batch, a millisecond after the first of them was sent.
func (r *rig) batching(judge func(batch []producer.Record) error) {
	r.Dial = func(ctx context.Context, opts ...producer.Option) (*producer.NonTransactionalSender, error) {
		sender, held := mocks.NewProducer(r.t, opts...)
		log, err := r.cluster.Dial(ctx)
		go func() {
			defer log.Close(ctx)
			for next := 0; sender.Err() == nil && r.t.Context().Err() == nil; time.Sleep(time.Millisecond) {
				var batch []producer.Record
				for i := next; i < int(sender.Stats().Accepted); i++ {
					batch = append(batch, held.Record(i))
				}
				refusal := judge(batch)
				for _, record := range batch {
					if refusal != nil {
						held.Fail(next, refusal)
					} else {
						assert.NoError(r.t, errors.Join(log.Send(context.Background(), record), log.SnapshotState(context.Background())))
						held.Ack(next)
					}
					next++
				}
			}
		}()
		return sender, err
	}
	r.t.Cleanup(func() { time.Sleep(time.Second) })
}

func containing(err error, bad ...int) func([]producer.Record) error {
	return func(batch []producer.Record) error {
		if slices.ContainsFunc(batch, func(r producer.Record) bool { return slices.Contains(bad, number(r)) }) {
			return err
		}
		return nil
	}
}

func withHuge(huge ...int) func(int) producer.Record {
	return func(i int) producer.Record {
		if slices.Contains(huge, i) {
			return producer.Record{Topic: "orders", Value: fmt.Appendf(nil, "%-1000000d%100000s", i, "")}
		}
		return numbered(i)
	}
}

func TestRecordOverTheClientsLimitIsNamedWithNoRestart(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		err := r.run(countOf(10, 1, withHuge(7)))
		assert.ErrorIs(t, err, producer.ErrInvalidRecord)
		assert.ErrorContains(t, err, "the record at row 7 is at fault")
		assert.Equal(t, 1, r.cluster.Dials())
		assert.Equal(t, "7", r.info().Position)
	})
}

func TestRecordThatSpoilsItsBatchIsNamedWithNoBudgetSpent(t *testing.T) {
	for _, code := range []sarama.KError{10, 18, 32, 87} {
		inBubble(t, func(t *testing.T, r *rig) {
			r.batching(containing(code, 77))
			err := r.run(count(200, 1), pipeline.WithMaxRestarts(0))

			assert.ErrorIs(t, err, code)
			assert.ErrorContains(t, err, "the record at row 77 is at fault")
			assert.Equal(t, classify.Fatal, classify.Classify(err).Disposition)
			assert.Equal(t, "77", r.info().Position)
			assert.Equal(t, uint64(1), r.status().Restarts, "one replay")
		})
	}
}

func TestOnlyTheRecordsAtFaultAreDeadLettered(t *testing.T) {
	for _, markEvery := range []int{1, 7, 1000} {
		inBubble(t, func(t *testing.T, r *rig) {
			r.keepDeadLetters()
			r.batching(containing(sarama.ErrInvalidRecord, 0, 77, 78, 199))
			require.NoError(t, r.run(count(200, markEvery), pipeline.WithMaxRestarts(0)))

			assert.Equal(t, []int{0, 77, 78, 199}, r.dead)
			assert.Equal(t, "200", r.info().Position)
			assert.Equal(t, uint64(4), r.status().DeadLetters)
		})
	}
}

func TestSearchSkipsNothingByPositionWhenTheReplayDiffers(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		r.keepDeadLetters()
		r.batching(containing(sarama.ErrInvalidRecord, 5))
		require.NoError(t, r.run(func(ctx context.Context, _ string, out *pipeline.Output) error {
			for _, i := range rand.New(rand.NewPCG(uint64(r.cluster.Dials()), 0)).Perm(50) {
				if err := out.Send(ctx, numbered(i)); err != nil {
					return err
				}
			}
			return out.Mark("50")
		}))
		assert.Equal(t, []int{5}, r.dead)
		assert.Equal(t, "50", r.info().Position)
	})
}

func TestBatchThatIsMerelyTooBigStaysSmallAndBuriesNothing(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		r.keepDeadLetters()
		r.batching(func(batch []producer.Record) error {
			if len(batch) > 40 {
				return sarama.ErrMessageSizeTooLarge
			}
			return nil
		})
		ctx, cancel := context.WithCancel(t.Context())
		var dials int
		done := r.start(ctx, thenIdle(func(ctx context.Context, from string, out *pipeline.Output) error {
			if err := errors.Join(count(300, 10)(ctx, from, out), out.Flush(ctx)); err != nil {
				return err
			}
			dials = r.cluster.Dials()
			return count(1500, 10)(ctx, "300", out)
		}), pipeline.WithMaxRestarts(0))
		time.Sleep(2 * time.Second)
		cancel()

		assert.Equal(t, context.Canceled, <-done)
		assert.Empty(t, r.dead)
		assert.Equal(t, "1500", r.info().Position)
		assert.Equal(t, dials, r.cluster.Dials(), "no batch was refused once the size was known")
	})
}

func TestFullSpeedReturnsAfterABadRecord(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		r.keepDeadLetters()
		r.batching(containing(sarama.ErrMessageSizeTooLarge, 3))
		require.NoError(t, r.run(func(ctx context.Context, from string, out *pipeline.Output) error {
			if err := errors.Join(count(10, 1)(ctx, from, out), out.Flush(ctx)); err != nil {
				return err
			}
			before := r.status().Sender.Accepted
			err := countOf(20, 1, func(i int) producer.Record {
				return producer.Record{Topic: "orders", Value: fmt.Appendf(nil, "%-500000d", i)}
			})(ctx, "10", out)
			assert.Equal(t, before+10, r.status().Sender.Accepted, "5 MB went straight to the sender")
			return err
		}))
	})
}

func TestSearchThatStoresNothingSpendsBudget(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		r.refuse(sarama.ErrInvalidRecord, 1)
		err := r.run(func(ctx context.Context, _ string, out *pipeline.Output) error {
			for range 1 << r.cluster.Dials() { // always past the last suspect
				_ = out.Send(ctx, numbered(0))
			}
			time.Sleep(time.Second)
			_ = out.Send(ctx, numbered(1))
			return nil
		}, pipeline.WithMaxRestarts(2))
		assert.ErrorContains(t, err, "gave up after 2 restarts")
	})
}

func TestOutageOrRefusedCredentialMakesNoDeadLetter(t *testing.T) {
	for _, cause := range []error{sarama.ErrTopicAuthorizationFailed, sarama.ErrNotEnoughReplicas} {
		inBubble(t, func(t *testing.T, r *rig) {
			r.keepDeadLetters()
			searching := false
			r.batching(func(batch []producer.Record) error {
				if len(batch) > 0 && searching {
					return cause
				}
				searching = searching || len(batch) > 0
				return sarama.ErrInvalidRecord
			})
			assert.ErrorIs(t, r.run(count(1, 1), pipeline.WithMaxRestarts(1), pipeline.WithBackoff(1, 1)), cause)
			assert.Empty(t, r.dead)
		})
	}
}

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
}

// Workers, bad records of each kind and passing faults, in a seeded mix. The rig
// checks each commit.
func TestNothingIsLostUnderAnyMix(t *testing.T) {
	for seed := range uint64(40) {
		inBubble(t, func(t *testing.T, r *rig) {
			const n = 120
			rng := rand.New(rand.NewPCG(seed, 0))
			bad := rng.Perm(n)[:6]
			byBroker, byClient := containing(sarama.ErrInvalidRecord, bad[:4]...), withHuge(bad[4:]...)
			var mu sync.Mutex
			r.keepDeadLetters()
			r.batching(func(batch []producer.Record) error {
				mu.Lock()
				defer mu.Unlock()
				if len(batch) > 0 && rng.IntN(25) == 0 {
					return sarama.ErrNotEnoughReplicas
				}
				return byBroker(batch)
			})
			err := r.run(func(ctx context.Context, from string, out *pipeline.Output) error {
				var workers sync.WaitGroup
				defer workers.Wait()
				start, _ := strconv.Atoi(from)
				for i := start; i < n; i++ {
					release := out.Reserve(strconv.Itoa(i + 1))
					workers.Go(func() {
						time.Sleep(time.Duration(i+i*7919%13) * 200 * time.Microsecond)
						_ = out.Send(ctx, byClient(i))
						release()
					})
				}
				return nil
			}, pipeline.WithCheckpointInterval(0), pipeline.WithBackoff(1, 1), pipeline.WithMaxRestarts(100))

			require.NoError(t, err, "seed %d", seed)
			assert.Equal(t, strconv.Itoa(n), r.info().Position, "seed %d", seed)
			assert.ElementsMatch(t, bad, slices.Compact(slices.Sorted(slices.Values(r.dead))), "seed %d", seed)
		})
	}
}
