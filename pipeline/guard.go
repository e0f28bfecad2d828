package pipeline

import (
	"sync"
	"time"

	"github.com/pawl/pawl/internal/stream/lifecycle"
	"github.com/pawl/pawl/internal/usercode"
)

// writeGuard says whether an attempt may still write. Its sender asks before each write to a
// socket, so a process that was frozen past its lease writes nothing when it wakes, even before
// any timer has fired.
type writeGuard struct {
	wallClock func() time.Time

	mu     sync.Mutex
	err    error     // final
	expiry time.Time // zero without a lease
	until  lifecycle.Time
	source func() error
}

// setLease allows writes until the machine's clock shows until. That clock started at born, and the
// store was last asked at asked, from which the wall clock's deadline is counted.
func (g *writeGuard) setLease(born, asked time.Time, until lifecycle.Time) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if until != lifecycle.Never && (until != g.until || g.expiry.IsZero()) {
		g.until, g.expiry = until, asked.Add(until-asked.Sub(born))
	}
}

func (g *writeGuard) forbid(err error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.err == nil {
		g.err = err
	}
}

func (g *writeGuard) setSourceCheck(check func() error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.source = check
}

func (g *writeGuard) check() error {
	g.mu.Lock()
	err, expiry, source := g.err, g.expiry, g.source
	g.mu.Unlock()
	switch {
	case err != nil:
		return err
	case !expiry.IsZero() && g.hasPassed(expiry):
		return lifecycle.ErrLeaseExpired
	case source != nil:
		return usercode.Func{Name: "the source's write guard"}.Call(source)
	}
	return nil
}

// hasPassed asks the wall clock too, since the monotonic one stands still while a machine is
// suspended. If the wall clock jumps ahead, that only costs a restart.
func (g *writeGuard) hasPassed(t time.Time) bool {
	return !time.Now().Before(t) || g.wallClock().UnixNano() >= t.UnixNano()
}
