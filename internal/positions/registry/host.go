package registry

import (
	"context"
	"crypto/rand"
	mathrand "math/rand/v2"
	"time"

	"github.com/pawl/pawl/internal/wait"
)

// Host is the clock and the randomness that a registry uses. The simulator has its own.
type Host interface {
	Now() time.Time
	// Pause sleeps for a random time of up to limit, and reports false if ctx ends first.
	Pause(ctx context.Context, limit time.Duration) bool
	// Token returns text that never repeats.
	Token() string
}

type realHost struct{}

func (realHost) Now() time.Time { return time.Now() }
func (realHost) Token() string  { return rand.Text() }
func (realHost) Pause(ctx context.Context, limit time.Duration) bool {
	return wait.Sleep(ctx, limit/2+mathrand.N(limit/2+1))
}
