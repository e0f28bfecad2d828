package engine

import "context"

// askEvery is how many bytes pass a valve before it asks for the limit again.
const askEvery = 256 << 10

// Valve bounds the bytes that an engine's client holds unacknowledged, and with them the size
// of its requests. Records behind it wait in the inbox. It belongs to the engine's goroutine.
type Valve struct {
	life context.Context
	sink Sink

	passed, nextAsk int64
	acknowledged    int64 // when last asked
	limit           int
}

// NewValve returns a valve whose waits end with life.
func NewValve(life context.Context, sink Sink) *Valve { return &Valve{life: life, sink: sink} }

// Pass waits until a record of size bytes may go to the client, within the sender's limit
// and within most. Any record may go to an empty client. It reports false if life ends first.
func (v *Valve) Pass(size, most int) bool {
	if v.passed >= v.nextAsk || !v.fits(size, most) {
		if !v.await(size, most) {
			return false
		}
	}
	v.passed += int64(size)
	return true
}

// Drain waits until every record that has passed is acknowledged, and reports false if life ends first.
func (v *Valve) Drain() bool { return v.await(1, 0) }

func (v *Valve) fits(size, most int) bool {
	held := v.passed - v.acknowledged
	return held == 0 || held+int64(size) <= int64(min(v.limit, most))
}

func (v *Valve) await(size, most int) bool {
	v.nextAsk = v.passed + askEvery
	for {
		var progress <-chan struct{}
		if v.acknowledged, v.limit, progress = v.sink.InFlight(); v.fits(size, most) {
			return true
		}
		select {
		case <-progress:
		case <-v.life.Done():
			return false
		}
	}
}
