package otelpawl

import (
	"context"
	"strings"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/sdk/instrumentation"
	"go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"

	"github.com/pawl/pawl/internal/series"
	"github.com/pawl/pawl/pipeline"
	"github.com/pawl/pawl/producer"
)

// NewPipelineProducer reports on every stream that p has at each collection. Give it to a reader
// with [metric.WithProducer].
//
// The series have the names and labels of package metrics, so the same alert rules serve. Counters
// and histograms are cumulative, and the provider's views do not apply to them.
func NewPipelineProducer(p *pipeline.Pipeline) metric.Producer {
	return collector{series.Pipeline, p.Status}
}

// SenderProducer reports on a sender that runs outside a pipeline, and on those that replace it.
type SenderProducer struct {
	metric.Producer
	senders *series.Senders
}

// NewSenderProducer is [NewPipelineProducer] for a sender outside a pipeline, which may be nil
// until the first dial. Its series have the attribute stream=name.
func NewSenderProducer(name string, sender *producer.NonTransactionalSender) *SenderProducer {
	senders := series.NewSenders(name, sender)
	return &SenderProducer{collector{series.Sender, senders.Read}, senders}
}

// Follow reports on sender from now on, and counters go on from where they were. Call it after
// each new dial, and send no more through the sender before. A nil sender changes nothing.
func (p *SenderProducer) Follow(sender *producer.NonTransactionalSender) { p.senders.Follow(sender) }

// collector is a Producer because a Meter has no instrument for a histogram that is counted already.
type collector struct {
	series []series.Series
	read   func() []pipeline.Status
}

func (c collector) Produce(context.Context) ([]metricdata.ScopeMetrics, error) {
	streams, now := c.read(), time.Now()
	all := metricdata.ScopeMetrics{Scope: instrumentation.Scope{Name: scope}}
	for _, s := range c.series {
		if data := aggregate(s, streams, now); data != nil {
			all.Metrics = append(all.Metrics, metricdata.Metrics{Name: s.Name, Description: s.Help, Unit: unitOf(s.Name), Data: data})
		}
	}
	return []metricdata.ScopeMetrics{all}, nil
}

// aggregate returns nil if no stream has a value of s.
func aggregate(s series.Series, streams []pipeline.Status, now time.Time) metricdata.Aggregation {
	if s.Kind == series.Histogram {
		return aggregateDurations(s, streams, now)
	}
	var points []metricdata.DataPoint[float64]
	for _, st := range streams {
		s.Values(&st, func(value float64, labels ...string) {
			attributes := []attribute.KeyValue{attribute.String("stream", st.Stream)}
			for i, label := range labels {
				attributes = append(attributes, attribute.String(s.Labels[i], label))
			}
			points = append(points, metricdata.DataPoint[float64]{Attributes: attribute.NewSet(attributes...), StartTime: st.Added, Time: now, Value: value})
		})
	}
	switch {
	case len(points) == 0:
		return nil
	case s.Kind == series.Counter:
		return metricdata.Sum[float64]{DataPoints: points, Temporality: metricdata.CumulativeTemporality, IsMonotonic: true}
	}
	return metricdata.Gauge[float64]{DataPoints: points}
}

func aggregateDurations(s series.Series, streams []pipeline.Status, now time.Time) metricdata.Aggregation {
	if len(streams) == 0 {
		return nil
	}
	data := metricdata.Histogram[float64]{Temporality: metricdata.CumulativeTemporality}
	for _, st := range streams {
		h := s.Durations(&st)
		point := metricdata.HistogramDataPoint[float64]{
			Attributes: attribute.NewSet(attribute.String("stream", st.Stream)), StartTime: st.Added, Time: now, Sum: h.Seconds(),
		}
		point.Bounds, point.BucketCounts = h.Buckets()
		for _, n := range point.BucketCounts {
			point.Count += n
		}
		data.DataPoints = append(data.DataPoints, point)
	}
	return data
}

func unitOf(name string) string {
	switch name = strings.TrimSuffix(name, "_total"); {
	case strings.HasSuffix(name, "_seconds"):
		return "s"
	case strings.HasSuffix(name, "_bytes"):
		return "By"
	}
	return ""
}
