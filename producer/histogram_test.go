package producer

import (
	"math"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestABoundBelongsToItsBucket(t *testing.T) {
	var h, more Histogram
	h.Observe(0, 1)
	h.Observe(time.Millisecond, 1)
	more.Observe(time.Millisecond+1, 1)
	more.Observe(time.Hour, 1)
	h.Add(more)
	seconds, counts := h.Buckets()
	assert.Equal(t, []float64{.001, .0025, .005, .01, .025, .05, .1, .25, .5, 1, 2.5, 5, 10, 30, 60, 120}, seconds)
	assert.Equal(t, []uint64{0: 2, 1: 1, 16: 1}, counts)
	assert.InDelta(t, 3600.002, h.Seconds(), 1e-6)
}

func TestTheSumOutgrowsADuration(t *testing.T) {
	var h Histogram
	h.Observe(math.MaxInt64, 1)
	h.Observe(math.MaxInt64, 1)
	assert.InEpsilon(t, 2*time.Duration(math.MaxInt64).Seconds(), h.Seconds(), 1e-9)
}
