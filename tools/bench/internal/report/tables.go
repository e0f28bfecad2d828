package report

import (
	"fmt"
	"math"
	"strconv"
	"strings"

	"github.com/pawl/pawl/tools/bench/internal/stats"
	"github.com/pawl/pawl/tools/bench/internal/suite"
	"github.com/pawl/pawl/tools/bench/internal/trial"
)

// measured returns the entries of row that have run, outages or all the others.
func measured(row suite.Row, outages bool) (entries []*suite.Entry) {
	for i, e := range row.Entries {
		if len(e.Results) > 0 && (e.Spec.Kind == trial.Outage) == outages {
			entries = append(entries, &row.Entries[i])
		}
	}
	return entries
}

// ratios lists the comparisons that have a target, or those that have none.
func (r *Report) ratios(targets bool) string {
	t := newTable("Work", "Ratio", "Measured")
	if targets {
		t.header = append(t.header, "Target", "Result")
	}
	for _, row := range r.Rows {
		for _, c := range row.Comparisons {
			of, to := row.Entry(c.Of), row.Entry(c.To)
			if of == nil || to == nil || (c.AtLeast > 0 || c.AtMost > 0) != targets {
				continue
			}
			// Rounding against pawl keeps a near miss from reading as the target.
			round, target := math.Floor, fmt.Sprint("≥ ", c.AtLeast)
			if c.AtMost > 0 {
				round, target = math.Ceil, fmt.Sprint("≤ ", c.AtMost)
			}
			ratio := stats.Ratio(of.Values(c.Metric), to.Values(c.Metric))
			cells := []string{
				row.Title, fmt.Sprintf("%s: %s / %s", c.Metric, of.Title, to.Title),
				spread(ratio, func(v float64) string { return strconv.FormatFloat(round(v*100)/100, 'f', 2, 64) }),
			}
			if targets {
				cells = append(cells, target, verdict(c.Met(ratio.Median)))
			}
			t.add(cells...)
		}
	}
	return t.String()
}

func (r *Report) details() string {
	var parts []string
	for _, row := range r.Rows {
		t := newTable("Contestant", "1,000 records/s", "CPU µs", "Allocations", "Bytes allocated", "Peak MiB", "Barrier p50 ms", "p99 ms", "Barriers")
		rounds := 0
		for _, e := range measured(row, false) {
			barriers := e.Barriers()
			t.add(e.Title,
				spread(e.Summary(suite.Rate), thousands), spread(e.Summary(suite.CPU), microseconds),
				spread(e.Summary(suite.Allocations), figure), figure(e.Summary(suite.AllocatedBytes).Median),
				spread(e.Summary(suite.Memory), mebibytes),
				milliseconds(stats.Percentile(barriers, 50)), milliseconds(stats.Percentile(barriers, 99)), strconv.Itoa(len(barriers)))
			rounds = max(rounds, len(e.Results))
		}
		if rounds > 0 {
			parts = append(parts, fmt.Sprintf("**%s** (`%s`, rounds: %d)\n\n%s", row.Title, row.Name, rounds, t))
		}
	}
	return strings.Join(parts, "\n")
}

func (r *Report) outages() string {
	t := newTable("Records and outage", "Sender", "Before", "Peak", "Live", "Draining", "After",
		fmt.Sprint("Peak < ", suite.MaxOutageHeap>>20), fmt.Sprint("After ≤ before + ", suite.MaxHeapKept>>20))
	for _, row := range r.Rows {
		for _, e := range measured(row, true) {
			var worst trial.Heap
			fell := true
			for _, result := range e.Results {
				h := result.Heap
				worst = trial.Heap{
					Before: max(worst.Before, h.Before), Peak: max(worst.Peak, h.Peak), Live: max(worst.Live, h.Live),
					Recovery: max(worst.Recovery, h.Recovery), After: max(worst.After, h.After),
				}
				fell = fell && h.After <= h.Before+suite.MaxHeapKept
			}
			cells := []string{row.Title, e.Title}
			for _, size := range []int64{worst.Before, worst.Peak, worst.Live, worst.Recovery, worst.After} {
				cells = append(cells, mebibytes(float64(size)))
			}
			t.add(append(cells, verdict(worst.Peak < suite.MaxOutageHeap), verdict(fell))...)
		}
	}
	return t.String()
}

// contest is a figure on which a peer can beat pawl.
type contest struct {
	title  string
	value  func(*suite.Entry) float64
	format func(float64) string
	sign   float64 // 1 if more is better, -1 if less is
}

func median(m suite.Metric) func(*suite.Entry) float64 {
	return func(e *suite.Entry) float64 { return e.Summary(m).Median }
}

var (
	speed    = contest{"1,000 records/s", median(suite.Rate), thousands, 1}
	memory   = contest{"Peak MiB", median(suite.Memory), mebibytes, -1}
	barriers = contest{"Barrier p50 ms", func(e *suite.Entry) float64 { return stats.Percentile(e.Barriers(), 50) }, milliseconds, -1}

	contests = []contest{speed, {"CPU µs", median(suite.CPU), microseconds, -1}, memory, barriers}
)

// peerWins names the best peer wherever it beats pawl on both engines.
func (r *Report) peerWins() string {
	t := newTable("Work")
	for _, c := range contests {
		t.header = append(t.header, c.title)
	}
	for _, row := range r.Rows {
		cells := []string{row.Title}
		for _, c := range contests {
			pawl, peer := c.best(row, true), c.best(row, false)
			switch {
			case pawl == nil || peer == nil:
			case c.sign*c.value(peer) > c.sign*c.value(pawl):
				cells = append(cells, fmt.Sprintf("%s: %s against %s", peer.Name, c.format(c.value(peer)), c.format(c.value(pawl))))
			default:
				cells = append(cells, unknown)
			}
		}
		if len(cells) == len(t.header) {
			t.add(cells...)
		}
	}
	return t.String()
}

func (c contest) best(row suite.Row, pawl bool) (best *suite.Entry) {
	for _, e := range measured(row, false) {
		if e.Spec.Client.IsPawl() == pawl && (best == nil || c.sign*c.value(e) > c.sign*c.value(best)) {
			best = e
		}
	}
	return best
}
