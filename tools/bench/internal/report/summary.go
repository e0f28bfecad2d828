package report

import (
	"fmt"
	"slices"

	"github.com/pawl/pawl/tools/bench/internal/client"
	"github.com/pawl/pawl/tools/bench/internal/suite"
	"github.com/pawl/pawl/tools/bench/internal/trial"
)

// The tables of the page, which are a few medians out of the full ones.

var contestants = []client.Name{client.PawlSarama, client.Sarama, client.PawlFranz, client.Franz, client.KafkaGo}

// matrix has a line for each of the page's rows that include accepts, and c for each
// contestant, with the best in bold.
func (r *Report) matrix(c contest, include func(trial.Spec) bool) string {
	t := newTable("Work", "pawl on sarama", "sarama", "pawl on franz-go", "franz-go", "kafka-go")
	for _, row := range r.Rows {
		entries := slices.DeleteFunc(measured(row, false), func(e *suite.Entry) bool { return !slices.Contains(contestants, e.Spec.Client) })
		if !row.OnPage || len(entries) == 0 || !include(entries[0].Spec) {
			continue
		}
		cells := []string{row.Title}
		for _, name := range contestants {
			e := row.Entry(string(name))
			switch {
			case e == nil:
				cells = append(cells, unknown)
			case slices.ContainsFunc(entries, func(other *suite.Entry) bool { return c.sign*c.value(other) > c.sign*c.value(e) }):
				cells = append(cells, c.format(c.value(e)))
			default:
				cells = append(cells, "**"+c.format(c.value(e))+"**")
			}
		}
		t.add(cells...)
	}
	return t.String()
}

func anyWork(trial.Spec) bool { return true }

func checkpoints(s trial.Spec) bool { return s.BarrierRecords > 0 || s.BarrierEvery > 0 }

// outageRange sums up the outages in a sentence.
func (r *Report) outageRange() string {
	var live, peak, after int64
	rows := 0
	for _, row := range r.Rows {
		entries := measured(row, true)
		for _, e := range entries {
			for _, result := range e.Results {
				h := result.Heap
				live, peak, after = max(live, h.Live), max(peak, h.Peak, h.Recovery), max(after, h.After)
			}
		}
		rows += min(len(entries), 1)
	}
	if rows == 0 {
		return ""
	}
	return fmt.Sprintf("In the worst of %d kinds of outage, the live heap was %s MiB with the buffer full, and %s MiB after it had drained.\n"+
		"With garbage that was not yet collected, the heap reached %s MiB.\n",
		rows, mebibytes(float64(live)), mebibytes(float64(after)), mebibytes(float64(peak)))
}
