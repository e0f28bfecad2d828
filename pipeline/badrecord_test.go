package pipeline_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/IBM/sarama"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pawl/pawl/checkpoint"
	"github.com/pawl/pawl/classify"
	"github.com/pawl/pawl/mocks"
	"github.com/pawl/pawl/pipeline"
	"github.com/pawl/pawl/producer"
)

// batching makes the rig's broker judge all records that are in flight together,
// as one batch, a millisecond after the first of them was sent.
func (r *rig) batching(judge func(batch []producer.Record) error) {
	var broker sync.Mutex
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
				broker.Lock()
				refusal := judge(batch)
				broker.Unlock()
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

func TestFencedSearchWritesNoMore(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		r.Source.Confirm = nil
		r.refuse(sarama.ErrInvalidRecord, 0)
		gate := make(chan struct{})
		r.DeadLetter = func(context.Context, pipeline.DeadLetter) error { <-gate; return nil }
		done := r.start(t.Context(), thenIdle(count(50, 50)))
		time.Sleep(time.Second)
		require.NoError(t, checkpoint.NewRegistry(r.store).Remove(t.Context(), r.ID))
		time.Sleep(5 * time.Second) // the fence has been noticed
		before, dials := len(r.cluster.Records()), r.cluster.Dials()
		close(gate)
		require.ErrorIs(t, <-done, checkpoint.ErrFenced)
		assert.Equal(t, dials, r.cluster.Dials(), "dials after the fence")
		assert.Len(t, r.cluster.Records(), before, "records written after the fence")
	})
}

func TestSearchThatIsFencedDuringItsDialWritesNothing(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		r.Source.Confirm = nil
		r.cluster.FailRecords(func(producer.Record) error {
			if r.cluster.Dials() == 1 {
				return sarama.ErrInvalidRecord
			}
			return nil
		})
		r.Dial = func(ctx context.Context, opts ...producer.Option) (*producer.Sender, error) {
			if r.cluster.Dials() == 2 { // the third is the search's own
				assert.NoError(t, checkpoint.NewRegistry(r.store).Remove(ctx, r.ID))
				<-ctx.Done()
			}
			return r.cluster.Dial(ctx, opts...)
		}
		require.ErrorIs(t, r.run(thenIdle(count(5, 5))), checkpoint.ErrFenced)
		assert.Equal(t, 3, r.cluster.Dials())
		assert.Empty(t, r.cluster.Records())
	})
}

// The source marks after each row, but its position moves only at the end of a group.
func TestRepeatedPositionDoesNotEndASearch(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		r.keepDeadLetters()
		r.cluster.FailRecords(func(rec producer.Record) error {
			if number(rec)%10 == 5 {
				return sarama.ErrInvalidRecord
			}
			return nil
		})
		err := r.run(func(ctx context.Context, _ string, out *pipeline.Output) error {
			for i := range 200 {
				if err := out.Send(ctx, numbered(i)); err != nil {
					return err
				}
				_ = out.Mark("0")
				time.Sleep(time.Millisecond)
			}
			return out.Mark("200")
		})
		assert.NoError(t, err)
		assert.Len(t, r.dead, 20)
	})
}

func TestSenderLogsItsFailuresAgainAfterASearch(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		r.keepDeadLetters()
		r.cluster.FailRecords(func(rec producer.Record) error {
			switch n := number(rec); {
			case n == 0:
				return sarama.ErrInvalidRecord
			case n >= 50:
				return sarama.ErrTopicAuthorizationFailed
			}
			return nil
		})
		err := r.run(countOf(51, 1, func(i int) producer.Record { time.Sleep(time.Millisecond); return numbered(i) }))
		require.ErrorIs(t, err, sarama.ErrTopicAuthorizationFailed)
		assert.Len(t, r.log.With("the sender has latched"), 2, "one for row 0, one for row 50")
	})
}
