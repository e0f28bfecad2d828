package pipeline_test

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"net/http"
	"strings"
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

func TestWatchReportsWhileReadCannotRun(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var kafkaIsUp, watchEnded atomic.Bool
		source := pipeline.Source{
			Kind: "test", Identity: "test",
			Read: func(ctx context.Context, _ string, out *pipeline.Output) error {
				out.Report(pipeline.SourceStatus{LagBytes: 1})
				<-ctx.Done()
				return ctx.Err()
			},
			Watch: func(ctx context.Context, report func(pipeline.SourceStatus)) {
				for ; ctx.Err() == nil; time.Sleep(time.Second) {
					report(pipeline.SourceStatus{LagBytes: 99})
				}
				watchEnded.Store(true)
			},
		}
		dial := func(ctx context.Context, opts ...producer.Option) (*producer.NonTransactionalSender, error) {
			if !kafkaIsUp.Load() {
				return nil, io.ErrUnexpectedEOF
			}
			return mocks.NewCluster().Dial(ctx, opts...)
		}
		p, err := pipeline.New([]pipeline.Stream{{ID: "s", Source: source, Store: mocks.NewStore(), Destination: "mock", Dial: dial}},
			pipeline.WithMaxRestarts(-1), pipeline.WithLogger(slog.New(slog.DiscardHandler)))
		require.NoError(t, err)
		ctx, cancel := context.WithCancel(t.Context())
		go func() {
			defer cancel()
			time.Sleep(time.Minute)
			assert.EqualValues(t, 99, p.Status()[0].Source.LagBytes)
			kafkaIsUp.Store(true)
			time.Sleep(10 * time.Minute)
			assert.EqualValues(t, 1, p.Status()[0].Source.LagBytes, "Read's report counts while it runs")
		}()
		assert.ErrorIs(t, p.Run(ctx), context.Canceled)
		assert.True(t, watchEnded.Load())
	})
}

func TestARedactedPositionIsStoredWholeAndShownInPart(t *testing.T) {
	store := mocks.NewStore()
	for _, wantFrom := range []string{"", "7 secret"} {
		var log strings.Builder
		source := pipeline.Source{
			Kind: "test", Identity: "test",
			Read: func(ctx context.Context, from string, out *pipeline.Output) error {
				assert.Equal(t, wantFrom, from)
				return errors.Join(out.Mark("7 secret"), out.Flush(ctx), io.ErrUnexpectedEOF)
			},
			Redact: func(position string) string { return strings.Fields(position)[0] },
		}
		p, err := pipeline.New([]pipeline.Stream{{ID: "s", Source: source, Store: store, Destination: "mock", Dial: mocks.NewCluster().Dial}},
			pipeline.WithMaxRestarts(0), pipeline.WithLogger(slog.New(slog.NewTextHandler(&log, nil))))
		require.NoError(t, err)
		require.Error(t, p.Run(t.Context()))
		assert.Equal(t, "7", p.Status()[0].Position)
		assert.Contains(t, log.String(), "position=7 ")
		assert.NotContains(t, log.String(), "secret")
	}
}

// It runs on the real clock, since a wait for a mutex would stop a bubble's.
func TestSlowWatchHoldsUpOnlyTheCallsAboutItsOwnStream(t *testing.T) {
	for name, call := range map[string]func(*pipeline.Pipeline, pipeline.Stream) error{
		"Remove": func(p *pipeline.Pipeline, s pipeline.Stream) error { return p.Remove(context.Background(), s.ID) },
		"Add":    (*pipeline.Pipeline).Add,
	} {
		t.Run(name, func(t *testing.T) {
			r, release := newRig(t, "orders"), make(chan struct{})
			r.Source.Read, r.Source.Watch = count(1, 1), func(context.Context, func(pipeline.SourceStatus)) { <-release }
			p, err := pipeline.NewDynamic(pipeline.WithLogger(r.log.Logger()), pipeline.WithGracePeriod(time.Minute))
			require.NoError(t, err)
			require.NoError(t, p.Add(r.Stream))
			ctx, cancel := context.WithCancel(t.Context())
			ran, called := make(chan error), make(chan error, 1)
			go func() { ran <- p.Run(ctx) }()
			require.Eventually(t, func() bool { return p.Status()[0].State == pipeline.StateFinished }, time.Minute, time.Millisecond)

			go func() { called <- call(p, r.Stream) }()
			for range 20 {
				time.Sleep(time.Millisecond)
				assert.HTTPSuccess(t, p.ServeHTTP, http.MethodGet, "/healthz", nil)
			}
			assert.Empty(t, called, "the call waits for Watch, and /healthz has answered meanwhile")
			close(release)
			assert.NoError(t, <-called)
			cancel()
			assert.Equal(t, context.Canceled, <-ran)
		})
	}
}
