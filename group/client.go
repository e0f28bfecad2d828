package group

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/IBM/sarama"

	"github.com/pawl/pawl/internal/connections/dialer"
	"github.com/pawl/pawl/internal/wait"
)

// client is a sarama client that can be interrupted. sarama's calls take no
// context, and would wait minutes for a frozen broker.
type client struct {
	sarama.Client
	disconnect context.CancelFunc // ends every call, present and future
	ports      *dialer.Dialer     // finds out why a first connection failed
}

// newClient connects to nothing yet. The client is disconnected when connCtx ends.
func (s *source) newClient(connCtx context.Context) (*client, error) {
	cfg := *s.cfg
	if s.credentials != nil {
		updated := cfg
		if err := dialer.UserCode.Call(func() error { s.credentials(&updated); return nil }); err != nil {
			return nil, err
		}
		cfg.Net.TLS, cfg.Net.SASL = updated.Net.TLS, safeConfig(updated).Net.SASL
	}
	connCtx, disconnect := context.WithCancel(connCtx)
	ports := dialer.Tether(connCtx, &cfg)

	// sarama's own sleep between two lookups cannot be cancelled.
	theirs := s.cfg.Metadata.Retry
	cfg.Metadata.Retry.BackoffFunc = func(retries, limit int) time.Duration {
		pause := theirs.Backoff
		if theirs.BackoffFunc != nil {
			pause = theirs.BackoffFunc(retries, limit)
		}
		wait.Sleep(connCtx, pause)
		return 0
	}
	inner, err := sarama.NewClient(s.brokers, &cfg)
	if err != nil {
		disconnect()
		return nil, err
	}
	return &client{inner, disconnect, ports}, nil
}

func (c *client) close() {
	c.disconnect()
	_ = c.Close() // it buffers no records
}

// RefreshMetadata does not fail for a partition without a leader. sarama reports that
// for the whole topic, and would then neither join the group nor fetch the others.
func (c *client) RefreshMetadata(topics ...string) error {
	if err := c.Client.RefreshMetadata(topics...); err != nil && !onlyLeaderless(err) {
		return err
	}
	return nil
}

func onlyLeaderless(err error) bool {
	if topics, ok := err.(interface{ Unwrap() []error }); ok {
		return !slices.ContainsFunc(topics.Unwrap(), func(err error) bool { return !onlyLeaderless(err) })
	}
	return errors.Is(err, sarama.ErrLeaderNotAvailable)
}

// partitionEpoch is a partition with the epoch of its leader.
type partitionEpoch struct {
	partition
	epoch int32
}

// leaders groups partitions by their leader, and says why the rest have none. It
// looks a topic up once, where sarama would for each partition that has no leader.
func (c *client) leaders(partitions []partition) (map[*sarama.Broker][]partitionEpoch, map[partition]error) {
	leaders, failed := map[*sarama.Broker][]partitionEpoch{}, map[partition]error{}
	lookups := map[string]error{}
	for _, p := range partitions {
		if _, done := lookups[p.topic]; !done && c.PartitionNotReadable(p.topic, p.number) {
			lookups[p.topic] = c.RefreshMetadata(p.topic)
		}
		if c.PartitionNotReadable(p.topic, p.number) {
			failed[p] = cmp.Or(lookups[p.topic], error(sarama.ErrLeaderNotAvailable))
		} else if leader, epoch, err := c.LeaderAndEpoch(p.topic, p.number); err != nil {
			failed[p] = err
		} else {
			leaders[leader] = append(leaders[leader], partitionEpoch{p, epoch})
		}
	}
	return leaders, failed
}

// withCause finds the broker's answer behind a bare ErrOutOfBrokers. A lookup drops
// most Kafka error codes, such as the one for a SASL mechanism that is off.
func (c *client) withCause(err error) error {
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
