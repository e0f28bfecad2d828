package stats

import (
	"math"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestSummarize(t *testing.T) {
	values := []float64{9, 1, 100}
	assert.Equal(t, Summary{Median: 9, Min: 1, Max: 100}, Summarize(values))
	assert.Equal(t, []float64{9, 1, 100}, values, "the order of the rounds is kept")
	assert.Equal(t, Summary{Median: 2.5, Min: 1, Max: 4}, Summarize([]float64{4, 1, 3, 2}))
	assert.Equal(t, Summary{Median: 7, Min: 7, Max: 7}, Summarize([]float64{7}))
	assert.True(t, math.IsNaN(Summarize(nil).Median))
}

func TestPercentile(t *testing.T) {
	var values []float64
	for v := 200.0; v > 0; v-- {
		values = append(values, v)
	}
	for p, want := range map[int]float64{0: 1, 50: 100, 99: 198, 100: 200} {
		assert.InDelta(t, want, Percentile(values, p), 0, "p%d", p)
	}
	assert.InDelta(t, 3, Percentile([]float64{3, 1, 2}, 99), 0, "with few values, p99 is the largest")
	assert.True(t, math.IsNaN(Percentile(nil, 50)))
}

func TestRatio(t *testing.T) {
	assert.Equal(t, Summary{Median: 2, Min: 0.5, Max: 6}, Ratio([]float64{10, 20, 30}, []float64{20, 10, 5}))
}
