package dialer

import (
	"context"
	"sync"
	"time"

	"github.com/pawl/pawl/internal/connections/kafkaconn"
	"github.com/pawl/pawl/internal/usercode"
	"github.com/pawl/pawl/internal/wait"
)

// The pause after a source of credentials has failed doubles from the first to the last.
const (
	firstCredentialPause = 100 * time.Millisecond
	lastCredentialPause  = 5 * time.Second
)

// Credentials spares a source of credentials that is failing. A client asks it for every
// connection that it tries, which would add to a token service's troubles.
type Credentials struct {
	// MaxPause, if not zero, shortens the longest pause, for a client with short timeouts.
	MaxPause time.Duration

	mu    sync.Mutex
	err   error // of the last call
	pause time.Duration
	next  time.Time // no call starts before this, while err is set
}

// Fetch returns what fetch does, or as soon as life ends. During a pause it returns the
// last failure instead, after a short wait that slows the client's own retries.
func Fetch[T any](life context.Context, c *Credentials, fetch func() (T, error)) (value T, err error) {
	if left, err := c.claim(); err != nil {
		if !wait.Sleep(life, min(left, kafkaconn.MaxBackoff)) {
			return value, ErrAborted
		}
		if _, err := c.claim(); err != nil {
			return value, err
		}
	}
	value, err = usercode.Await(life, UserCode, fetch, nil)
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.err = err; err == nil {
		c.pause = 0
	} else {
		c.pause = max(c.pause, firstCredentialPause)
		c.next = time.Now().Add(c.pause)
	}
	return value, err
}

// claim returns nil if the caller may call the source, and otherwise the last failure
// and what is left of the pause. While the source fails, one caller goes in each pause.
func (c *Credentials) claim() (left time.Duration, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.err == nil {
		return 0, nil
	}
	if left := time.Until(c.next); left > 0 {
		return left, c.err
	}
	if c.pause = min(2*c.pause, lastCredentialPause); c.MaxPause > 0 {
		c.pause = min(c.pause, c.MaxPause)
	}
	c.next = time.Now().Add(c.pause)
	return 0, nil
}
