package pace_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/pawl/pawl/internal/delivery/pace"
)

// The tests of package core show that these windows keep a link busy.

const ms, kib, mib = time.Millisecond, 1 << 10, 1 << 20

// broker answers one request at a time, for a source that it holds back.
type broker struct {
	pace.Pacer
	now        time.Duration
	partitions int
}

func newBroker(timeout, linger time.Duration) *broker {
	b := &broker{Pacer: pace.New(timeout, linger), now: time.Minute, partitions: 50}
	b.Resume(b.now)
	return b
}

func (b *broker) answer(bytes int, took time.Duration) {
	b.Acknowledged(bytes, b.partitions, b.now, b.now+took)
	b.now += took
}

func (b *broker) serve(bytesPerSecond int, roundTrip, length time.Duration) {
	for end := b.now + length; b.now < end; {
		b.HeldBack()
		b.answer(int(float64(bytesPerSecond)*roundTrip.Seconds()), roundTrip)
	}
}

// room returns at how many pending bytes the source pauses, if they are flowing and if they are stuck.
func (b *broker) room() (flowing, stuck int) {
	for step := 1 << 30; step > 0; step /= 2 {
		if !b.Full(flowing+step-1, 0) {
			flowing += step
		}
		if !b.Full(0, stuck+step-1) {
			stuck += step
		}
	}
	return flowing, stuck
}

func (b *broker) inOutage() bool { return !b.Full(b.Window(), 0) }

func TestWindowOfASteadyBroker(t *testing.T) {
	for name, test := range map[string]struct {
		rate, partitions           int
		roundTrip, timeout, linger time.Duration
		want                       int
	}{
		"two round trips and 5 ms":     {100e6, 50, 20 * ms, time.Minute, 0, 4_500_000},
		"four lingers":                 {100e6, 50, 20 * ms, time.Minute, 50 * ms, 20_000_000},
		"a sixteenth of the timeout":   {100e6, 50, 20 * ms, 320 * ms, 0, 2_000_000},
		"two seconds at most":          {1e6, 50, 3 * time.Second, time.Hour, 0, 2_000_000},
		"two batches for a partition":  {100e6, 1, 20 * ms, time.Minute, 0, 2 * mib},
		"batches of some size":         {10e6, 50, ms, time.Minute, 0, 512 * kib},
		"such a batch for each":        {10e6, 1000, ms, time.Minute, 0, 6000 * kib},
		"a second's worth if not fast": {100e3, 50, 20 * ms, time.Minute, 0, 100_000},
		"16 KiB however slow":          {1e3, 50, 20 * ms, time.Minute, 0, 16 * kib},
	} {
		b := newBroker(test.timeout, test.linger)
		b.partitions = test.partitions
		b.serve(test.rate, test.roundTrip, 20*test.roundTrip)
		assert.InEpsilon(t, test.want, b.Window(), 0.001, name)
	}
}

func TestWindowAtMostDoublesWithEachAnswer(t *testing.T) {
	for _, quota := range []bool{false, true} {
		b := newBroker(time.Minute, 0)
		for _, want := range []int{128 * kib, 256 * kib, 512 * kib} {
			if quota {
				b.Pause(b.now)
			}
			b.answer(mib, ms)
			assert.Equal(t, want, b.Window())
		}
	}
}

func TestQuietSourceDoesNotNarrowTheWindow(t *testing.T) {
	b := newBroker(time.Minute, 0)
	b.serve(100e6, 20*ms, time.Second)
	wide := b.Window()
	for range 100 {
		b.answer(100, 20*ms)
	}
	assert.Equal(t, wide, b.Window())
}

func TestWindowCoversUnevenAnswers(t *testing.T) {
	for late, want := range map[time.Duration]time.Duration{35 * ms: 105 * ms, 200 * ms: 205 * ms} {
		b := newBroker(time.Minute, 0)
		b.partitions = 1000
		for range 200 {
			b.serve(100e6, ms, ms)
			b.serve(100e6, ms+late, ms)
		}
		assert.InEpsilon(t, 100e6*want.Seconds(), b.Window(), 0.05, late)
	}
}

