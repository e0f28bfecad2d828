// Package series is the one table of pawl's metrics. Packages metrics and otelpawl put it into
// their libraries' terms.
package series

import (
	"math"
	"slices"
	"time"

	"github.com/pawl/pawl/classify"
	"github.com/pawl/pawl/pipeline"
	"github.com/pawl/pawl/producer"
)

type (
	status = pipeline.Status
	emit   = func(value float64, labels ...string)
)

// Kind is a metric's type.
type Kind uint8

// The kinds of series.
const (
	Counter Kind = iota + 1
	Gauge
	Histogram
)

// Series is one metric family. Users' rules and dashboards depend on its name and labels.
type Series struct {
	Name, Help string // as Prometheus has them
	Kind       Kind
	Labels     []string // beside "stream"

	// Values emits a counter's or a gauge's values, each with one value for each of Labels.
	Values func(*status, emit)
	// Durations takes its place for a histogram, which has no Labels.
	Durations func(*status) producer.Histogram
}

func counter(name, help string, values func(*status, emit), labels ...string) Series {
	return Series{Name: name, Help: help, Kind: Counter, Labels: labels, Values: values}
}

func gauge(name, help string, values func(*status, emit), labels ...string) Series {
	return Series{Name: name, Help: help, Kind: Gauge, Labels: labels, Values: values}
}

func histogram(name, help string, durations func(*status) producer.Histogram) Series {
	return Series{Name: name, Help: help, Kind: Histogram, Durations: durations}
}

func one(b bool) float64 {
	if b {
		return 1
	}
	return 0
}

// Sender has the series of a sender, in or outside a pipeline.
var Sender = []Series{
	counter("pawl_records_total", "Records that have their result.", func(st *status, emit emit) {
		emit(float64(st.Sender.Acknowledged), "acknowledged")
		emit(float64(st.Sender.Failed), "failed")
		emit(float64(st.Sender.Aborted), "aborted")
	}, "result"),
	counter("pawl_sent_bytes_total", "Keys and values of the acknowledged records, before compression.", func(st *status, emit emit) {
		emit(float64(st.Traffic.Bytes))
	}),
	histogram("pawl_ack_latency_seconds", "Time from Send to Kafka's acknowledgement.", func(st *status) producer.Histogram {
		return st.Traffic.Latency
	}),
	gauge("pawl_pending_records", "Records that wait for Kafka's answer.", func(st *status, emit emit) {
		emit(float64(st.Sender.PendingRecords))
	}),
	gauge("pawl_pending_bytes", "Buffer space that pending records take.", func(st *status, emit emit) {
		emit(float64(st.Sender.PendingBytes))
	}),
	gauge("pawl_oldest_pending_age_seconds", "Age of the record that holds the checkpoint back.", func(st *status, emit emit) {
		emit(st.Sender.OldestPendingAge.Seconds())
	}),
	gauge("pawl_quota_throttled", "1 while a broker's quota slows the sender.", func(st *status, emit emit) {
		emit(one(st.Sender.Throttled))
	}),
	counter("pawl_quota_throttled_seconds_total", "Time for which brokers have paused the sender for a quota.", func(st *status, emit emit) {
		emit(st.Sender.ThrottledTime.Seconds())
	}),
	counter("pawl_failures_total", "Failures that latched a sender or ended an attempt.", func(st *status, emit emit) {
		for _, f := range st.Failures {
			emit(float64(f.Count), string(f.Code), f.Category.String(), f.Disposition.String())
		}
	}, "code", "category", "disposition"),
	gauge("pawl_weak_topics", "Topics where one broker's failure can lose acknowledged records.", func(st *status, emit emit) {
		emit(float64(len(st.WeakTopics)))
	}),
	gauge("pawl_failed", "1 once a sender has latched, or a stream has failed for good.", func(st *status, emit emit) {
		emit(one(st.State == pipeline.StateFailed))
	}),
	gauge("pawl_auth_failing", "1 while the last failure is AUTH and no progress has followed it.", func(st *status, emit emit) {
		emit(one(st.Failing && classify.Classify(st.LastFailure).Category == classify.Auth))
	}),
}

