package producer

import "time"

// bucketBounds show in the metrics, and so are kept for good.
var bucketBounds = [...]time.Duration{
	time.Millisecond, 2500 * time.Microsecond, 5 * time.Millisecond, 10 * time.Millisecond, 25 * time.Millisecond, 50 * time.Millisecond,
	100 * time.Millisecond, 250 * time.Millisecond, 500 * time.Millisecond, time.Second, 2500 * time.Millisecond, 5 * time.Second,
	10 * time.Second, 30 * time.Second, time.Minute, 2 * time.Minute,
}

// Histogram counts durations in buckets from a millisecond to two minutes. The zero value is empty.
type Histogram struct {
	counts [len(bucketBounds) + 1]uint64 // the last is for what exceeds every bound
	nanos  float64                       // a Duration would overflow within hours
}

// Observe counts d, n times.
func (h *Histogram) Observe(d time.Duration, n uint64) {
	i := 0
	for i < len(bucketBounds) && d > bucketBounds[i] {
		i++
	}
	h.counts[i] += n
	h.nanos += float64(d) * float64(n)
}

// Add counts all that more has counted.
func (h *Histogram) Add(more Histogram) {
	for i, n := range more.counts {
		h.counts[i] += n
	}
	h.nanos += more.nanos
}

// Buckets returns the upper bounds in seconds, and how many durations lie up to each one and
// above the one before. The last count is of those above every bound.
func (h Histogram) Buckets() (seconds []float64, counts []uint64) {
	for _, bound := range bucketBounds {
		seconds = append(seconds, bound.Seconds())
	}
	return seconds, append(counts, h.counts[:]...)
}

// Seconds returns the sum of the durations.
func (h Histogram) Seconds() float64 { return h.nanos / float64(time.Second) }
