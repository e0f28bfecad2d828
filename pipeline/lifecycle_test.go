package pipeline_test

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/IBM/sarama"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pawl/pawl/checkpoint"
	"github.com/pawl/pawl/classify"
	"github.com/pawl/pawl/mocks"
	"github.com/pawl/pawl/pipeline"
	"github.com/pawl/pawl/pipeline/deadletter"
	"github.com/pawl/pawl/producer"
)

// rival returns a second process for r's stream.
func (r *rig) rival() *rig {
	other := newRig(r.t, r.ID)
	other.Stream, other.cluster, other.store = r.Stream, r.cluster, r.store
	return other
}

func TestCancelledSourceIsNeverFinished(t *testing.T) {
	for round := range 10 {
		synctest.Test(t, func(t *testing.T) {
			app, cancel := context.WithCancel(t.Context())
			r, streams := newRig(t, "orders"), make([]pipeline.Stream, 50)
			for i := range streams {
				streams[i] = r.Stream
				streams[i].ID = fmt.Sprint("s", i)
				streams[i].Source.Read = func(context.Context, string, *pipeline.Output) error {
					<-app.Done()
					return []error{nil, app.Err(), errOdd}[i%3]
				}
			}
			p, err := pipeline.New(streams, pipeline.WithLogger(r.log.Logger()))
			require.NoError(t, err)
			time.AfterFunc(time.Second, cancel)

			assert.Equal(t, context.Canceled, p.Run(app), "round %d", round)
			for i, st := range p.Status() {
				assert.Equal(t, pipeline.StateStopped, st.State)
				assert.Equal(t, i%3 == 2, errors.Is(st.LastFailure, errOdd), "only an error of the source's own is kept")
			}
		})
	}
}

func TestSourcesErrorCountsThoughAStopFollowsOrServerHasSpoken(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		r.cluster.FailRecords(func(producer.Record) error { time.Sleep(time.Second); return nil })
		ctx, cancel := context.WithCancel(t.Context())
		done := r.start(ctx, func(ctx context.Context, from string, out *pipeline.Output) error {
			return errors.Join(count(1, 1)(ctx, from, out), errOdd)
		})
		cancel()
		assert.ErrorIs(t, <-done, errOdd)
	})
	inBubble(t, func(t *testing.T, r *rig) {
		ctx, cancel := context.WithCancel(t.Context())
		assert.ErrorIs(t, <-r.start(ctx, func(context.Context, string, *pipeline.Output) error {
			cancel()
			return sarama.ErrGroupAuthorizationFailed
		}), sarama.ErrGroupAuthorizationFailed)
	})
}

func TestSourceThatReturnsTheCauseOfAStopIsNotWarnedOf(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		ctx, cancel := context.WithCancelCause(t.Context())
		done := r.start(ctx, func(ctx context.Context, _ string, _ *pipeline.Output) error {
			<-ctx.Done()
			return context.Cause(ctx)
		})
		cancel(errors.New("a signal"))
		assert.Equal(t, context.Canceled, <-done)
		assert.Empty(t, r.log.With("WARN"))
	})
}

func TestProcessThatCannotWriteFencesNobody(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		ctx, cancel := context.WithCancel(t.Context())
		done := r.start(ctx, thenIdle(count(3, 1)))
		denied := mocks.NewCluster()
		denied.FailDials(sarama.ErrSASLAuthenticationFailed)
		second := r.rival()
		second.Dial = denied.Dial
		assert.ErrorIs(t, second.run(count(3, 1)), sarama.ErrSASLAuthenticationFailed)

		second.Dial, second.Destination = r.Dial, ""
		second.ResolveDestination = func(context.Context) (string, error) { return "", sarama.ErrTopicAuthorizationFailed }
		assert.ErrorIs(t, second.run(count(3, 1)), sarama.ErrTopicAuthorizationFailed)

		latched, held := mocks.NewProducer(t)
		require.NoError(t, latched.Send(ctx, numbered(0)))
		held.Fail(0, sarama.ErrTopicAuthorizationFailed)
		_, err := checkpoint.Open(ctx, r.store, r.info().Stream, latched)
		assert.ErrorIs(t, err, sarama.ErrTopicAuthorizationFailed)

		time.Sleep(time.Minute)
		assert.Equal(t, uint64(1), r.info().Epoch)
		cancel()
		assert.Equal(t, context.Canceled, <-done)
	})
}

// slowStore holds its second write, the first commit, until land closes.
type slowStore struct {
	*mocks.Store
	puts atomic.Int32
	land chan struct{}
}

func (s *slowStore) Put(ctx context.Context, key string, value []byte, version string) (string, error) {
	if s.puts.Add(1) == 2 {
		<-s.land
	}
	return s.Store.Put(context.WithoutCancel(ctx), key, value, version)
}

func TestWriteInDoubtCannotLandDuringAReplay(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		store := &slowStore{Store: r.store, land: make(chan struct{})}
		r.Store = store
		attempts := 0
		require.NoError(t, r.run(func(ctx context.Context, from string, out *pipeline.Output) error {
			if attempts++; attempts != 2 {
				return count(10, 10)(ctx, from, out)
			}
			for i, _ := strconv.Atoi(from); i < 3; i++ {
				assert.NoError(t, out.Send(ctx, numbered(i)))
			}
			close(store.land)
			time.Sleep(time.Second)
			return errOdd
		}))
		records := r.cluster.Records()
		assert.Equal(t, 9, number(records[len(records)-1]), "the key's last value")
	})
}

