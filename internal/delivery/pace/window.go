package pace

import (
	"cmp"
	"time"
)

const (
	// The first window crosses a link of 32 KiB/s within minPatience.
	firstWindow = 64 << 10
	minWindow   = 16 << 10

	// Small batches cost more for each record. So however short the round trip, the window
	// is baseWindow, unless the brokers need longer than baseTime for that.
	baseWindow = 512 << 10
	baseTime   = time.Second

	// With large records, full batches need more than that. The window then holds
	// batchRecords, within batchWindow, unless the brokers need longer than batchTime.
	batchRecords = 6144
	batchWindow  = 12 << 20
	batchTime    = 25 * time.Millisecond

	// Above those, the window grows until a round takes gain times as long as with half of
	// it. If all the time went on round trips, both would take the same, and if all went on
	// queueing, it would be twice.
	gain = 1.5

	// A client that lingers waits for the very records that a small window keeps from it. So the
	// window then holds lingerGain times what the brokers take in one linger, and grows by up to
	// that factor in a round. The base window is enough for a shortLinger.
	lingerGain  = 4
	shortLinger = 5 * time.Millisecond

	// A busy machine holds a goroutine up for about this long now and then. A round that is
	// much shorter says little by itself.
	jitter = 30 * time.Millisecond

	// probeEvery is the number of rounds between two with half the window.
	probeEvery = 12
)

// window finds how much must be pending to keep the brokers busy, much as TCP BBR does: the
// rate of delivery, times the length of a round that has no queue, times a gain. That length
// is an average and not a minimum, because sarama needs from one to six round trips for a round.
type window struct {
	size      int
	forLinger time.Duration // the window holds what the brokers take in this time

	rounds     int           // ever
	sinceProbe int           // rounds
	usual      time.Duration // of recent rounds with the whole window
	unqueued   time.Duration // of recent rounds with too little pending for a queue

	bytes, seconds float64 // of recent rounds with the whole window; they give the rate
}

func (w *window) probing() bool { return w.sinceProbe >= probeEvery }

// limit returns how much may be pending in the next round.
func (w *window) limit() int {
	if w.probing() {
		return w.size / 2
	}
	return w.size
}

func blend(average, sample time.Duration) time.Duration {
	if average == 0 {
		return sample
	}
	return (average + sample) / 2
}

// weight is how far a round of this length is believed, from 0 to 1.
func weight(took time.Duration) float64 { return min(float64(took)/float64(jitter), 1) }

// noteUnqueued learns from a round that may have had no queue. Chance only makes rounds
// longer, so a long one is believed less than a short one.
func (w *window) noteUnqueued(took time.Duration) {
	if w.unqueued == 0 || took < w.unqueued {
		w.unqueued = blend(w.unqueued, took)
		return
	}
	w.unqueued += time.Duration(weight(took) * float64(took-w.unqueued) / 2)
}

// fit learns from a round that began with a full window.
func (w *window) fit(records, bytes int, took time.Duration) {
	w.rounds++
	if w.probing() {
		// The source may have filled the whole window before it was halved. That gets one more try.
		if w.sinceProbe++; bytes < w.size*3/4 || w.sinceProbe > probeEvery+1 {
			w.noteUnqueued(min(took, w.usual))
			w.sinceProbe = 0
		}
		return
	}
	w.sinceProbe++
	past := 1 - weight(took)
	w.bytes, w.seconds = past*w.bytes+float64(bytes), past*w.seconds+took.Seconds()
	rate := w.bytes / w.seconds
	if bytes > 2*w.size { // the backlog of an outage says how fast the brokers are, and not how far
		took = max(time.Duration(float64(took)*float64(w.size)/float64(bytes)), time.Microsecond)
	}
	floor := max(
		min(baseWindow, rate*baseTime.Seconds()),
		min(batchRecords*float64(bytes/records), batchWindow, rate*batchTime.Seconds()),
	)
	if beforeFirstProbe := w.rounds <= probeEvery; w.unqueued == 0 || beforeFirstProbe && float64(w.size) <= floor {
		w.noteUnqueued(min(took, 2*cmp.Or(w.usual, took)))
	}
	w.usual = blend(w.usual, took)
	if w.usual < w.unqueued {
		w.noteUnqueued(w.usual)
	}
	least := minWindow
	if took < baseTime { // one slow round may be chance
		least = max(least, w.size-w.size/4)
	}
	wanted := max(floor, gain*rate*w.unqueued.Seconds())
	lingering := min(rate*w.forLinger.Seconds(), lingerGain*float64(w.size), Unlimited/2)
	w.size = max(least, int(lingering), int(min(wanted, 2*float64(w.size), Unlimited/2)))
}

// widen makes room for the bursts of a source that has not filled the window, if its round was quick.
func (w *window) widen(took time.Duration) {
	if took < baseTime/4 && w.size < baseWindow {
		w.size = min(2*w.size, baseWindow)
	}
}
