package pipeline_test

import (
	"context"
	"strconv"
	"testing"
	"testing/synctest"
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

// silent dials senders whose records are never answered.
func silent(t *testing.T) pipeline.Dialer {
	return func(_ context.Context, opts ...producer.Option) (*producer.NonTransactionalSender, error) {
		s, _ := mocks.NewProducer(t, opts...)
		return s, nil
	}
}

func TestCancellingDrainsAndCommits(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		r.cluster.FailRecords(func(producer.Record) error {
			time.Sleep(time.Second)
			return nil
		})
		r.Dial = func(ctx context.Context, opts ...producer.Option) (*producer.NonTransactionalSender, error) {
			return r.cluster.Dial(ctx, append(opts, producer.WithMaxBufferedBytes(3000))...)
		}
		ctx, cancel := context.WithCancel(t.Context())
		done := r.start(ctx, count(1000, 1), pipeline.WithCheckpointInterval(time.Hour))
		pending := r.status().Sender.PendingRecords
		require.Positive(t, pending)
		cancel()

		assert.Equal(t, context.Canceled, <-done)
		assert.Equal(t, pipeline.StateStopped, r.status().State)
		assert.Equal(t, strconv.Itoa(pending), r.info().Position)
	})
}

func TestCancellingEndsWithTheGracePeriod(t *testing.T) {
	for name, tc := range map[string]struct {
		prepare func(*rig) readFunc
		code    string
	}{
		"silent brokers": {func(r *rig) readFunc {
			r.Dial = silent(r.t)
			return thenIdle(count(3, 1))
		}, "grace_expired"},
		"a source that waits in Flush": {func(r *rig) readFunc {
			r.Dial = silent(r.t)
			return func(ctx context.Context, from string, out *pipeline.Output) error {
				_ = count(3, 1)(ctx, from, out)
				return out.Flush(context.WithoutCancel(ctx))
			}
		}, "grace_expired"},
		"a stuck source": {func(r *rig) readFunc {
			return func(context.Context, string, *pipeline.Output) error {
				<-r.t.Context().Done()
				return nil
			}
		}, "source_stuck"},
		"a stuck handler": {func(r *rig) readFunc {
			r.refuse(sarama.ErrInvalidRecord, 1)
			r.DeadLetter = func(context.Context, pipeline.DeadLetter) error {
				<-r.t.Context().Done()
				return errOdd
			}
			return thenIdle(count(3, 1))
		}, "grace_expired"},
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, func(t *testing.T, r *rig) {
				ctx, cancel := context.WithCancel(t.Context())
				done := r.start(ctx, tc.prepare(r), pipeline.WithGracePeriod(5*time.Second))
				time.Sleep(time.Second)
				start := time.Now()
				cancel()

				err := <-done
				assert.WithinRange(t, time.Now(), start.Add(5*time.Second), start.Add(6*time.Second))
				assert.Equal(t, tc.code, classify.Classify(err).Code)
				assert.NotErrorIs(t, err, context.Canceled, "this was no clean stop")
			})
		})
	}
}

func TestCancellingDuringABackoffStopsAtOnce(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		ctx, cancel := context.WithCancel(t.Context())
		done := r.start(ctx, failing(errOdd))
		start := time.Now()
		cancel()
		assert.Equal(t, context.Canceled, <-done)
		assert.Zero(t, time.Since(start))
	})
}

func TestOutputIsDeadOnceReadHasReturned(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		var kept *pipeline.Output
		err := r.run(func(_ context.Context, _ string, out *pipeline.Output) error {
			kept = out
			out.Reserve("1")
			return nil
		})
		assert.ErrorContains(t, err, "reservation")
		assert.Error(t, kept.Send(t.Context(), numbered(0)))
		assert.Empty(t, r.info().Position)
	})
}

func TestStreamsFailAlone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		hung, refused, healthy := newRig(t, "hung"), newRig(t, "refused"), newRig(t, "healthy")
		hung.Dial, refused.Store = silent(t), hung.store
		refused.refuse(sarama.ErrTopicAuthorizationFailed, 0)
		var streams []pipeline.Stream
		for _, r := range []*rig{hung, refused, healthy} {
			r.Source.Read = thenIdle(count(5, 1))
			streams = append(streams, r.Stream)
		}
		p, err := pipeline.New(streams, pipeline.WithLogger(hung.log.Logger()))
		require.NoError(t, err)
		ctx, cancel := context.WithCancel(t.Context())
		done := make(chan error)
		go func() { done <- p.Run(ctx) }()
		time.Sleep(30 * time.Second)

		st := p.Status()
		assert.Equal(t, producer.Stats{
			Accepted: 5, PendingRecords: 5, PendingBytes: st[0].Sender.PendingBytes,
			OldestPendingAge: 30 * time.Second, OldestPendingTopic: "orders",
		}, st[0].Sender)
		assert.Equal(t, pipeline.StateFailed, st[1].State)
		assert.Equal(t, pipeline.StateRunning, st[2].State)
		assert.Equal(t, "5", healthy.info().Position)

		cancel()
		err = <-done
		assert.ErrorIs(t, err, pawl.ErrProduceDataFailed)
		assert.ErrorContains(t, err, "[stream refused]")
		assert.ErrorContains(t, err, "5 records unconfirmed")
	})
}

