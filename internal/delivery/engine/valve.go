package engine

import (
	"context"
	"math"
	"sync/atomic"

	"github.com/pawl/pawl/internal/delivery/envelope"
)

const (
	// askEvery is how many bytes pass a valve before it asks for its limits again.
	askEvery = 256 << 10
	// batchHeader is what a batch takes beside its records.
	batchHeader = 61
)

// Valve bounds the bytes that an engine's client holds unacknowledged. Records behind it wait
// in the inbox. Neither client can change the size of its batches or requests while it runs,
// or split one that is too large, but none is larger than what the client holds. The limits:
//
//   - What the brokers take in a few seconds, so that no request outlasts its deadline.
//   - What fits into a request that every broker takes, until one has taken a larger one.
//   - For a topic whose max.message.bytes is below the client's batch size, that limit.
//
// Any record may go to a client that holds none. A Valve belongs to the engine's goroutine.
type Valve struct {
	life       context.Context
	settings   *Settings
	sink       Sink
	batchBytes int
	requests   requestLimit

	passed, nextAsk int64
	acknowledged    int64 // when last asked
	limit           int

	topic string // of the last record
	tight *tightTopic
	known map[string]*tightTopic // nil for a topic that takes the client's batches
}

// tightTopic is a topic that would refuse a full batch.
type tightTopic struct {
	limit int
	held  atomic.Int64
}

// NewValve returns a valve whose waits end with life, for a client whose batches take
// up to batchBytes. The engine calls Wait before it is done.
func NewValve(life context.Context, s *Settings, sink Sink, batchBytes int, probe Prober) *Valve {
	return &Valve{
		life: life, settings: s, sink: sink, batchBytes: batchBytes, known: map[string]*tightTopic{},
		requests: requestLimit{life: life, settings: s, probe: probe, lifted: make(chan struct{})},
	}
}

// Pass waits until e may go to the client, and reports false if life ends first.
func (v *Valve) Pass(e *envelope.Envelope) bool {
	size, stale := e.Size(), v.passed >= v.nextAsk
	if (stale || e.Topic != v.topic) && !v.lookUp(e.Topic) {
		return false
	}
	if (stale || !v.fits(size)) && !v.await(size) {
		return false
	}
	v.passed += int64(size)
	if v.tight != nil {
		e.Held = &v.tight.held
		e.Held.Add(int64(size))
	}
	return true
}

// lookUp finds the limit of the topic that is next.
func (v *Valve) lookUp(topic string) bool {
	cache := v.settings.Destination.Topics
	tight, seen := v.known[topic]
	if !seen {
		if v.known[topic] = nil; cache != nil {
			cache.Recent(v.life, topic, math.MaxInt64) // Send has waited for it, but TrySend does not
		}
	}
	limit := cache.MaxMessageBytes(topic)
	switch {
	case limit == 0 || limit >= v.batchBytes:
		if tight != nil {
			tight, v.known[topic] = nil, nil
		}
	case tight == nil:
		if seen && !v.Drain() { // what the client holds of this topic was not counted
			return false
		}
		tight = new(tightTopic)
		v.known[topic] = tight
		fallthrough
	default:
		tight.limit = limit - batchHeader
	}
	v.topic, v.tight = topic, tight
	return true
}

func within(held int64, size, limit int) bool { return held == 0 || held+int64(size) <= int64(limit) }

func (v *Valve) fits(size int) bool {
	return within(v.passed-v.acknowledged, size, v.limit) && (v.tight == nil || within(v.tight.held.Load(), size, v.tight.limit))
}

func (v *Valve) await(size int) bool {
	v.nextAsk = v.passed + askEvery
	for {
		acknowledged, limit, progress := v.sink.InFlight()
		held := v.passed - acknowledged
		most, changed := v.requests.limit(v.topic, held+int64(size) > safeRequestBytes && within(held, size, limit))
		if v.acknowledged, v.limit = acknowledged, min(limit, most); v.fits(size) {
			return true
		}
		select {
		case <-progress:
		case <-changed:
		case <-v.life.Done():
			return false
		}
	}
}

// Drain waits until every record that has passed is acknowledged, and reports false if life ends first.
func (v *Valve) Drain() bool {
	for {
		acknowledged, _, progress := v.sink.InFlight()
		if acknowledged == v.passed {
			return true
		}
		select {
		case <-progress:
		case <-v.life.Done():
			return false
		}
	}
}

// Wait returns once the valve has no goroutine. Its life has ended.
func (v *Valve) Wait() { v.requests.running.Wait() }
