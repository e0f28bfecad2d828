// Package metrics has Prometheus collectors for a sender and for a pipeline. Every
// series has the label "stream", and collectors with different streams can share
// a registry. They read on each scrape, so sending pays nothing for them.
// docs/operations.md lists the series, with alert rules.
package metrics

import (
	"errors"
	"slices"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/pipeline"
	"github.com/pawl/pawl/producer"
)

// NewSenderCollector reports on a sender that runs outside a pipeline, under the
// label stream=name. Unregister it when the sender is replaced.
func NewSenderCollector(name string, sender *producer.NonTransactionalSender) prometheus.Collector {
	return newCollector(senderSeries, func() []pipeline.Status {
		st := pipeline.Status{Stream: name, Sender: sender.Stats()}
		if failure, ok := errors.AsType[*pawl.Error](sender.Err()); ok {
			v := failure.Verdict()
			st.State, st.LastFailure, st.Failing = pipeline.StateFailed, failure, true
			st.Failures = []pipeline.FailureCount{{Code: failure.Code, Category: v.Category, Disposition: v.Disposition, Count: 1}}
		}
		return []pipeline.Status{st}
	})
}

// NewPipelineCollector reports on every stream that p has at each scrape. It describes only those
// that p has now, so for a pedantic registry, make it before adding streams to a dynamic pipeline.
func NewPipelineCollector(p *pipeline.Pipeline) prometheus.Collector {
	return newCollector(pipelineSeries, p.Status)
}

type collector struct {
	series []series
	read   func() []pipeline.Status
	// described has the descriptions of the first streams, by id and then by series. Their label
	// is constant, so that a registry can refuse a second collector for one of them.
	described map[string][]*prometheus.Desc
	later     []*prometheus.Desc // for any other stream; its id is the last label
}

func newCollector(all []series, read func() []pipeline.Status) *collector {
	c := &collector{series: all, read: read, described: map[string][]*prometheus.Desc{}}
	first := read()
	for _, s := range all {
		c.later = append(c.later, prometheus.NewDesc(s.name, s.help, append(slices.Clip(s.labels), "stream"), nil))
		for _, st := range first {
			c.described[st.Stream] = append(c.described[st.Stream], prometheus.NewDesc(s.name, s.help, s.labels, prometheus.Labels{"stream": st.Stream}))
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
			s.values(&st, func(value float64, labels ...string) {
				m, err := prometheus.NewConstMetric(descs[i], s.kind, value, append(labels, id...)...)
				if err != nil {
					m = prometheus.NewInvalidMetric(descs[i], err)
				}
				ch <- m
			})
		}
	}
}
