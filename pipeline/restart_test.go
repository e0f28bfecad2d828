package pipeline_test

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/IBM/sarama"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/checkpoint"
	"github.com/pawl/pawl/classify"
	"github.com/pawl/pawl/mocks"
	"github.com/pawl/pawl/pipeline"
	"github.com/pawl/pawl/producer"
)

var errOdd = errors.New("something odd")

func failing(err error) readFunc {
	return func(context.Context, string, *pipeline.Output) error { return err }
}

// failingFirst fails n times, and then reads.
func failingFirst(n int, err error, read readFunc) readFunc {
	return func(ctx context.Context, from string, out *pipeline.Output) error {
		if n--; n >= 0 {
			return err
		}
		return read(ctx, from, out)
	}
}

func TestRunDeliversCommitsAndResumes(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		require.NoError(t, r.run(count(10, 1)))
		assert.Equal(t, pipeline.StateFinished, r.status().State)
		assert.Error(t, r.pipeline.Run(t.Context()), "a pipeline runs once")

		require.NoError(t, r.run(count(15, 1)))
		assert.Len(t, r.cluster.Records(), 15)
		assert.Equal(t, "15", r.info().Position)
	})
}

func TestMarkThatComesBeforeItsSendIsWarnedOf(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		require.NoError(t, r.run(count(10, 3)))
		assert.Empty(t, r.log.With("WARN"))

		require.NoError(t, r.run(func(ctx context.Context, _ string, out *pipeline.Output) error {
			return errors.Join(out.Mark("early"), out.Send(ctx, numbered(10)))
		}))
		assert.Len(t, r.log.With("after its last mark"), 1)
	})
}

func TestPanicInTheStoreEndsOnlyItsStream(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		r.Store = (*mocks.Store)(nil)
		assert.Equal(t, "store_panicked", classify.Classify(r.run(count(1, 1))).Code)
	})
}

func TestFatalFailureIsTerminalAtOnceAndLoud(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		r.refuse(sarama.ErrTopicAuthorizationFailed, 1)
		var told pipeline.Status
		err := r.run(thenIdle(count(3, 1)), pipeline.WithTerminalCallback(func(st pipeline.Status, _ error) { told = st }))

		assert.ErrorIs(t, err, pawl.ErrProduceDataFailed)
		assert.Equal(t, classify.Auth, classify.Classify(err).Category)
		assert.Equal(t, 1, r.cluster.Dials())
		assert.Equal(t, pipeline.StateFailed, told.State)
		lines := r.log.With("failed for good")
		require.Len(t, lines, 1)
		assert.Regexp(t, `ERROR .*stream=orders position=.* code=PRODUCE_DATA_FAILED verdict.category=AUTH.* error=.*not authorized`, lines[0])
		assert.Contains(t, []string{"", "1"}, r.info().Position)

		r.refuse(nil)
		require.NoError(t, r.run(count(3, 1)))
		assert.Empty(t, r.missingBelow(3), "the refused record is sent again")
	})
}

func TestClickHouseCodesDecideAboutARestart(t *testing.T) {
	for code, restarts := range map[int]uint64{60: 0, 252: 1} {
		inBubble(t, func(t *testing.T, r *rig) {
			cause := fmt.Errorf("reading the table: %w", fmt.Errorf("Code: %d. DB::Exception: details", code))
			err := r.run(failingFirst(1, cause, count(3, 1)))

			assert.Equal(t, restarts, r.status().Restarts, "code %d", code)
			assert.Equal(t, restarts == 0, errors.Is(err, pawl.ErrSourceFailed), "code %d", code)
			assert.ErrorIs(t, r.status().LastFailure, cause)
		})
	}
}

