package group

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/IBM/sarama"

	"github.com/pawl/pawl/internal/engine"
	"github.com/pawl/pawl/internal/saramaengine"
)

// client is a sarama client that can be interrupted. sarama's calls take no
// context, and would wait minutes for a frozen broker.
type client struct {
	sarama.Client
	cut context.CancelFunc // ends every call, present and future
}

// newClient connects to nothing yet. The client is cut when life ends.
func (s *source) newClient(life context.Context) (*client, error) {
	life, cut := context.WithCancel(life)
	cfg := *s.cfg
	saramaengine.Tether(life, &cfg, func(error) {}) // the call that fails says the same

	// sarama's own sleep between two lookups cannot be cancelled.
	theirs := s.cfg.Metadata.Retry
	cfg.Metadata.Retry.BackoffFunc = func(retries, limit int) time.Duration {
		pause := theirs.Backoff
		if theirs.BackoffFunc != nil {
			pause = theirs.BackoffFunc(retries, limit)
		}
		engine.Sleep(life, pause)
		return 0
	}
	inner, err := sarama.NewClient(s.brokers, &cfg)
	if err != nil {
		cut()
		return nil, err
	}
	return &client{inner, cut}, nil
}

func (c *client) close() {
	c.cut()
	_ = c.Close() // nothing is left to lose
}

// explain finds the broker's answer behind a bare ErrOutOfBrokers. A lookup drops
// most Kafka error codes, such as the one for a SASL mechanism that is off.
func (c *client) explain(err error) error {
	if !errors.Is(err, sarama.ErrOutOfBrokers) || err.Error() != sarama.ErrOutOfBrokers.Error() {
		return err
	}
	if b := c.LeastLoadedBroker(); b != nil {
		if _, cause := b.Connected(); cause != nil {
			return fmt.Errorf("broker %s: %w", b.Addr(), cause)
		}
	}
	return err
}
