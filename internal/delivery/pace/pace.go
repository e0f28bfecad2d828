// Package pace decides how much a sender may have pending for one broker, from how fast that broker
// acknowledges. It has no I/O, clock, lock or goroutine. Times are on the sender's clock.
//
// A source that outruns a broker would keep the whole buffer full. No record would arrive sooner
// for that, every barrier would wait behind all of them, and on a slow link the last would miss its
// delivery timeout. So Send pauses at a window that is just large enough to keep the broker busy.
package pace

import (
	"cmp"
	"math"
	"time"
)

const (
	// The first window crosses a link of 32 KiB/s within minPatience.
	firstWindow, minWindow = 64 << 10, 16 << 10
	// Small batches cost more for each record. So however short the round trip, the window
	// is baseWindow, or baseBatch for each busy partition, unless the broker needs longer than baseTime for that.
	baseWindow, baseBatch, baseTime = 512 << 10, 6 << 10, time.Second
	// Above that, it holds what the broker takes in slack and a few round trips, much as in TCP BBR.
	slack, roundTrips, maxHorizon = 5 * time.Millisecond, 2, 2 * time.Second
	// A busy cluster answers unevenly, and its shortest round trip says little. So the window also covers some
	// deviations of the time that a request takes, as TCP's timeout does, if those are longer.
	deviations, maxUnevenness = 5, 200 * time.Millisecond
	// A partition has one batch under way, and the next filling. Any more would only wait.
	perPartition = 2 << 20
	// The window holds several lingers' worth too, or it would keep from a batch the records that it waits for.
	lingers = 4
	// The shortest round trip is remembered for roundTripLife, or for so many of them. A full window keeps a queue at
	// the broker, which would count as distance and widen the window again and again. So before it is measured anew,
	// the window is cut to a quarter while that queue drains.
	roundTripLife, roundTripsRemembered = 10 * time.Second, 50

	// An outage is when nothing has been acknowledged for minPatience, or for patientRounds times the last request.
	minPatience, patientRounds = 2 * time.Second, 4
	// A broker's capacity counts as known once it has held the source back for minEvidence. About
	// maxEvidence of the past is remembered, which spans a quota's bursts and pauses, and for evidenceLife.
	minEvidence, maxEvidence, evidenceLife = time.Second, 30 * time.Second, 10 * time.Minute

	unlimited = math.MaxInt32
)

// rate is an average of bytes over time that forgets the past.
type rate struct{ bytes, seconds float64 }

func (r *rate) add(bytes int, took, memory time.Duration) {
	past := float64(memory) / float64(memory+took)
	r.bytes, r.seconds = past*r.bytes+float64(bytes), past*r.seconds+took.Seconds()
}

// in returns how many bytes pass in d.
func (r rate) in(d time.Duration) int { return int(min(r.bytes*d.Seconds()/r.seconds, unlimited)) }

// Pacer follows one broker.
type Pacer struct {
	timeout, linger time.Duration

	window   int
	limit    int // the window, or in an outage the capacity
	capacity int // what the broker is known to take in half the delivery timeout

	latest, recent rate // the first has a shorter memory, so that the window of a long link opens quickly
	sustained      rate // while the source was held back
	heldBack       bool // since the window was last fitted
	heldBackAt     time.Duration

	progressAt                       time.Duration // the last acknowledgement, or the start of work
	lastTook, roundTrip, roundTripAt time.Duration
	nextRoundTrip                    time.Duration // the shortest since roundTripAt
	usualTook, deviation             time.Duration
	drainUntil, pausedUntil          time.Duration
}

// New returns the pacer of a sender with this delivery timeout and linger.
func New(timeout, linger time.Duration) Pacer {
	return Pacer{
		timeout: timeout, linger: linger, window: firstWindow, limit: firstWindow, capacity: unlimited,
		roundTrip: math.MaxInt64, nextRoundTrip: math.MaxInt64,
	}
}

// Window returns how many bytes keep the broker busy.
func (p *Pacer) Window() int { return p.window }

