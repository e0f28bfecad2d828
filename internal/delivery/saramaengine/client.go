package saramaengine

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/IBM/sarama"

	"github.com/pawl/pawl/internal/connections/kafkaconn"
	"github.com/pawl/pawl/internal/delivery/engine"
	"github.com/pawl/pawl/internal/wait"
)

// client is the sarama.Client that the producer sees. Left alone, the producer
// fails records on the first lookup that fails, whatever Retry.Max says, and after
// three it hides the cause behind a circuit breaker. So here a lookup returns only
// when it has succeeded or the engine's life has ended, and its troubles go
// straight to the sender.
type client struct {
	sarama.Client
	life      context.Context
	settings  *engine.Settings
	sink      engine.Sink
	deadEnd   func() *sarama.Broker
	describer describer

	mu        sync.Mutex
	cause     error     // the last trouble seen
	causeAt   time.Time // when it was seen
	resending time.Time // when a batch last needed several tries
}

func newClient(life context.Context, s *engine.Settings, sink engine.Sink) *client {
	c := &client{life: life, settings: s, sink: sink, deadEnd: sync.OnceValue(newDeadEnd)}
	c.describer.client = c
	return c
}

// RefreshMetadata never fails: the lookup that follows it does the waiting.
func (c *client) RefreshMetadata(topics ...string) error {
	if c.life.Err() != nil {
		return nil //nolint:nilerr // an error would count against the breaker
	}
	// One leaderless partition is reported for the whole topic. It may not be the
	// one that is being looked for.
	if err := c.Client.RefreshMetadata(topics...); err != nil && !errors.Is(err, sarama.ErrLeaderNotAvailable) {
		topic := ""
		if len(topics) == 1 {
			topic = topics[0]
		}
		c.note(topic, -1, err)
	}
	return nil
}

func (c *client) Partitions(topic string) ([]int32, error) {
	return c.partitions(topic, sarama.Client.Partitions), nil
}

func (c *client) WritablePartitions(topic string) ([]int32, error) {
	return c.partitions(topic, sarama.Client.WritablePartitions), nil
}

// partitions is empty after an abort, which fails the record and spares the breaker.
func (c *client) partitions(topic string, list func(sarama.Client, string) ([]int32, error)) (ids []int32) {
	c.persist(topic, -1, func() (err error) {
		if ids, err = list(c.Client, topic); err == nil && len(ids) == 0 {
			return sarama.ErrLeaderNotAvailable
		}
		return err
	})
	return ids
}

// Leader returns a broker that is connected. sarama logs in on another goroutine,
// and would retry a refused login for ever without saying so.
func (c *client) Leader(topic string, partition int32) (*sarama.Broker, error) {
	c.diagnose(topic, partition)
	var leader *sarama.Broker
	found := c.persist(topic, partition, func() (err error) {
		if leader, err = c.Client.Leader(topic, partition); err != nil {
			return err
		}
		if err = connected(leader); err != nil && !c.settings.IsFatal(err) {
			_ = c.RefreshMetadata(topic) // the leader may have moved
		}
		return err
	})
	if !found {
		return c.deadEnd(), nil
	}
	return leader, nil
}

func connected(b *sarama.Broker) error {
	ok, err := b.Connected()
	if ok {
		return nil
	}
	if err == nil {
		err = sarama.ErrNotConnected
	}
	return fmt.Errorf("broker %s: %w", b.Addr(), err)
}

// persist runs lookup until it succeeds, and reports false if the engine's life ends first.
func (c *client) persist(topic string, partition int32, lookup func() error) bool {
	var missing kafkaconn.MissingTopic
	for tries := 1; c.life.Err() == nil; tries++ {
		err := lookup()
		if err == nil {
			return true
		}
		if gone := missing.Observe(err, errors.Is(err, sarama.ErrUnknownTopicOrPartition)); gone != nil {
			c.broken(topic, -1, gone)
		}
		c.note(topic, partition, err)
		c.pause(tries)
	}
	return false
}

// note latches err if no retry can help, and otherwise keeps it as the cause.
func (c *client) note(topic string, partition int32, err error) {
	if c.life.Err() != nil {
		return
	}
	if err = c.settings.AfterLogin(c.recoverCause(err)); c.settings.IsFatal(err) {
		c.broken(topic, partition, err)
	} else {
		c.retrying(err)
	}
}

func (c *client) broken(topic string, partition int32, err error) {
	if c.life.Err() == nil {
		c.sink.Broken(topic, partition, err)
	}
}

func (c *client) retrying(err error) {
	c.mu.Lock()
	c.cause, c.causeAt = err, time.Now()
	c.mu.Unlock()
	c.sink.Retrying(err)
}

func (c *client) lastCause() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.cause
}

// reach fetches the list of brokers, and no topic.
func (c *client) reach() error {
	_, err := c.RefreshController()
	if err == nil || errors.Is(err, sarama.ErrControllerNotAvailable) {
		return nil
	}
	if errors.Is(err, sarama.ErrUnsupportedVersion) && !c.Config().Version.IsAtLeast(sarama.V0_10_0_0) {
		return c.recoverCause(c.Client.RefreshMetadata())
	}
	return c.recoverCause(err)
}

// recoverCause finds the broker's answer behind a bare ErrOutOfBrokers. A refresh
// drops most Kafka error codes, such as the one for a SASL mechanism that is off.
func (c *client) recoverCause(err error) error {
	if !errors.Is(err, sarama.ErrOutOfBrokers) || err.Error() != sarama.ErrOutOfBrokers.Error() {
		return oneLine(err)
	}
	if b := c.LeastLoadedBroker(); b != nil {
		if cause := connected(b); cause != nil {
			return cause
		}
	}
	return err
}

// backoff is the producer's BackoffFunc. It does the sleeping itself, because
// sarama's sleep cannot be cancelled.
func (c *client) backoff(retries, _ int) time.Duration {
	if retries >= 3 {
		c.mu.Lock()
		c.resending = time.Now()
		c.mu.Unlock()
	}
	c.pause(retries)
	return 0
}

// pause sleeps before another try, and reports false if life has ended.
func (c *client) pause(tries int) bool {
	return c.life.Err() == nil && wait.Sleep(c.life, kafkaconn.Backoff(tries))
}

// diagnose looks for the reason when a leader that can be reached keeps asking for
// a batch again. sarama tells the broker's code only to its global logger; the
// usual reason, too few replicas in sync, shows in the metadata.
func (c *client) diagnose(topic string, partition int32) {
	const recent = 500 * time.Millisecond
	c.mu.Lock()
	unexplained := time.Since(c.resending) < recent && time.Since(c.causeAt) > recent
	if unexplained {
		c.causeAt = time.Now()
	}
	c.mu.Unlock()
	if !unexplained || c.life.Err() != nil || c.Client.RefreshMetadata(topic) != nil {
		return
	}
	replicas, _ := c.Replicas(topic, partition)
	inSync, _ := c.InSyncReplicas(topic, partition)
	c.retrying(engine.Resending(topic, partition, len(inSync), len(replicas)))
}

// shutDown closes the brokers itself, because Close does not wait for them.
func (c *client) shutDown() {
	c.settings.Destination.Topics.Wait()
	c.describer.close()
	brokers := c.Brokers()
	_ = c.Close()
	for _, b := range brokers {
		_ = b.Close()
	}
}
