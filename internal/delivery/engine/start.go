package engine

import (
	"context"
	"fmt"
	"time"

	"github.com/pawl/pawl/internal/fault"
)

// AwaitStart waits for an engine's first contact with the brokers, until ctx ends
// or the delivery timeout passes. lastCause may say what held it up.
func AwaitStart(ctx context.Context, s *Settings, connected <-chan error, lastCause func() error) error {
	timer := time.NewTimer(s.DeliveryTimeout)
	defer timer.Stop()
	var err error
	select {
	case err = <-connected:
		if err != nil {
			return fmt.Errorf("connecting: %w", err)
		}
		return nil
	case <-ctx.Done():
		err = fmt.Errorf("connecting: %w", ctx.Err())
	case <-timer.C:
		err = fault.Unavailable("connect_timeout", fmt.Errorf("connecting: the brokers were not ready within %v", s.DeliveryTimeout))
	}
	if cause := lastCause(); cause != nil {
		return fmt.Errorf("%w; last seen: %w", err, cause)
	}
	return err
}

// AwaitStop gives an engine that failed to start a moment to stop. Only the
// user's own code, such as a Kerberos login, can take longer.
func AwaitStop(done <-chan struct{}) {
	timer := time.NewTimer(600 * time.Millisecond)
	defer timer.Stop()
	select {
	case <-done:
	case <-timer.C:
	}
}
