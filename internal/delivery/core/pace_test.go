package core

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/pawl/pawl/internal/delivery/batch"
	"github.com/pawl/pawl/internal/delivery/ledger"
)

// The core's safety is the simulator's to check. These tests are about its pace, on a clock of their own.

// link is a broker that serves one request at a time.
type link struct {
	bytesPerSecond float64
	roundTrip      time.Duration
	freeAt         Time
}

type answer struct {
	request *Request
	at      Time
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
	send := func(partition int32, now Time) {
		body := batch.Body[batch.Header](nil, value, nil)
		s := c.Open(f, topic, partition, body, Style{})
		if s == nil {
			s = c.Begin(f, topic, partition, Style{}, now)
		}
		batch.Append[batch.Header](&s.Data, nil, value, nil, 1, body)
		c.Added(s, 0)
	}
	var answers []answer
	for now, sent := Time(0), int32(0); now < length; now += step {
		for ; !c.Paused(f); sent++ {
			send(sent%partitions, now)
		}
		if len(links) > 1 && now%(100*time.Millisecond) == 0 {
			send(partitions, now)
		}
		for r := c.Next(now); r != nil; r = c.Next(now) {
			l := links[r.Broker]
			l.freeAt = max(l.freeAt, now) + time.Duration(float64(r.bytes)/l.bytesPerSecond*1e9)
			answers = append(answers, answer{r, l.freeAt + l.roundTrip})
		}
		answers = slices.DeleteFunc(answers, func(a answer) bool {
			if a.at > now {
				return false
			}
			for _, e := range c.Answer(a.request, Response{Results: slices.Repeat([]Result{{Answered: true}}, len(a.request.Batches))}, now, nil) {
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
		"near":         {link{bytesPerSecond: 300e6, roundTrip: time.Millisecond}, time.Second, 20 * time.Millisecond},
		"far":          {link{bytesPerSecond: 50e6, roundTrip: 20 * time.Millisecond}, 3 * time.Second, 100 * time.Millisecond},
		"far and wide": {link{bytesPerSecond: 250e6, roundTrip: 20 * time.Millisecond}, 700 * time.Millisecond, 100 * time.Millisecond},
		"slow":         {link{bytesPerSecond: 100e3, roundTrip: 20 * time.Millisecond}, time.Minute, 3 * time.Second},
		"slow and far": {link{bytesPerSecond: 1e6, roundTrip: 700 * time.Millisecond}, time.Minute, 3 * time.Second},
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