var states = []pipeline.State{
	pipeline.StateStarting, pipeline.StateStandby, pipeline.StateRunning, pipeline.StateRestarting, pipeline.StateFailed, pipeline.StateFinished, pipeline.StateStopped,
}

// Pipeline has the series of a pipeline's stream.
var Pipeline = append(slices.Clip(Sender),
	gauge("pawl_state", "1 for the state that the stream is in.", func(st *status, emit emit) {
		for _, state := range states {
			emit(one(st.State == state), string(state))
		}
	}, "state"),
	gauge("pawl_checkpoint_age_seconds", "Time since the position was stored.", func(st *status, emit emit) {
		if !st.UpdatedAt.IsZero() {
			emit(time.Since(st.UpdatedAt).Seconds())
		}
	}),
	histogram("pawl_checkpoint_latency_seconds", "Time to store a position and confirm it to the source.", func(st *status) producer.Histogram {
		return st.CheckpointLatency
	}),
	gauge("pawl_uptime_seconds", "Time since the stream was added, when its counters began.", func(st *status, emit emit) {
		emit(time.Since(st.Added).Seconds())
	}),
	counter("pawl_restarts_total", "Attempts after the first.", func(st *status, emit emit) {
		emit(float64(st.Restarts))
	}),
	gauge("pawl_restarts_left", "What is left of the restart budget.", func(st *status, emit emit) {
		if st.RestartsLeft < 0 {
			emit(math.Inf(1)) // so that no rule takes it for a budget that is running out
			return
		}
		emit(float64(st.RestartsLeft))
	}),
	counter("pawl_dead_letters_total", "Records that the dead-letter handler has made durable.", func(st *status, emit emit) {
		emit(float64(st.DeadLetters))
	}),
	gauge("pawl_failing", "1 from a failure until the stream makes progress.", func(st *status, emit emit) {
		emit(one(st.Failing))
	}),
	gauge("pawl_holding", "1 while this process has the stream's checkpoint.", func(st *status, emit emit) {
		emit(one(st.Holding))
	}),
	gauge("pawl_epoch", "The stream's epoch, which rises with each takeover.", func(st *status, emit emit) {
		emit(float64(st.Epoch))
	}),
	gauge("pawl_source_waiting", "1 while the source cannot read, and waits.", func(st *status, emit emit) {
		emit(one(st.Source.Waiting != ""))
	}),
	gauge("pawl_source_lag_bytes", "Input that the source has yet to read.", func(st *status, emit emit) {
		emit(float64(st.Source.LagBytes))
	}),
	gauge("pawl_source_lag_records", "Records that the source has yet to read.", func(st *status, emit emit) {
		emit(float64(st.Source.LagRecords))
	}),
	gauge("pawl_source_lag_seconds", "How far the source is behind its input.", func(st *status, emit emit) {
		emit(st.Source.Lag.Seconds())
	}),
	gauge("pawl_source_retained_bytes", "What the source's server has to keep for the stream.", func(st *status, emit emit) {
		emit(float64(st.Source.RetainedBytes))
	}),
	counter("pawl_source_snapshot_rows_total", "Rows that a snapshot has read.", func(st *status, emit emit) {
		emit(float64(st.Source.SnapshotRows))
	}),
	gauge("pawl_source_snapshot_tables_left", "Tables that a snapshot has yet to finish.", func(st *status, emit emit) {
		emit(float64(st.Source.SnapshotTablesLeft))
	}),
	gauge("pawl_source_tables_out_of_sync", "Tables whose topics no longer match them.", func(st *status, emit emit) {
		emit(float64(len(st.Source.OutOfSync)))
	}),
	counter("pawl_source_losses_total", "Times that the source went on past input that was gone.", func(st *status, emit emit) {
		emit(float64(st.Source.Losses))
	}),
)
