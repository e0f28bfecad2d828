package pace

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

const timeout = 2 * time.Minute

// path is a source that never rests, a link and a broker, on a clock of their own.
type path struct {
	Pacer
	rate  float64 // of the link, in bytes a second
	delay time.Duration
	size  int

	now, linkFree, lastAck, nextTick time.Duration
	acks                             []time.Duration // when each pending record will be acknowledged
	sent, safe                       uint64
	paused                           bool
	mostPending                      int
}

const buffer = 32 << 20

func newPath(rate float64, delay time.Duration) *path {
	return &path{Pacer: New(timeout), rate: rate, delay: delay, size: 4096}
}

// run returns the share of the link that was used.
func (p *path) run(d time.Duration) float64 {
	before, end := p.safe, p.now+d
	for p.mostPending = 0; p.now < end; {
		for p.paused = p.paused && !p.Eased(); !p.paused && p.bytes < buffer; p.paused = p.Full() {
			p.sent++
			p.Accept(p.size, p.sent, p.now)
			p.linkFree = max(p.linkFree, p.now) + time.Duration(float64(p.size)/p.rate*float64(time.Second))
			p.lastAck = max(p.lastAck, p.linkFree+p.delay)
			p.acks = append(p.acks, p.lastAck)
		}
		p.mostPending = max(p.mostPending, p.bytes)
		if p.now = min(p.nextTick, p.acks[0]); p.now == p.nextTick {
			p.nextTick += 250 * time.Millisecond
			p.Tick(p.now, p.safe)
			continue
		}
		p.acks, p.safe = p.acks[1:], p.safe+1
		if p.Ack(p.size, p.safe) {
			p.EndRound(p.now)
		}
	}
	return float64(p.safe-before) * float64(p.size) / d.Seconds() / p.rate
}

// halt has the broker answer nothing for d.
func (p *path) halt(d time.Duration) {
	p.linkFree += d
	for i := range p.acks {
		p.acks[i] += d
	}
	p.run(d)
}

func TestWindowFillsTheLinkWithAShortQueue(t *testing.T) {
	for _, rate := range []float64{40e3, 1e6, 100e6} {
		for _, delay := range []time.Duration{time.Millisecond, 10 * time.Millisecond, 100 * time.Millisecond} {
			t.Run(fmt.Sprint(rate, " ", delay), func(t *testing.T) {
				p := newPath(rate, delay)
				p.run(5 * time.Second)
				assert.Greater(t, p.run(min(time.Minute, time.Duration(5e8/rate)*time.Second)), 0.95)
				needed := max(2*rate*delay.Seconds(), min(baseWindow, 3*rate), min(batchWindow, rate*batchTime.Seconds()))
				assert.Less(t, float64(p.mostPending), gain*needed)
			})
		}
	}
}

func TestWindowFollowsAPathThatChanges(t *testing.T) {
	p := newPath(50e6, time.Millisecond)
	p.run(time.Second)
	p.delay = 100 * time.Millisecond
	p.run(10 * time.Second)
	assert.Greater(t, p.run(10*time.Second), 0.95)

	p.rate = 1e6
	p.run(30 * time.Second)
	p.run(10 * time.Second)
	assert.Less(t, p.mostPending, 2*baseWindow)
}

func TestOutageMayUseTheWholeBuffer(t *testing.T) {
	for _, before := range []time.Duration{time.Nanosecond, 5 * time.Second} {
		p := newPath(10e6, time.Millisecond)
		p.run(before)
		p.halt(time.Second)
		assert.Less(t, p.bytes, 2*baseWindow, "a hiccup is no outage")
		p.halt(5 * time.Second)
		assert.GreaterOrEqual(t, p.mostPending, buffer)

		p.run(10 * time.Second)
		assert.Greater(t, p.run(time.Second), 0.95)
		assert.Less(t, float64(p.mostPending), gain*baseWindow)
	}
}

func TestOutageOnASlowLinkTakesOnlyWhatCanBeDeliveredInTime(t *testing.T) {
	p := newPath(100e3, time.Millisecond)
	p.run(time.Minute)
	p.halt(30 * time.Second)
	assert.InEpsilon(t, p.rate*timeout.Seconds()/2, p.bytes, 0.1)
	_, inFlight := p.InFlight(p.now)
	assert.InEpsilon(t, p.rate*inFlightTime.Seconds(), inFlight, 0.1)
}

