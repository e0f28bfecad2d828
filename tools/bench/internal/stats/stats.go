// Package stats summarises a few measurements without assuming a distribution.
package stats

import (
	"math"
	"slices"
)

// Summary is the middle and the spread of some measurements.
type Summary struct{ Median, Min, Max float64 }

// Summarize returns NaNs for no values, which fail every comparison.
func Summarize(values []float64) Summary {
	n := len(values)
	if n == 0 {
		return Summary{math.NaN(), math.NaN(), math.NaN()}
	}
	sorted := slices.Sorted(slices.Values(values))
	return Summary{Median: (sorted[(n-1)/2] + sorted[n/2]) / 2, Min: sorted[0], Max: sorted[n-1]}
}

// Percentile returns the smallest value that is at or above p percent of the
// values, or NaN if there are none.
func Percentile(values []float64, p int) float64 {
	if len(values) == 0 {
		return math.NaN()
	}
	rank := (p*len(values) + 99) / 100
	return slices.Sorted(slices.Values(values))[max(rank, 1)-1]
}

// Ratio compares two series whose i-th values come from the same round. Its
// Median is the ratio of their medians; Min and Max are those of single rounds.
func Ratio(of, to []float64) Summary {
	rounds := make([]float64, min(len(of), len(to)))
	for i := range rounds {
		rounds[i] = of[i] / to[i]
	}
	s := Summarize(rounds)
	s.Median = Summarize(of).Median / Summarize(to).Median
	return s
}
