package engine

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strconv"
	"time"

	"github.com/pawl/pawl/internal/fault"
)

// CheckBrokers refuses a list that no client could use.
func CheckBrokers(brokers []string) error {
	if len(brokers) == 0 {
		return fault.Fatal("invalid_option", errors.New("no broker address was given"))
	}
	for i, address := range brokers {
		// The address is not shown: a URL given by mistake may hold a password.
		if _, port, err := net.SplitHostPort(address); err != nil || !isPort(port) {
			return fault.Fatal("invalid_option", fmt.Errorf("broker address %d of %d is not host:port", i+1, len(brokers)))
		}
	}
	return nil
}

func isPort(s string) bool {
	_, err := strconv.ParseUint(s, 10, 16)
	return err == nil
}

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

// MaxBackoff is the longest that Backoff returns.
const MaxBackoff = 250 * time.Millisecond

// Backoff is the pause after a number of failed tries.
func Backoff(tries int) time.Duration {
	return min(5*time.Millisecond<<min(max(tries, 0), 6), MaxBackoff)
}
