// Package suite lists what is measured and against which targets, and runs it:
// every run and every kfake in a process of its own.
package suite

import (
	"slices"
	"time"

	"github.com/pawl/pawl/tools/bench/internal/stats"
	"github.com/pawl/pawl/tools/bench/internal/trial"
)

// Row is one kind of work, done by several contestants in turn.
type Row struct {
	Name  string // for the command line
	Title string
	Kafka bool          // Apache Kafka instead of kfake
	Delay time.Duration // of kfake's replies
	// MaxRounds, if set, keeps a lesser or slower row short.
	MaxRounds int
	OnPage    bool // in the tables of docs/performance.md

	Entries     []Entry
	Comparisons []Comparison
}

// Entry is one contestant in a row.
type Entry struct {
	Name    string // for the command line
	Title   string
	Spec    trial.Spec
	Results []trial.Result // one for each round
}

// Entry returns the entry of that name, or nil if it is absent or has not run.
func (r *Row) Entry(name string) *Entry {
	i := slices.IndexFunc(r.Entries, func(e Entry) bool { return e.Name == name && len(e.Results) > 0 })
	if i < 0 {
		return nil
	}
	return &r.Entries[i]
}

// Metric is a figure that every run has.
type Metric string

// The metrics.
const (
	Rate           Metric = "records/s"
	Time           Metric = "time"
	CPU            Metric = "CPU per record"
	Allocations    Metric = "allocations per record"
	AllocatedBytes Metric = "bytes allocated per record"
	Memory         Metric = "peak memory"
	Barrier        Metric = "barrier p50"
)

// Values returns m for each round. Times are in seconds, and sizes in bytes.
func (e *Entry) Values(m Metric) []float64 {
	values := make([]float64, len(e.Results))
	for i, r := range e.Results {
		records := float64(r.Records)
		switch m {
		case Rate:
			values[i] = records / r.Elapsed.Seconds()
		case Time:
			values[i] = r.Elapsed.Seconds()
		case CPU:
			values[i] = r.CPU.Seconds() / records
		case Allocations:
			values[i] = float64(r.Allocations) / records
		case AllocatedBytes:
			values[i] = float64(r.AllocatedBytes) / records
		case Memory:
			values[i] = float64(r.PeakRSS)
		case Barrier:
			values[i] = stats.Percentile(seconds(r.Barriers), 50)
		}
	}
	return values
}

// Summary summarises m over the rounds.
func (e *Entry) Summary(m Metric) stats.Summary { return stats.Summarize(e.Values(m)) }

// Barriers returns the latency of every barrier of every round, in seconds.
func (e *Entry) Barriers() []float64 {
	var all []float64
	for _, r := range e.Results {
		all = append(all, seconds(r.Barriers)...)
	}
	return all
}

func seconds(durations []time.Duration) []float64 {
	all := make([]float64, len(durations))
	for i, d := range durations {
		all[i] = d.Seconds()
	}
	return all
}

// Comparison is the ratio of a metric between two entries of a row. Its target
// is AtLeast or AtMost; with neither, it has none.
type Comparison struct {
	Of, To          string
	Metric          Metric
	AtLeast, AtMost float64
}

// Met reports whether ratio, unrounded, is on the right side of the target.
func (c Comparison) Met(ratio float64) bool {
	if c.AtMost > 0 {
		return ratio <= c.AtMost
	}
	return ratio >= c.AtLeast
}
