// Package metrics has Prometheus collectors for a sender and for a pipeline. Every
// series has the label "stream", and collectors with different streams can share
// a registry. They read on each scrape, so sending pays nothing for them.
// docs/operations.md lists the series, with alert rules.
package metrics

import (
	"errors"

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

// NewPipelineCollector reports on every stream of p.
func NewPipelineCollector(p *pipeline.Pipeline) prometheus.Collector {
	return newCollector(pipelineSeries, p.Status)
}

type collector struct {
	series []series
	read   func() []pipeline.Status
	descs  [][]*prometheus.Desc // by stream, then by series
}

func newCollector(all []series, read func() []pipeline.Status) *collector {
	c := &collector{series: all, read: read}
	for _, st := range read() {
		descs := make([]*prometheus.Desc, len(all))
		for i, s := range all {
			descs[i] = prometheus.NewDesc(s.name, s.help, s.labels, prometheus.Labels{"stream": st.Stream})
		}
		c.descs = append(c.descs, descs)
	}
	return c
}

func (c *collector) Describe(ch chan<- *prometheus.Desc) {
	for _, descs := range c.descs {
		for _, d := range descs {
			ch <- d
		}
	}
}

func (c *collector) Collect(ch chan<- prometheus.Metric) {
	for i, st := range c.read() {
		for j, s := range c.series {
			s.values(&st, func(value float64, labels ...string) {
				m, err := prometheus.NewConstMetric(c.descs[i][j], s.kind, value, labels...)
				if err != nil {
					m = prometheus.NewInvalidMetric(c.descs[i][j], err)
				}
				ch <- m
			})
		}
	}
}