func TestUnclassifiedFailureSpendsExactlyTheBudgetWithBackoff(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		var starts []time.Time
		err := r.run(func(context.Context, string, *pipeline.Output) error {
			starts = append(starts, time.Now())
			return errOdd
		})

		assert.ErrorIs(t, err, errOdd)
		assert.Regexp(t, "^SOURCE_FAILED: something odd; gave up after 10 restarts", err.Error())
		require.Len(t, starts, 11)
		for i := range 10 {
			full := min(time.Second<<i, time.Minute)
			assert.WithinRange(t, starts[i+1], starts[i].Add(full/2), starts[i].Add(full), "restart %d", i)
		}
		assert.Equal(t, []pipeline.FailureCount{{Code: pawl.CodeSourceFailed, Count: 11}}, r.status().Failures)
		assert.Equal(t, uint64(1), r.info().Epoch, "a restart keeps the epoch")
	})
}

func TestWhatRefillsTheBudget(t *testing.T) {
	for name, tc := range map[string]struct {
		attempt  func(ctx context.Context, n int, out *pipeline.Output) error
		finishes bool
	}{
		"a stored position over a new record": {func(ctx context.Context, n int, out *pipeline.Output) error {
			return errors.Join(out.Send(ctx, numbered(n)), out.Mark(strconv.Itoa(n+1)))
		}, true},
		"not acknowledgements alone": {func(ctx context.Context, n int, out *pipeline.Output) error {
			return out.Send(ctx, numbered(n))
		}, false},
		"not the same position again": {func(ctx context.Context, n int, out *pipeline.Output) error {
			return errors.Join(out.Send(ctx, numbered(n)), out.Mark("1"))
		}, false},
		"not a heartbeat": {func(ctx context.Context, n int, out *pipeline.Output) error {
			return errors.Join(out.Mark(fmt.Sprint("beat ", n)), out.Send(ctx, numbered(n)))
		}, false},
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, func(t *testing.T, r *rig) {
				n := -1
				err := r.run(func(ctx context.Context, _ string, out *pipeline.Output) error {
					if n++; n == 20 {
						return nil
					}
					assert.NoError(t, tc.attempt(ctx, n, out))
					time.Sleep(time.Minute)
					return errOdd
				}, pipeline.WithMaxRestarts(2))
				assert.Equal(t, tc.finishes, err == nil, "%v", err)
			})
		})
	}
}

func TestHealthySpellRefillsTheBudgetButAStallDoesNot(t *testing.T) {
	opts := []pipeline.Option{pipeline.WithMaxRestarts(1), pipeline.WithHealthyRefill(time.Minute)}
	inBubble(t, func(t *testing.T, r *rig) {
		attempts := 0
		assert.NoError(t, r.run(func(context.Context, string, *pipeline.Output) error {
			if attempts++; attempts == 5 {
				return nil
			}
			time.Sleep(2 * time.Minute)
			return errOdd
		}, opts...))
	})
	inBubble(t, func(t *testing.T, r *rig) {
		r.Dial = silent(t)
		assert.ErrorIs(t, r.run(thenIdle(count(1, 1)), opts...), producer.ErrDeliveryTimeout)
		assert.Equal(t, uint64(1), r.status().Restarts)
	})
}

func TestRetriableFailuresHealFromTheCheckpoint(t *testing.T) {
	for name, breakIt := range map[string]func(*rig) (heal func()){
		"records": func(r *rig) func() {
			r.refuse(sarama.ErrNotEnoughReplicas, 50)
			return func() { r.refuse(nil) }
		},
		"dials": func(r *rig) func() {
			r.cluster.FailDials(sarama.ErrOutOfBrokers)
			return func() { r.cluster.FailDials(nil) }
		},
		"store": func(r *rig) func() {
			r.store.FailWrites(syscall.ECONNRESET)
			return func() { r.store.FailWrites(nil) }
		},
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, func(t *testing.T, r *rig) {
				heal := breakIt(r)
				done := r.start(t.Context(), count(100, 1))
				time.Sleep(10 * time.Second)
				assert.Equal(t, pipeline.StateRestarting, r.status().State)
				assert.True(t, r.status().Failing)
				heal()

				require.NoError(t, <-done)
				assert.Equal(t, "100", r.info().Position)
				assert.Equal(t, 10, r.status().RestartsLeft)
				assert.False(t, r.status().Failing)
			})
		})
	}
}

