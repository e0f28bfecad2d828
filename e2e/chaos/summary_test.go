//go:build e2e

package chaos

import (
	"fmt"
	"strings"
	"text/tabwriter"
	"time"
)

// summary describes a run that has been audited.
func (r *run) summary(rounds int, took time.Duration) string {
	var table strings.Builder
	w := tabwriter.NewWriter(&table, 0, 0, 2, ' ', 0)
	fmt.Fprintln(w, "stream\tprocesses\trecords\tduplicates\tlost\tearly\tout of order\tstale keys\trewinds\trecovery\tgoroutines\tdescriptors\theap MiB")
	var delivered int64
	var slowest time.Duration
	var oldAnswers int
	byKind := map[string]int64{}
	for _, s := range r.streams {
		a := s.result
		distinct := a.Found - a.Duplicates.Count - a.Unexpected.Count
		delivered, slowest, oldAnswers = delivered+distinct, max(slowest, s.slowest), oldAnswers+len(a.OldAnswers)
		byKind[s.kind] += distinct
		fmt.Fprintf(w, "%s\t%d\t%d\t%d\t%d\t%d\t%d\t%d\t%d\t%.1f s\t", s.name, s.starts, distinct, a.Duplicates.Count,
			a.Lost.Count+a.Pending.Count, a.Late, a.Overtaken.Count, a.Stale.Count, a.Rewinds.Count, s.slowest.Seconds())
		if s.killable {
			fmt.Fprintln(w, "-\t-\t-")
			continue
		}
		fmt.Fprintf(w, "%.0f → %.0f\t%.0f → %.0f\t%.1f → %.1f\n",
			s.first.goroutines, s.last.goroutines, s.first.descriptors, s.last.descriptors, s.first.heapMiB, s.last.heapMiB)
	}
	_ = w.Flush() // a strings.Builder cannot fail

	for _, s := range r.captures() {
		fmt.Fprintf(&table, "%s: %s\n", s.name, s.capture)
	}
	var shares []string
	for _, name := range pipelineNames() {
		shares = append(shares, fmt.Sprintf("%s %d (%.1f%%)", name, byKind[name], 100*float64(byKind[name])/float64(delivered)))
	}

	var total int
	var counts []string
	for _, k := range kinds {
		total += r.inflicted[k]
		counts = append(counts, fmt.Sprintf("%s %d", k, r.inflicted[k]))
	}
	verdict := "passed"
	if r.Failed() {
		verdict = "FAILED"
	}
	return fmt.Sprintf(`seed %d %s in %v
%d distinct records delivered, summed over %d streams; %d of them before the last round ended
records by kind: %s
%d faults in %d rounds: %s
every stream was delivering again within %.1f s of a round's last fault (the limit is %v), after %d restarts from a checkpoint in all
%d answers about a group's offsets were older than the answer before
%s`, *seed, verdict, took.Round(time.Second), delivered, len(r.streams), r.amidFaults, strings.Join(shares, ", "),
		total, rounds, strings.Join(counts, ", "),
		slowest.Seconds(), *recovery, r.command.Count("restarting from its checkpoint"), oldAnswers, &table)
}
