// Package totals adds up the counts of senders that follow one another.
package totals

import "github.com/pawl/pawl/producer"

// AddStats adds the counters of more, and leaves what describes the present as it is.
func AddStats(to *producer.Stats, more producer.Stats) {
	to.Accepted += more.Accepted
	to.Acknowledged += more.Acknowledged
	to.Failed += more.Failed
	to.Aborted += more.Aborted
	to.SetAside += more.SetAside
	to.ThrottledTime += more.ThrottledTime
}

// AddTraffic adds all of more.
func AddTraffic(to *producer.Traffic, more producer.Traffic) {
	to.Bytes += more.Bytes
	to.Latency.Add(more.Latency)
}