func TestPanicInTheSourceRestarts(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		err := r.run(func(context.Context, string, *pipeline.Output) error { panic("secret") }, pipeline.WithMaxRestarts(2))
		assert.Regexp(t, `^SOURCE_FAILED: the source panicked at .*restart_test.go`, err.Error())
		assert.Equal(t, uint64(2), r.status().Restarts)
	})
}

func TestFirstFailureDecidesAndNotTheCancellationsItCaused(t *testing.T) {
	t.Run("the sender's", func(t *testing.T) {
		inBubble(t, func(t *testing.T, r *rig) {
			r.refuse(sarama.ErrTopicAuthorizationFailed, 0)
			err := r.run(func(ctx context.Context, _ string, out *pipeline.Output) error {
				_ = out.Send(ctx, numbered(0))
				<-ctx.Done()
				return errOdd
			})
			assert.ErrorIs(t, err, sarama.ErrTopicAuthorizationFailed)
			assert.Zero(t, r.status().Restarts)
		})
	})
	t.Run("the source's", func(t *testing.T) {
		inBubble(t, func(t *testing.T, r *rig) {
			err := r.run(func(ctx context.Context, _ string, out *pipeline.Output) error {
				workers, cancel := context.WithCancel(ctx)
				cancel()
				assert.Error(t, out.Send(workers, numbered(0)))
				time.Sleep(time.Second)
				return sarama.ErrGroupAuthorizationFailed
			})
			assert.ErrorIs(t, err, pawl.ErrSourceFailed)
			assert.Zero(t, r.status().Restarts)
		})
	})
}

func TestSourceThatIgnoresErrorsLosesNothing(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		gone, cancel := context.WithCancel(t.Context())
		cancel()
		err := r.run(func(ctx context.Context, _ string, out *pipeline.Output) error {
			_ = out.Send(gone, numbered(0))
			_ = out.Send(ctx, numbered(1))
			_ = out.Mark("2")
			return nil
		}, pipeline.WithMaxRestarts(1))
		assert.ErrorIs(t, err, pawl.ErrProduceDataFailed)
		assert.Empty(t, r.info().Position)
	})
}

func TestUserCanOverruleADispositionButNotFencing(t *testing.T) {
	retryAll := pipeline.WithDisposition(func(error, classify.Verdict) classify.Disposition { return classify.Retriable })
	inBubble(t, func(t *testing.T, r *rig) {
		assert.NoError(t, r.run(failingFirst(3, sarama.ErrSASLAuthenticationFailed, count(1, 1)), retryAll))
	})
	inBubble(t, func(t *testing.T, r *rig) {
		done := r.start(t.Context(), thenIdle(count(1, 1)), retryAll)
		start := time.Now()
		require.NoError(t, checkpoint.NewRegistry(r.store).Reset(t.Context(), checkpoint.Stream{ID: r.ID}, "elsewhere"))

		assert.ErrorIs(t, <-done, checkpoint.ErrFenced)
		assert.Less(t, time.Since(start), 3*time.Second)
		assert.Equal(t, "elsewhere", r.info().Position)
	})
}

func TestUsersRulesJudgeTheSource(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		c := classify.New(classify.WithSourceRule(func(err error, _ classify.Evidence) (classify.Verdict, bool) {
			return classify.Verdict{Disposition: classify.Fatal, Code: "odd"}, errors.Is(err, errOdd)
		}))
		assert.Equal(t, "odd", classify.Classify(r.run(failing(errOdd), pipeline.WithClassifier(c))).Code)
		assert.Zero(t, r.status().Restarts)
	})
}

func TestOneShotSourceIsNeverReadTwice(t *testing.T) {
	for _, cause := range []error{sarama.ErrNotEnoughReplicas, sarama.ErrMessageSizeTooLarge} {
		inBubble(t, func(t *testing.T, r *rig) {
			r.Store, r.Source.OneShot = nil, true
			r.refuse(cause, 2)
			assert.ErrorIs(t, r.run(count(3, 1)), cause)
			assert.Equal(t, 1, r.cluster.Dials())
		})
	}
}

