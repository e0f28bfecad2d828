package core

import (
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/pawl/pawl/internal/delivery/ledger"
)

// The core's safety is the simulator's to check. These tests are about its pace, on a clock of their own.

// link is a broker that serves one request at a time.
type link struct {
	bytesPerSecond float64
	roundTrip      time.Duration
	uneven         time.Duration // each answer is later by up to this much
	// Until badUntil, the link or a quota lets only badRate pass.
	badUntil Time
	quota    bool

	freeAt, answeredAt Time
}

const badRate = 50e3

func (l *link) serve(r *Request, now Time, random *rand.Rand) answer {
	a := answer{request: r, response: Response{Results: slices.Repeat([]Result{{Answered: true}}, len(r.Batches))}}
	takes := func(rate float64) time.Duration { return time.Duration(float64(r.bytes) / rate * 1e9) }
	l.freeAt = max(l.freeAt, now) + takes(l.bytesPerSecond)
	if now < l.badUntil && l.quota {
		a.response.Throttle = takes(badRate)
	} else if now < l.badUntil {
		l.freeAt += takes(badRate)
	}
	l.answeredAt = max(l.answeredAt, l.freeAt+l.roundTrip+time.Duration(random.Float64()*float64(l.uneven)))
	a.at = l.answeredAt
	return a
}

type answer struct {
	request  *Request
	response Response
	at       Time
}

// outcome is what an endless source has met in the second half of a run.
type outcome struct {
	bytesPerSecond float64
	oldest         time.Duration // the longest that a record of the first link was pending
}

// run feeds 12 partitions on the first link as fast as the core allows, and ten records a second to any second.
func run(length time.Duration, links ...*link) (got outcome) {
	const step, partitions = 100 * time.Microsecond, 12
	c := New(Config{DeliveryTimeout: 2 * time.Minute, RequestBytes: 1_040_000, Linger: time.Millisecond})
	topic, f, value := &Topic{Name: "t", BatchBytes: 1 << 20}, NewFlow(ledger.New()), make([]byte, 2000)
	c.SetLeaders(topic, [16]byte{}, append(make([]int32, partitions), 1), 0)
	var answers []answer
	random := rand.New(rand.NewPCG(1, 2))
	for now, sent := Time(0), int32(0); now < length; now += step {
		for ; !c.Paused(f); sent++ {
			send(c, f, topic, sent%partitions, nil, value, now)
		}
		if len(links) > 1 && now%(100*time.Millisecond) == 0 {
			send(c, f, topic, partitions, nil, value, now)
		}
		for r := c.Next(now); r != nil; r = c.Next(now) {
			answers = append(answers, links[r.Broker].serve(r, now, random))
		}
		answers = slices.DeleteFunc(answers, func(a answer) bool {
			if a.at > now {
				return false
			}
			for _, e := range c.Answer(a.request, a.response, now, nil) {
				if records := f.Ledger.Settle(&e.Segment.Entry); now >= length/2 && a.request.Broker == 0 {
					got.bytesPerSecond += float64(records*len(value)) / (length / 2).Seconds()
					got.oldest = max(got.oldest, now-e.Segment.Since)
				}
			}
			return true
		})
		if now%(250*time.Millisecond) == 0 {
			c.Tick(now)
		}
	}
	return got
}

func TestWindowKeepsALinkBusyWithLittlePending(t *testing.T) {
	for name, tc := range map[string]struct {
		link
		length, oldest time.Duration
	}{
		"near":              {link{bytesPerSecond: 300e6, roundTrip: time.Millisecond}, time.Second, 20 * time.Millisecond},
		"far":               {link{bytesPerSecond: 50e6, roundTrip: 20 * time.Millisecond}, 3 * time.Second, 100 * time.Millisecond},
		"far and wide":      {link{bytesPerSecond: 250e6, roundTrip: 20 * time.Millisecond}, 700 * time.Millisecond, 100 * time.Millisecond},
		"for minutes":       {link{bytesPerSecond: 20e6, roundTrip: 20 * time.Millisecond}, 2 * time.Minute, 120 * time.Millisecond},
		"uneven":            {link{bytesPerSecond: 50e6, roundTrip: time.Millisecond, uneven: 80 * time.Millisecond}, 10 * time.Second, time.Second},
		"after a quota":     {link{bytesPerSecond: 50e6, roundTrip: 20 * time.Millisecond, badUntil: 10 * time.Second, quota: true}, 30 * time.Second, time.Second},
		"after a slow link": {link{bytesPerSecond: 50e6, roundTrip: 20 * time.Millisecond, badUntil: 10 * time.Second}, 30 * time.Second, time.Second},
		"slow":              {link{bytesPerSecond: 100e3, roundTrip: 20 * time.Millisecond}, time.Minute, 3 * time.Second},
		"slow and far":      {link{bytesPerSecond: 1e6, roundTrip: 700 * time.Millisecond}, time.Minute, 3 * time.Second},
	} {
		got := run(tc.length, &tc.link)
		t.Logf("%s: %+v", name, got)
		assert.Greater(t, got.bytesPerSecond, 0.9*tc.bytesPerSecond, name)
		assert.Less(t, got.oldest, tc.oldest, name)
	}
}

func TestSlowBrokerDoesNotPaceTheOthers(t *testing.T) {
	fast := link{bytesPerSecond: 50e6, roundTrip: time.Millisecond}
	alone := run(4*time.Second, new(fast))
	beside := run(4*time.Second, new(fast), &link{bytesPerSecond: 50e6, roundTrip: 700 * time.Millisecond})
	assert.InEpsilon(t, alone.bytesPerSecond, beside.bytesPerSecond, 0.02)
}
