package producer

import (
	"time"

	"github.com/pawl/pawl/internal/delivery/envelope"
	"github.com/pawl/pawl/internal/latency"
)

// Reading the clock at every Send and every acknowledgement would cost a fast engine a tenth of its
// throughput. So while sampleFrom records are pending, one in sampleEvery stands for the others.
const sampleFrom, sampleEvery = 64, 16

// sendTime returns the time for a record that is being sent. Under load that is the last reading
// of the clock, which acknowledgements and the sender's tick renew too. The caller holds mu.
func (s *NonTransactionalSender) sendTime() time.Duration {
	if pending, _ := s.ledger.Pending(); pending < sampleFrom || s.ledger.Accepted()%sampleEvery == 0 {
		s.clock = s.now()
	}
	return s.clock
}

type trafficTally struct {
	bytes   uint64
	untimed uint64 // acknowledged since the last one that was timed
	latency latency.Histogram
}

// countTraffic counts e, which has been acknowledged. The caller holds mu.
func (s *NonTransactionalSender) countTraffic(e *envelope.Envelope) {
	t := &s.tally.traffic
	t.bytes += uint64(e.Payload)
	t.untimed++
	if pending, _ := s.ledger.Pending(); pending < sampleFrom || t.untimed == sampleEvery {
		s.clock = s.now()
		t.latency.ObserveMany(s.clock-e.Since, t.untimed)
		t.untimed = 0
	}
}

// Traffic describes the records that Kafka has acknowledged.
type Traffic struct {
	// Bytes is the size of their keys and values, before compression.
	Bytes uint64
	// Latency has each one's time from Send to its acknowledgement. Under load it is a sample,
	// weighted so that the counts add up.
	Latency Histogram
}

// Traffic never blocks, and works on a failed or closed sender too.
func (s *NonTransactionalSender) Traffic() Traffic {
	s.mu.Lock()
	defer s.mu.Unlock()
	return Traffic{s.tally.traffic.bytes, Histogram(s.tally.traffic.latency)}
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