func TestConfirmThatNeedsReadsConnectionCostsOneRestart(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		var connected, failedOnce atomic.Bool
		var confirmed atomic.Value
		r.Source.Confirm = func(_ context.Context, position string) error {
			if !connected.Load() || !failedOnce.Swap(true) {
				return syscall.ENOTCONN
			}
			confirmed.Store(position)
			return nil
		}
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		err := <-r.start(ctx, func(ctx context.Context, from string, out *pipeline.Output) error {
			time.Sleep(1500 * time.Millisecond)
			connected.Store(true)
			defer connected.Store(false)
			return thenIdle(count(5, 5))(ctx, from, out)
		})
		assert.Equal(t, context.DeadlineExceeded, err)
		assert.Equal(t, uint64(1), r.status().Restarts)
		assert.Equal(t, "5", confirmed.Load())
	})
}

func TestHandlersRetriableFailureIsARestart(t *testing.T) {
	for name, read := range map[string]readFunc{"refused": count(10, 1), "rejected": rejectRows(10, func(i int) bool { return i == 3 })} {
		inBubble(t, func(t *testing.T, r *rig) {
			r.refuse(sarama.ErrInvalidRecord, 3)
			dead := mocks.NewCluster()
			dead.FailDials(syscall.ECONNREFUSED)
			time.AfterFunc(300*time.Millisecond, func() { dead.FailDials(nil) })
			topic := deadletter.NewTopic("dead", dead.Dial)
			defer topic.Close(t.Context())
			r.DeadLetter, r.Source.Confirm = topic.Write, nil

			require.NoError(t, r.run(read), name)
			assert.Len(t, dead.Records(), 1, name)
			assert.Equal(t, "10", r.info().Position, name)
		})
	}
}

func TestStopDuringASearchIsPromptAndClean(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		r.keepDeadLetters()
		r.cluster.FailRecords(func(record producer.Record) error {
			if number(record)%3 == 0 {
				return sarama.ErrInvalidRecord
			}
			return nil
		})
		r.Dial = func(ctx context.Context, opts ...producer.Option) (*producer.NonTransactionalSender, error) {
			time.Sleep(100 * time.Millisecond)
			return r.cluster.Dial(ctx, opts...)
		}
		ctx, cancel := context.WithCancel(t.Context())
		done := r.start(ctx, count(3000, 1))
		time.Sleep(5 * time.Second)
		start := time.Now()
		cancel()

		assert.Equal(t, context.Canceled, <-done)
		assert.Less(t, time.Since(start), time.Second)
		stored, _ := strconv.Atoi(r.info().Position)
		assert.Positive(t, stored)
		assert.Empty(t, r.missingBelow(stored))
	})
}

func TestPanicInACallbackEndsNoProcess(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		r.Dial = func(context.Context, ...producer.Option) (*producer.NonTransactionalSender, error) { panic("secret") }
		err := r.run(count(1, 1),
			pipeline.WithDisposition(func(error, classify.Verdict) classify.Disposition { panic("secret") }),
			pipeline.WithTerminalCallback(func(pipeline.Status, error) { panic("secret") }))
		assert.ErrorContains(t, err, "the stream's Dial panicked at")
		assert.Len(t, r.log.With("the disposition function panicked"), 1)
		assert.Len(t, r.log.With("the terminal callback panicked"), 1)
	})
}

func TestCallbackThatHangsDoesNotHangRun(t *testing.T) {
	hang := func(r *rig) { <-r.t.Context().Done() }
	inBubble(t, func(t *testing.T, r *rig) {
		var dials atomic.Int32
		r.Dial = func(context.Context, ...producer.Option) (*producer.NonTransactionalSender, error) {
			dials.Add(1)
			hang(r)
			return r.cluster.Dial(context.Background()) // it comes late, and must be closed
		}
		ctx, cancel := context.WithTimeout(t.Context(), 6*time.Minute)
		defer cancel()
		assert.Equal(t, context.DeadlineExceeded, <-r.start(ctx, count(1, 1)))
		assert.Equal(t, int32(2), dials.Load(), "the first was given up")
	})
	inBubble(t, func(t *testing.T, r *rig) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		assert.ErrorIs(t, <-r.start(ctx, failing(sarama.ErrSASLAuthenticationFailed),
			pipeline.WithDisposition(func(error, classify.Verdict) classify.Disposition { hang(r); return classify.Retriable }),
			pipeline.WithTerminalCallback(func(pipeline.Status, error) { hang(r) })), sarama.ErrSASLAuthenticationFailed)
	})
}

func TestUnlimitedRestartsOutlastAnOutageButNotAFatalFailure(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		r.cluster.FailDials(sarama.ErrOutOfBrokers)
		done := r.start(t.Context(), count(3, 1), pipeline.WithMaxRestarts(-1))
		time.Sleep(3 * time.Hour)
		assert.Equal(t, pipeline.StateRestarting, r.status().State)
		assert.Equal(t, -1, r.status().RestartsLeft)

		r.cluster.FailDials(sarama.ErrSASLAuthenticationFailed)
		assert.ErrorIs(t, <-done, sarama.ErrSASLAuthenticationFailed)
	})
}

func TestResolvedDestinationIsStoredAndMayNotChange(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		answers := []string{"", "first", "second"}
		r.Destination, r.ResolveDestination = "", func(context.Context) (answer string, err error) {
			if answer, answers = answers[0], answers[1:]; answer == "" {
				err = sarama.ErrOutOfBrokers
			}
			return answer, err
		}
		assert.ErrorContains(t, r.run(failing(errOdd)), `the destination is now "second", and the stream began with "first"`)
		assert.Equal(t, "first", r.info().Stream.Destination)
	})
}