// Full reports whether the source should pause. flowing counts the pending bytes of partitions that
// take records, and stuck those of the others, which must not hold the first back.
func (p *Pacer) Full(flowing, stuck int) bool {
	return flowing >= p.limit || flowing+stuck >= p.capacity
}

// HeldBack notes that the source has had to pause.
func (p *Pacer) HeldBack() { p.heldBack = true }

// Resume notes that the broker has work again, after idleness or an outage.
func (p *Pacer) Resume(now time.Duration) { p.progressAt = now }

// Acknowledged fits the window to a request of so many bytes, which was sent at sent while so many
// partitions had records pending.
func (p *Pacer) Acknowledged(bytes, partitions int, sent, now time.Duration) {
	busy := max(now-p.progressAt, time.Microsecond)
	if p.limit > p.window { // an outage says nothing of the broker's speed
		busy = max(now-sent, time.Microsecond)
	}
	p.progressAt, p.lastTook = now, now-sent
	p.roundTrip, p.nextRoundTrip = min(p.roundTrip, p.lastTook), min(p.nextRoundTrip, p.lastTook)
	if now-p.roundTripAt > max(roundTripLife, roundTripsRemembered*p.roundTrip) {
		p.roundTrip, p.nextRoundTrip, p.roundTripAt, p.drainUntil = p.nextRoundTrip, math.MaxInt64, now, now+2*p.lastTook
	}
	p.usualTook = cmp.Or(p.usualTook, p.lastTook)
	p.deviation += ((p.lastTook - p.usualTook).Abs() - p.deviation) / 16
	p.usualTook += (p.lastTook - p.usualTook) / 4
	horizon := max(min(slack+max(roundTrips*p.roundTrip, min(deviations*p.deviation, maxUnevenness)), maxHorizon), lingers*p.linger)
	horizon = max(min(horizon, p.timeout/16), slack)
	throttled := p.pausedUntil > 0 && now-p.pausedUntil < maxEvidence
	if p.recent.add(bytes, busy, 2*horizon); p.heldBack || throttled {
		p.heldBackAt = now
		if p.sustained.add(bytes, busy, maxEvidence); p.sustained.seconds >= minEvidence.Seconds() {
			p.capacity = p.sustained.in(p.timeout / 2)
		}
	}
	p.latest.add(bytes, busy, max(p.roundTrip/2, 2*slack))
	wanted := max(p.latest.in(horizon), p.recent.in(horizon), min(max(baseWindow, partitions*baseBatch), p.recent.in(baseTime)))
	wanted = min(wanted, min(partitions, unlimited/perPartition)*perPartition) // an int may have 32 bits
	switch {
	case throttled: // a quota lets a burst through at full speed, and then pauses for as long as that has earned
		p.window = min(wanted, p.sustained.in(baseTime), 2*p.window)
	case p.heldBack || wanted > p.window: // a source that sends little says nothing of what the broker could take
		p.window = min(wanted, 2*p.window)
	}
	p.window = max(p.window, minWindow)
	p.limit, p.capacity, p.heldBack = p.window, max(p.capacity, p.window), false
	if now < p.drainUntil {
		p.limit /= 4
	}
}

// Tick is called a few times a second. In an outage it lets the source go on into the buffer, but no
// further than the broker could catch up with in time.
func (p *Pacer) Tick(now time.Duration, waiting bool) {
	if now-p.heldBackAt > evidenceLife {
		p.sustained, p.capacity = rate{}, unlimited
	}
	if patience := min(max(minPatience, patientRounds*p.lastTook), p.timeout/4); waiting && now-max(p.progressAt, p.pausedUntil) >= patience {
		p.limit = p.capacity
	}
}

// Pause notes that the broker has asked for a pause, because of a quota. That is no outage.
func (p *Pacer) Pause(until time.Duration) { p.pausedUntil = max(p.pausedUntil, until) }

// PausedUntil returns when the broker's last pause ends.
func (p *Pacer) PausedUntil() time.Duration { return p.pausedUntil }
