// Package pace decides how much a sender may have pending, from how fast the brokers
// acknowledge. Like the ledger, it has no I/O, clock, lock or goroutine.
//
// A source that outruns the brokers would keep the whole buffer full. No record would
// arrive sooner for that, every barrier would wait behind all of them, and on a slow link
// the last would miss its delivery timeout. So Send pauses at a window that is just large
// enough to keep the brokers busy.
//
// Sizes are bytes on the wire, roughly. Times are on the sender's clock.
package pace

import (
	"math"
	"time"
)

const (
	// An outage is when the oldest record has not changed for minPatience, or for
	// patientRounds times the last round.
	minPatience   = 2 * time.Second
	patientRounds = 4

	// The brokers' capacity counts as known after they have been kept busy for minEvidence.
	// About maxEvidence of the past is remembered, and for evidenceLife.
	minEvidence  = time.Second
	maxEvidence  = 30 * time.Second
	evidenceLife = 10 * time.Minute

	// inFlightTime is how much of that capacity a client is given at once.
	inFlightTime = 2 * time.Second

	// Unlimited is a limit that nothing reaches.
	Unlimited = math.MaxInt32
)

// Pacer follows one sender's records. It is not safe for concurrent use.
type Pacer struct {
	timeout time.Duration // the delivery timeout

	records, bytes int   // pending
	acknowledged   int64 // bytes, ever

	window window
	limit  int // the window, or less while probing, or more in an outage

	round    round
	lastTook time.Duration

	busy busy

	oldest      uint64 // as Tick last saw it
	oldestSince time.Duration

	throttledUntil, throttledFor time.Duration
}

// round is the time from accepting one record until it and all before it are acknowledged.
type round struct {
	end            uint64 // it is over when this many records are safe; zero between rounds
	start          time.Duration
	records, bytes int  // pending at the start
	full           bool // the window was full then, so the brokers set its length, and not the source
	stalled        bool // an outage fell into it
}

// busy is what the brokers took in recent full rounds.
type busy struct {
	bytes    float64
	took, at time.Duration
}

// New returns the pacer of a sender with a delivery timeout.
func New(timeout time.Duration) Pacer {
	return Pacer{timeout: timeout, window: window{size: firstWindow}, limit: firstWindow}
}

// SetLinger says how long the client may hold a record back, to fill its batch.
func (p *Pacer) SetLinger(d time.Duration) {
	if d > shortLinger {
		p.window.forLinger = min(lingerGain*d, p.timeout/16) // half of a request's timeout
	}
}

// Accept counts a record that was accepted at now. accepted is the number of records so far.
func (p *Pacer) Accept(size int, accepted uint64, now time.Duration) {
	p.records++
	p.bytes += size
	if full := p.Full(); p.round.end == 0 || full && !p.round.full {
		p.round = round{end: accepted, start: now, records: p.records, bytes: p.bytes, full: full, stalled: p.round.stalled}
	}
}

// Ack counts an acknowledged record, after which the first safe records are all
// acknowledged. If it reports true, the caller calls EndRound.
func (p *Pacer) Ack(size int, safe uint64) bool {
	p.records--
	p.bytes -= size
	p.acknowledged += int64(size)
	return p.round.end != 0 && safe >= p.round.end
}

// Full reports whether the source should pause. Two records of any size may be pending.
func (p *Pacer) Full() bool { return p.bytes >= p.limit && p.records > 1 }

// Eased reports whether a source that has paused should go on. It lags behind Full, so
// that the source wakes for more than one record.
func (p *Pacer) Eased() bool { return p.bytes <= p.limit-p.limit/8 || p.records <= 1 }

// EndRound fits the window to the round that has ended at now.
func (p *Pacer) EndRound(now time.Duration) {
	r, took := p.round, max(now-p.round.start, time.Microsecond)
	p.round, p.lastTook = round{}, took
	switch {
	case r.stalled:
	case r.full:
		p.window.fit(r.records, r.bytes, took)
		p.noteBusy(r.bytes, took, now)
	case !p.Throttled(now, evidenceLife):
		p.window.widen(took)
	}
	if p.Throttled(now, maxEvidence) {
		// A quota lets a burst through at full speed, and then pauses for as long as it has earned.
		p.window.size = min(p.window.size, max(minWindow, p.drained(now, baseTime)))
	}
	p.limit = p.window.limit()
}

func (p *Pacer) noteBusy(bytes int, took, now time.Duration) {
	if p.busy.took > maxEvidence {
		p.busy.bytes, p.busy.took = p.busy.bytes/2, p.busy.took/2
	}
	if now-p.busy.at > evidenceLife {
		p.busy = busy{}
	}
	p.busy = busy{p.busy.bytes + float64(bytes), p.busy.took + took, now}
}

// Tick is called a few times a second, with the number of safe records. In an outage it
// doubles the limit, so that the source can go on into the buffer.
func (p *Pacer) Tick(now time.Duration, safe uint64) {
	if safe != p.oldest || p.records == 0 {
		p.oldest, p.oldestSince = safe, now
		p.limit = min(p.limit, p.window.size)
		return
	}
	patience := min(max(minPatience, patientRounds*p.lastTook), p.timeout/4)
	if now-max(p.oldestSince, p.throttledUntil) < patience {
		return
	}
	// What could not be delivered in time afterwards would only turn the outage into a failure.
	p.limit = min(2*min(p.limit, Unlimited/2), p.capacity(now, p.timeout/2))
	p.round.stalled = p.round.end != 0
}

// capacity is drained, but no less than the window.
func (p *Pacer) capacity(now, d time.Duration) int { return max(p.window.size, p.drained(now, d)) }

// drained returns what the brokers take in d, or Unlimited if that is not known.
func (p *Pacer) drained(now, d time.Duration) int {
	if p.busy.took < minEvidence || now-p.busy.at > evidenceLife {
		return Unlimited
	}
	return int(min(p.busy.bytes*d.Seconds()/p.busy.took.Seconds(), Unlimited))
}

// InFlight returns the bytes that were ever acknowledged, and how many more the client may
// be given. That keeps a backlog from leaving in one request that outlasts its deadline.
func (p *Pacer) InFlight(now time.Duration) (acknowledged int64, limit int) {
	return p.acknowledged, p.capacity(now, inFlightTime)
}

// Throttle notes that a broker has asked for a pause of d. Such a pause is no outage.
func (p *Pacer) Throttle(now, d time.Duration) {
	if until := now + d; until > p.throttledUntil {
		p.throttledFor += until - max(now, p.throttledUntil)
		p.throttledUntil = until
	}
}

// Throttled reports whether a broker's pause lasts, or has ended less than ago before now.
func (p *Pacer) Throttled(now, ago time.Duration) bool {
	return p.throttledUntil > 0 && now-ago < p.throttledUntil
}

// ThrottledTime returns how much of the time up to now has lain in some broker's pause.
func (p *Pacer) ThrottledTime(now time.Duration) time.Duration {
	return p.throttledFor - max(p.throttledUntil-now, 0)
}