func TestBrokersPauseIsNoOutage(t *testing.T) {
	p := newPath(10e6, time.Millisecond)
	p.run(time.Second)
	start := p.now
	p.Throttle(start, 20*time.Second)
	p.Throttle(start, 5*time.Second) // another broker, at the same time
	assert.Equal(t, time.Second, p.ThrottledTime(start+time.Second))
	p.halt(20 * time.Second)
	assert.Less(t, p.mostPending, 2*baseWindow)

	assert.Equal(t, 20*time.Second, p.ThrottledTime(start+time.Minute))
	assert.True(t, p.Throttled(start+25*time.Second, 10*time.Second))
	assert.False(t, p.Throttled(start+25*time.Second, 0))
}

func TestRecordsLargerThanTheWindowStillOverlap(t *testing.T) {
	p := newPath(100e6, 10*time.Millisecond)
	p.size = 1 << 20
	p.run(time.Second)
	assert.Greater(t, p.run(10*time.Second), 0.9)
}

func TestWindowGrowsThoughRoundsVaryAsSaramasDo(t *testing.T) {
	p, random := newPath(50e6, 10*time.Millisecond), rand.New(rand.NewPCG(1, 2))
	p.size = 200
	used := 0.0
	for i := range 60 {
		share := p.run(50 * time.Millisecond)
		p.delay = time.Duration(30+random.IntN(40)) * time.Millisecond
		if i >= 20 {
			used += share / 40
		}
	}
	assert.Greater(t, used, 0.9)
}

func TestBurstsThatAQuotaLetsThroughDoNotWidenTheWindow(t *testing.T) {
	p := newPath(100e6, time.Millisecond)
	for range 5 { // about 100 KB a second
		p.run(10 * time.Millisecond)
		p.Throttle(p.now, 10*time.Second)
		p.halt(10 * time.Second)
	}
	p.run(20 * time.Millisecond)
	p.run(10 * time.Millisecond)
	assert.Less(t, p.mostPending, baseWindow)
}

func TestClientThatLingersSoonGetsFullBatches(t *testing.T) {
	const linger, batch, size, rate = time.Second, 3 << 20, 200, 50e6
	p := New(timeout)
	p.SetLinger(linger)
	var now time.Duration
	var sent uint64
	waits := 0
	for range 30 {
		safe := sent
		for !p.Full() && p.bytes < buffer/4 {
			sent++
			p.Accept(size, sent, now)
		}
		if p.bytes < batch {
			now += linger
			waits++
		}
		now += time.Duration(float64(p.bytes) / rate * float64(time.Second))
		for safe < sent {
			if safe++; p.Ack(size, safe) {
				p.EndRound(now)
			}
		}
	}
	assert.LessOrEqual(t, waits, 3)
}

func TestLingerKeepsASlowLinksQueueWithinARequestsTimeout(t *testing.T) {
	p := newPath(100e3, time.Millisecond)
	p.SetLinger(time.Minute)
	p.run(5 * time.Minute)
	assert.Less(t, float64(p.mostPending), p.rate*timeout.Seconds()/8)
}

func TestChanceDelaysOfShortRoundsDoNotWidenTheWindow(t *testing.T) {
	const size, perRecord = 148, time.Microsecond
	p, random := New(timeout), rand.New(rand.NewPCG(1, 2))
	var now time.Duration
	var sent uint64
	most := 0
	for round := range 2000 {
		safe := sent
		for !p.Full() {
			sent++
			p.Accept(size, sent, now)
		}
		most = max(most, p.records)
		now += time.Millisecond + time.Duration(p.records)*perRecord
		if round == 4 || random.IntN(20) == 0 {
			now += time.Duration(random.IntN(40)) * time.Millisecond
		}
		for safe < sent {
			if safe++; p.Ack(size, safe) {
				p.EndRound(now)
			}
		}
	}
	assert.Less(t, most, batchRecords*3/2)
}