func TestNewRefusesWhatCannotRun(t *testing.T) {
	good := newRig(t, "orders").Stream
	good.Source = pipeline.Source{Identity: "rows", Read: count(1, 1)}
	for text, spoil := range map[string]func(*pipeline.Stream){
		"[a-z][a-z0-9_]*":       func(s *pipeline.Stream) { s.ID = "Orders" },
		"Source.Read is nil":    func(s *pipeline.Stream) { s.Source.Read = nil },
		"its source's identity": func(s *pipeline.Stream) { s.Source.Identity = "" },
		"its destination":       func(s *pipeline.Stream) { s.Destination = "" },
		"Dial is nil":           func(s *pipeline.Stream) { s.Dial = nil },
		"set Store":             func(s *pipeline.Stream) { s.Store = nil },
		"either Dial or Shared": func(s *pipeline.Stream) { s.Shared = pipeline.NewSharedSender(s.Dial) },
		": Dial is nil":         func(s *pipeline.Stream) { s.Dial, s.Shared = nil, pipeline.NewSharedSender(nil) },
		"cannot share": func(s *pipeline.Stream) {
			s.Dial, s.Shared, s.Source.OneShot = nil, pipeline.NewSharedSender(s.Dial), true
		},
		"either Destination": func(s *pipeline.Stream) {
			s.ResolveDestination = func(context.Context) (string, error) { return "", nil }
		},
		"has this ID": func(*pipeline.Stream) {},
	} {
		bad := good
		spoil(&bad)
		_, err := pipeline.New([]pipeline.Stream{good, bad})
		assert.ErrorContains(t, err, text)
	}
	assert.ErrorContains(t, pipeline.Run(t.Context(), good, pipeline.WithLogger(nil)), "WithLogger")
	good.Source.OneShot = true
	_, err := pipeline.New([]pipeline.Stream{good}, pipeline.WithStandby())
	assert.ErrorContains(t, err, "WithStandby needs")
}

func TestStuckSourceIsNamedAsTheReasonForNoRestart(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		r.refuse(sarama.ErrNotEnoughReplicas, 0)
		gate := make(chan struct{})
		defer close(gate)
		err := r.run(func(ctx context.Context, _ string, out *pipeline.Output) error {
			_ = out.Send(ctx, numbered(0))
			<-gate
			return nil
		})
		assert.ErrorIs(t, err, sarama.ErrNotEnoughReplicas)
		assert.ErrorContains(t, err, "did not return")
	})
}

func TestDrainContextOutlastsReadsByTheGracePeriod(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		ctx, cancel := context.WithCancel(t.Context())
		outlasted := make(chan time.Duration, 1)
		done := r.start(ctx, func(ctx context.Context, _ string, out *pipeline.Output) error {
			<-ctx.Done()
			stopped := time.Now()
			assert.NoError(t, count(1, 1)(out.DrainContext(), "", out))
			<-out.DrainContext().Done()
			outlasted <- time.Since(stopped)
			return ctx.Err()
		}, pipeline.WithGracePeriod(7*time.Second))
		cancel()
		assert.Equal(t, context.Canceled, <-done)
		assert.Equal(t, 7*time.Second, <-outlasted)
		assert.Equal(t, "1", r.info().Position)
	})
}

func TestSourcesGuardStopsWritesAndEndsWithItsAttempt(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		require.NoError(t, r.run(func(ctx context.Context, from string, out *pipeline.Output) error {
			if r.cluster.Dials() == 1 {
				out.GuardWrites(func() error { return errOdd })
			}
			return count(1, 1)(ctx, from, out)
		}))
		assert.Len(t, r.cluster.Records(), 1)
		assert.EqualValues(t, 1, r.status().Restarts)
		assert.ErrorIs(t, r.status().LastFailure, errOdd)
	})
}