func TestSourceWhoseServerKeepsThePositionNeedsNoStore(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		var slot atomic.Value
		oracle, calls := r.Source.Confirm, 0
		r.Store, r.Source.Confirm = nil, func(ctx context.Context, position string) error {
			if calls++; calls == 1 {
				return errOdd
			}
			slot.Store(position)
			return oracle(ctx, position)
		}
		require.NoError(t, r.run(count(5, 5)))

		assert.Equal(t, "5", slot.Load())
		assert.ErrorIs(t, r.status().LastFailure, pawl.ErrCheckpointFailed)
		assert.Len(t, r.cluster.Records(), 10, "a commit that failed does not count")
	})
}

func TestConfirmThatFailedIsRepeated(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		var calls int
		var confirmed string
		r.Source.Confirm = func(_ context.Context, p string) error {
			if calls++; calls == 1 {
				return errors.New("connection dropped")
			}
			confirmed = p
			return nil
		}
		require.NoError(t, r.run(func(ctx context.Context, from string, out *pipeline.Output) error {
			if err := count(5, 5)(ctx, from, out); err != nil {
				return err
			}
			return out.Flush(ctx) // "stored and confirmed"
		}))
		assert.Equal(t, "5", confirmed)
	})
}

// The heartbeat covers no record: the one that is sent belongs to a later reservation.
func TestReservedHeartbeatDoesNotRefillTheBudget(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		starts := 0
		err := <-r.start(ctx, func(ctx context.Context, _ string, out *pipeline.Output) error {
			starts++
			heartbeat := out.Reserve(fmt.Sprint("beat-", starts))
			_ = out.Reserve("batch")
			_ = out.Send(ctx, numbered(0))
			heartbeat()
			return errors.New("the batch fails half-way, every time")
		}, pipeline.WithMaxRestarts(3))
		assert.ErrorContains(t, err, "gave up")
		assert.Equal(t, 4, starts)
	})
}

type lateStore struct {
	*mocks.Store
	puts atomic.Int32
}

// Put lands, but the answer to every commit comes after the deadline.
func (s *lateStore) Put(ctx context.Context, k string, v []byte, ver string) (string, error) {
	next, err := s.Store.Put(ctx, k, v, ver)
	if s.puts.Add(1) == 1 || err != nil {
		return next, err
	}
	<-ctx.Done()
	return "", ctx.Err()
}

func TestCommitThatLandsLateRefillsTheBudget(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		r.Store = &lateStore{Store: r.store}
		err := r.run(func(ctx context.Context, from string, out *pipeline.Output) error {
			n, _ := strconv.Atoi(from)
			return count(min(n+10, 100), 10)(ctx, from, out)
		}, pipeline.WithMaxRestarts(3))
		assert.NoError(t, err, "stored position %s", r.info().Position)
	})
}

func TestReservationsThatAlwaysOverlapRefillTheBudget(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		assert.NoError(t, r.run(func(ctx context.Context, from string, out *pipeline.Output) error {
			n, _ := strconv.Atoi(from)
			if n == 10 {
				return nil
			}
			release := out.Reserve(strconv.Itoa(n + 1))
			_ = out.Send(ctx, numbered(n))
			out.Reserve("never released")
			release()
			return errOdd
		}, pipeline.WithMaxRestarts(1)))
	})
}

func TestNilErrorPointerFromTheSourceIsAFailureLikeAnyOther(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		assert.ErrorIs(t, r.run(failing((*pawl.Error)(nil)), pipeline.WithMaxRestarts(0)), pawl.ErrSourceFailed)
	})
}

func TestRareFailuresOfAnIdleSourceDoNotAddUpByDefault(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		attempts := 0
		assert.NoError(t, r.run(func(context.Context, string, *pipeline.Output) error {
			if attempts++; attempts == 15 {
				return nil
			}
			time.Sleep(61 * time.Minute)
			return errOdd
		}))
	})
}
