package producer

import "github.com/pawl/pawl/internal/latency"

// Traffic describes the records that Kafka has acknowledged.
type Traffic struct {
	// Bytes is the size of their keys and values, before compression.
	Bytes uint64
	// Latency has each one's time from Send to its acknowledgement. The records of a batch
	// all count with the time of its first.
	Latency Histogram
}

// Traffic never blocks, and works on a failed or closed sender too.
func (s *NonTransactionalSender) Traffic() Traffic {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.tally.traffic
}

// Histogram counts durations in buckets from a millisecond to two minutes.
type Histogram latency.Histogram

// Buckets returns the upper bounds in seconds, and how many durations lie up to each one and
// above the one before. The last count is of those above every bound.
func (h Histogram) Buckets() (seconds []float64, counts []uint64) {
	return (*latency.Histogram)(&h).Buckets()
}

// Seconds returns the sum of the durations.
func (h Histogram) Seconds() float64 { return (*latency.Histogram)(&h).Seconds() }
