package metrics_test

import (
	"context"
	"fmt"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pawl/pawl/metrics"
	"github.com/pawl/pawl/mocks"
	"github.com/pawl/pawl/pipeline"
	"github.com/pawl/pawl/producer"
)

// oneRecord is a stream whose every attempt commits a record of 5 bytes, and then calls then.
func oneRecord(id string, dial pipeline.Dialer, then func(context.Context) error) pipeline.Stream {
	return pipeline.Stream{ID: id, Dial: dial, Store: mocks.NewStore(), Destination: "d", Source: pipeline.Source{
		Identity: "s",
		Read: func(ctx context.Context, from string, out *pipeline.Output) error {
			out.Report(pipeline.SourceStatus{LagBytes: 9})
			_ = out.Send(ctx, producer.Record{Topic: "t", Key: []byte("ab"), Value: []byte("cde")})
			_ = out.Mark(from + "x")
			_ = out.Flush(ctx)
			return then(ctx)
		},
	}}
}

func untilStopped(ctx context.Context) error {
	<-ctx.Done()
	return ctx.Err()
}

// run runs p until the test ends.
func run(t *testing.T, p *pipeline.Pipeline) {
	done := make(chan error)
	go func() { done <- p.Run(t.Context()) }()
	t.Cleanup(func() { t.Log(<-done) })
}

func TestMetricsFollowTheStreamsOfADynamicPipeline(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, err := pipeline.NewDynamic(pipeline.WithLogger(discard))
		require.NoError(t, err)
		add := func(id string) { require.NoError(t, p.Add(oneRecord(id, mocks.NewCluster().Dial, untilStopped))) }
		early := metrics.NewPipelineCollector(p)
		assert.Empty(t, scrape(t, early))
		run(t, p)

		add("a")
		time.Sleep(time.Minute)
		late := prometheus.NewRegistry() // its collector has described only "a"
		late.MustRegister(metrics.NewPipelineCollector(p))
		add("b")
		time.Sleep(time.Minute)
		assert.Subset(t, scrape(t, early), map[string]float64{
			"pawl_state running a": 1, "pawl_sent_bytes_total b": 5, "pawl_ack_latency_seconds b": 1, "pawl_uptime_seconds a": 120, "pawl_uptime_seconds b": 60,
		})
		families, err := late.Gather()
		require.NoError(t, err)
		for _, family := range families {
			assert.Contains(t, fmt.Sprint(family), `"b"`)
		}

		require.NoError(t, p.Remove(t.Context(), "a"))
		for name := range scrape(t, early) {
			assert.Contains(t, strings.Fields(name), "b")
		}
		add("a")
		time.Sleep(time.Second)
		assert.Subset(t, scrape(t, early), map[string]float64{"pawl_records_total acknowledged a": 1, "pawl_uptime_seconds a": 1})
	})
}

func TestLatenciesAndBytesAddUpOverRestarts(t *testing.T) {
	for _, shared := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			cluster, attempts := mocks.NewCluster(), 0
			cluster.FailRecords(func(producer.Record) error { time.Sleep(200 * time.Millisecond); return nil })
			s := oneRecord("a", cluster.Dial, func(ctx context.Context) error {
				if attempts++; attempts == 1 {
					return syscall.ECONNRESET
				}
				return untilStopped(ctx)
			})
			s.Source.Confirm = func(context.Context, string) error { time.Sleep(3 * time.Second); return nil }
			if shared {
				s.Dial, s.Shared = nil, pipeline.NewSharedSender(s.Dial)
			}
			p, err := pipeline.New([]pipeline.Stream{s}, pipeline.WithLogger(discard))
			require.NoError(t, err)
			run(t, p)
			time.Sleep(time.Minute)
			assert.Subset(t, scrape(t, metrics.NewPipelineCollector(p)), map[string]float64{
				"pawl_restarts_total a": 1, "pawl_sent_bytes_total a": 10, "pawl_source_lag_bytes a": 9,
				"pawl_ack_latency_seconds a le 0.1": 0, "pawl_ack_latency_seconds a le 0.25": 2, "pawl_ack_latency_seconds a sum": 0.4,
				"pawl_checkpoint_latency_seconds a le 2.5": 0, "pawl_checkpoint_latency_seconds a le 5": 2, "pawl_checkpoint_latency_seconds a sum": 6,
			}, "shared: %v", shared)
		})
	}
}

func TestAReplicaThatStandsByForgetsItsLag(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, store := oneRecord("a", mocks.NewCluster().Dial, untilStopped), mocks.NewStore()
		s.Store = store
		p, err := pipeline.New([]pipeline.Stream{s}, pipeline.WithLogger(discard), pipeline.WithStandby())
		require.NoError(t, err)
		run(t, p)
		time.Sleep(time.Minute)
		assert.Subset(t, scrape(t, metrics.NewPipelineCollector(p)), map[string]float64{"pawl_holding a": 1, "pawl_source_lag_bytes a": 9})
		store.FailReads(syscall.ECONNREFUSED)
		store.FailWrites(syscall.ECONNREFUSED)
		time.Sleep(time.Minute)
		assert.Subset(t, scrape(t, metrics.NewPipelineCollector(p)), map[string]float64{"pawl_state standby a": 1, "pawl_source_lag_bytes a": 0})
	})
}
