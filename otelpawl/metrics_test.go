package otelpawl_test

import (
	"context"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/IBM/sarama"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"

	"github.com/pawl/pawl/metrics"
	"github.com/pawl/pawl/mocks"
	"github.com/pawl/pawl/otelpawl"
	"github.com/pawl/pawl/pipeline"
	"github.com/pawl/pawl/producer"
)

// collect and gather describe each point in the same words.

func collect(t *testing.T, p metric.Producer) (points []string) {
	reader := metric.NewManualReader(metric.WithProducer(p))
	defer metric.NewMeterProvider(metric.WithReader(reader)).Shutdown(t.Context()) //nolint:errcheck // it exports nothing
	var all metricdata.ResourceMetrics
	require.NoError(t, reader.Collect(t.Context(), &all))
	for _, m := range all.ScopeMetrics[0].Metrics {
		add := func(kind string, labels attribute.Set, value ...any) {
			points = append(points, fmt.Sprintln(m.Name, kind, labels.Encoded(attribute.DefaultEncoder()), value))
		}
		switch data := m.Data.(type) {
		case metricdata.Gauge[float64]:
			for _, p := range data.DataPoints {
				add("GAUGE", p.Attributes, p.Value)
			}
		case metricdata.Sum[float64]:
			for _, p := range data.DataPoints {
				assert.True(t, data.IsMonotonic && !p.StartTime.IsZero())
				add("COUNTER", p.Attributes, p.Value)
			}
		case metricdata.Histogram[float64]:
			assert.Equal(t, "s", m.Unit)
			for _, p := range data.DataPoints {
				upTo, total := map[float64]uint64{}, uint64(0)
				for i, bound := range p.Bounds {
					total += p.BucketCounts[i]
					upTo[bound] = total
				}
				add("HISTOGRAM", p.Attributes, p.Count, p.Sum, upTo)
			}
		}
	}
	return points
}

func gather(t *testing.T, c prometheus.Collector) (points []string) {
	registry := prometheus.NewPedanticRegistry()
	registry.MustRegister(c)
	families, err := registry.Gather()
	require.NoError(t, err)
	for _, family := range families {
		for _, m := range family.GetMetric() {
			var labels []attribute.KeyValue
			for _, l := range m.GetLabel() {
				labels = append(labels, attribute.String(l.GetName(), l.GetValue()))
			}
			value := []any{m.GetGauge().GetValue() + m.GetCounter().GetValue()}
			if h := m.GetHistogram(); h != nil {
				upTo := map[float64]uint64{}
				for _, b := range h.GetBucket() {
					upTo[b.GetUpperBound()] = b.GetCumulativeCount()
				}
				value = []any{h.GetSampleCount(), h.GetSampleSum(), upTo}
			}
			set := attribute.NewSet(labels...)
			points = append(points, fmt.Sprintln(family.GetName(), family.GetType(), set.Encoded(attribute.DefaultEncoder()), value))
		}
	}
	return points
}

func TestASendersMetricsAreThoseOfPrometheus(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		sender, held := mocks.NewProducer(t, producer.WithLogger(discard))
		for range 2 {
			require.NoError(t, sender.Send(t.Context(), producer.Record{Topic: "t", Value: []byte("abc")}))
		}
		time.Sleep(40 * time.Millisecond)
		held.Ack(0)
		held.Fail(1, sarama.ErrTopicAuthorizationFailed)
		points := collect(t, otelpawl.NewSenderProducer("a", sender))
		assert.Contains(t, points, "pawl_sent_bytes_total COUNTER stream=a [3]\n")
		assert.ElementsMatch(t, gather(t, metrics.NewSenderCollector("a", sender)), points)
	})
}

func TestADynamicPipelinesMetricsAreThoseOfPrometheus(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, err := pipeline.NewDynamic(pipeline.WithLogger(discard))
		require.NoError(t, err)
		ours := otelpawl.NewPipelineProducer(p)
		assert.Empty(t, collect(t, ours))
		go func() { _ = p.Run(t.Context()) }()
		for _, id := range []string{"a", "b"} {
			require.NoError(t, p.Add(pipeline.Stream{ID: id, Dial: mocks.NewCluster().Dial, Store: mocks.NewStore(), Destination: "d", Source: pipeline.Source{
				Identity: "s",
				Read: func(ctx context.Context, _ string, out *pipeline.Output) error {
					_ = out.Send(ctx, producer.Record{Topic: "t"})
					return out.Mark("1")
				},
			}}))
		}
		time.Sleep(time.Minute)
		points := collect(t, ours)
		assert.Contains(t, points, "pawl_state GAUGE state=finished,stream=b [1]\n")
		assert.ElementsMatch(t, gather(t, metrics.NewPipelineCollector(p)), points)
	})
}