func TestRoundTripIsMeasuredAnewAfterTheQueueHasDrained(t *testing.T) {
	for roundTrip, every := range map[time.Duration]time.Duration{20 * ms: 10 * time.Second, 500 * ms: 25 * time.Second} {
		b := newBroker(time.Hour, 0)
		b.serve(10e6, roundTrip, time.Minute)
		var drains []time.Duration
		for end := b.now + 2*time.Minute; b.now < end; {
			b.serve(10e6, roundTrip, roundTrip)
			if limit, _ := b.room(); limit != b.Window() {
				assert.Equal(t, b.Window()/4, limit)
				drains = append(drains, b.now)
			}
		}
		assert.Equal(t, []time.Duration{roundTrip, every + roundTrip}, []time.Duration{drains[1] - drains[0], drains[2] - drains[0]})

		b.serve(10e6, 3*roundTrip/2, 3*every)
		assert.InEpsilon(t, 10e6*(3*roundTrip+5*ms).Seconds(), b.Window(), 0.01, "the link is longer now")
	}
}

func TestOutageLetsTheSourceGoOn(t *testing.T) {
	for name, test := range map[string]struct{ timeout, lastTook, pause, after time.Duration }{
		"two seconds":              {time.Minute, ms, 0, 2 * time.Second},
		"four slow requests":       {time.Minute, time.Second, 0, 4 * time.Second},
		"a quarter of the timeout": {4 * time.Second, ms, 0, time.Second},
		"a quota's pause is none":  {time.Minute, ms, time.Minute, 62 * time.Second},
	} {
		b := newBroker(test.timeout, 0)
		b.answer(100, test.lastTook)
		b.Pause(b.now + test.pause)
		b.Tick(b.now+test.after-1, true)
		assert.False(t, b.inOutage(), name)
		b.Tick(b.now+test.after, false)
		assert.False(t, b.inOutage(), "%s, but idle", name)
		b.Tick(b.now+test.after, true)
		assert.True(t, b.inOutage(), name)
	}
}

func TestOutageSaysNothingOfTheBrokersSpeed(t *testing.T) {
	b := newBroker(time.Minute, 0)
	b.serve(100e6, 20*ms, 2*time.Second)
	before := b.Window()
	b.now += 5 * time.Second
	b.Tick(b.now, true)
	b.serve(100e6, 20*ms, 20*ms)
	assert.InEpsilon(t, before, b.Window(), 0.001)
	assert.False(t, b.inOutage())
}

func TestNoMoreIsPendingThanTheBrokerTakesInHalfTheTimeout(t *testing.T) {
	b := newBroker(time.Minute, 0)
	b.now += time.Hour
	b.Resume(b.now)
	b.serve(100e3, 20*ms, 980*ms)
	assert.False(t, b.Full(0, 1<<30), "its speed is not known yet")
	b.serve(100e3, 20*ms, 100*ms)
	b.Tick(b.now+10*time.Minute, true)
	flowing, stuck := b.room()
	assert.InDelta(t, 3_000_000, flowing, 1)
	assert.InDelta(t, 3_000_000, stuck, 1)
	assert.True(t, b.Full(2_000_000, 2_000_000))

	b.Tick(b.now+10*time.Minute+1, false)
	assert.False(t, b.Full(0, 1<<30), "its speed is forgotten")
}

func TestQuotaKeepsTheWindowAtASecondsWorthUntilItIsLifted(t *testing.T) {
	b := newBroker(time.Hour, 0)
	for range 20 {
		b.Pause(b.now + 100*time.Second)
		b.now += 100 * time.Second
		for range 20 { // a burst at 100 MB/s
			b.answer(2_000_000, 20*ms)
		}
	}
	assert.InEpsilon(t, 400_000, b.Window(), 0.05)
	assert.Equal(t, b.now-400*ms, b.PausedUntil())

	b.now += 30 * time.Second
	b.Resume(b.now)
	b.serve(100e6, 20*ms, 200*ms)
	assert.Greater(t, b.Window(), mib)
}
