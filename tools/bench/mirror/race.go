package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/pawl/pawl/tools/bench/internal/stats"
)

// target is the least that the mirror's speed may be, over the loop's.
const target = 1.0

// contestant is a program that copies a topic, and what its timed runs took.
type contestant struct {
	name                       string
	command                    func(output string) []string
	speeds, cpuMicros, peakMiB []float64
}

func (b *bench) race(ctx context.Context) error {
	fmt.Println("| Records | Output | Program | 1,000 records/s | CPU µs a record | Peak MiB | Speed over the loop's |\n|---|---|---|---|---|---|---|")
	verdict := "met"
	for _, size := range []int{100, 1024} {
		n := *records
		if size > 100 {
			n /= 8
		}
		input, err := b.fill(ctx, n, size)
		if err != nil {
			return err
		}
		for codec := range strings.SplitSeq(*codecs, ",") {
			all := []*contestant{
				{name: "franz-go loop", command: func(output string) []string { return []string{b.self, "loop", b.brokers, input, output, codec} }},
				{name: "`pawl mirror`", command: func(output string) []string {
					return slices.Concat([]string{b.pawl, "mirror", "--compression", codec}, b.route(input, output))
				}},
			}
			if err := b.takeTurns(ctx, all, n); err != nil {
				return err
			}
			for _, c := range all {
				speed, ratio := stats.Summarize(c.speeds), stats.Ratio(c.speeds, all[0].speeds)
				fmt.Printf("| %d B | %s | %s | %.0f (%.0f–%.0f) | %.2f | %.0f | %.2f (%.2f–%.2f) |\n", size, codec, c.name, speed.Median/1000, speed.Min/1000,
					speed.Max/1000, stats.Summarize(c.cpuMicros).Median, stats.Summarize(c.peakMiB).Median, ratio.Median, ratio.Min, ratio.Max)
				if ratio.Median < target {
					verdict = "missed"
				}
			}
		}
	}
	fmt.Printf("\nThe target of %.1f in every row is %s.\n", target, verdict)
	return nil
}

// takeTurns starts each round one contestant further on, so that a drift in the machine's speed hits
// all alike. The first round warms the broker up.
func (b *bench) takeTurns(ctx context.Context, all []*contestant, n int64) error {
	for round := range 1 + *rounds {
		for i := range all {
			c := all[(round+i)%len(all)]
			output, err := b.newTopic(ctx)
			if err != nil {
				return err
			}
			took, err := b.copyTopic(ctx, c.command(output), output, n)
			if err := errors.Join(err, b.kafka.DeleteTopic(ctx, output)); err != nil {
				return err
			}
			if round > 0 {
				c.speeds = append(c.speeds, float64(n)/took.wall.Seconds())
				c.cpuMicros = append(c.cpuMicros, float64(took.cpu.Microseconds())/float64(n))
				c.peakMiB = append(c.peakMiB, took.peakMiB)
			}
		}
	}
	return nil
}
