// Package metrics has Prometheus collectors for a sender and for a pipeline. Every
// series has the label "stream", and collectors with different streams can share
// a registry. They read on each scrape, so registering one does not slow sending.
// docs/operations.md lists the series, and the folder monitoring has alert rules and a dashboard.
package metrics

import (
	"slices"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/pawl/pawl/internal/series"
	"github.com/pawl/pawl/pipeline"
	"github.com/pawl/pawl/producer"
)

// SenderCollector reports on a sender that runs outside a pipeline, and on those that replace it.
type SenderCollector struct {
	prometheus.Collector
	senders *series.Senders
}

// NewSenderCollector reports under the label stream=name. sender may be nil until the first dial.
func NewSenderCollector(name string, sender *producer.NonTransactionalSender) *SenderCollector {
	senders := series.NewSenders(name, sender)
	return &SenderCollector{newCollector(series.Sender, senders.Read), senders}
}

// Follow reports on sender from now on. Call it after each new dial, and send no more through the
// sender before. Counters go on from where they were, so a failure shows even if no scrape fell
// between it and the new dial. A nil sender changes nothing.
func (c *SenderCollector) Follow(sender *producer.NonTransactionalSender) { c.senders.Follow(sender) }

// NewPipelineCollector reports on every stream that p has at each scrape. It describes only those
// that p has now, so for a pedantic registry, make it before adding streams to a dynamic pipeline.
func NewPipelineCollector(p *pipeline.Pipeline) prometheus.Collector {
	return newCollector(series.Pipeline, p.Status)
}

type collector struct {
	series []series.Series
	read   func() []pipeline.Status
	// described has the descriptions of the first streams, by id and then by series. Their label
	// is constant, so that a registry can refuse a second collector for one of them.
	described map[string][]*prometheus.Desc
	later     []*prometheus.Desc // for any other stream; its id is the last label
}

func newCollector(all []series.Series, read func() []pipeline.Status) *collector {
	c := &collector{series: all, read: read, described: map[string][]*prometheus.Desc{}}
	first := read()
	for _, s := range all {
		c.later = append(c.later, prometheus.NewDesc(s.Name, s.Help, append(slices.Clip(s.Labels), "stream"), nil))
		for _, st := range first {
			c.described[st.Stream] = append(c.described[st.Stream], prometheus.NewDesc(s.Name, s.Help, s.Labels, prometheus.Labels{"stream": st.Stream}))
		}
	}
	return c
}

func (c *collector) Describe(ch chan<- *prometheus.Desc) {
	for _, descs := range c.described {
		for _, d := range descs {
			ch <- d
		}
	}
}

func (c *collector) Collect(ch chan<- prometheus.Metric) {
	for _, st := range c.read() {
		descs, id := c.described[st.Stream], []string(nil)
		if descs == nil {
			descs, id = c.later, []string{st.Stream}
		}
		for i, s := range c.series {
			send := func(m prometheus.Metric, err error) {
				if err != nil {
					m = prometheus.NewInvalidMetric(descs[i], err)
				}
				ch <- m
			}
			if s.Kind == series.Histogram {
				send(newHistogram(descs[i], s.Durations(&st), id))
				continue
			}
			s.Values(&st, func(value float64, labels ...string) {
				send(prometheus.NewConstMetric(descs[i], valueTypes[s.Kind], value, append(labels, id...)...))
			})
		}
	}
}

var valueTypes = map[series.Kind]prometheus.ValueType{series.Counter: prometheus.CounterValue, series.Gauge: prometheus.GaugeValue}

func newHistogram(desc *prometheus.Desc, h producer.Histogram, labels []string) (prometheus.Metric, error) {
	bounds, counts := h.Buckets()
	var total uint64
	upTo := make(map[float64]uint64, len(bounds))
	for i, bound := range bounds {
		total += counts[i]
		upTo[bound] = total
	}
	return prometheus.NewConstHistogram(desc, total+counts[len(bounds)], h.Seconds(), upTo, labels...)
}
