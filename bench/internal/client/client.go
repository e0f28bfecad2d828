// Package client puts each contestant behind one interface, set up as a user who
// knows it well would. docs/performance.md explains the settings.
package client

import (
	"context"
	"fmt"
	"sync/atomic"
)

// Partitions is how many partitions every topic has.
const Partitions = 12

// Name names a contestant.
type Name string

// The contestants.
const (
	PawlSarama Name = "pawl-sarama"
	PawlFranz  Name = "pawl-franz"
	Sarama     Name = "sarama"
	Franz      Name = "franz-go"
	KafkaGo    Name = "kafka-go"

	// These two leave batching and buffering at the client's defaults.
	SaramaDefaults Name = "sarama-defaults"
	FranzDefaults  Name = "franz-defaults"
)

// IsPawl reports whether n is pawl, on either engine.
func (n Name) IsPawl() bool { return n == PawlSarama || n == PawlFranz }

// Config is the work that a client is opened for. The peers are tuned to it.
type Config struct {
	Brokers    []string
	Topic      string
	ValueBytes int
	// Immutable says that a record's bytes never change after Send, so a client
	// need not copy them.
	Immutable bool
	// BarrierRecords is the number of records between checkpoints, if it is fixed.
	BarrierRecords int
	// SlowReplies says that the broker's replies are delayed.
	SlowReplies bool
}

// Client sends records to one topic.
type Client interface {
	// Send queues a record. It is safe for concurrent use.
	Send(ctx context.Context, key, value []byte) error
	// Flush waits until everything sent is acknowledged. It must not overlap a Send.
	Flush(ctx context.Context) error
	// Acknowledged counts the successes that the client has reported.
	Acknowledged() int64
	Close(ctx context.Context) error
}

// Open connects a contestant.
func Open(ctx context.Context, name Name, cfg Config) (Client, error) {
	switch name {
	case PawlSarama, PawlFranz:
		return OpenPawl(ctx, name, cfg)
	case Sarama, SaramaDefaults:
		return openSarama(cfg, name == Sarama)
	case Franz, FranzDefaults:
		return openFranz(cfg, name == Franz)
	case KafkaGo:
		return openKafkaGo(cfg), nil
	}
	return nil, fmt.Errorf("no contestant is called %q", name)
}

// results is what a peer's user keeps to know whether a checkpoint is safe.
type results struct {
	acknowledged atomic.Int64
	failure      atomic.Pointer[error] // the first
}

func (r *results) Acknowledged() int64 { return r.acknowledged.Load() }

func (r *results) add(records int, err error) {
	if err != nil {
		failure := err // so that err stays off the heap on success
		r.failure.CompareAndSwap(nil, &failure)
		return
	}
	r.acknowledged.Add(int64(records))
}

func (r *results) err() error {
	if failure := r.failure.Load(); failure != nil {
		return *failure
	}
	return nil
}

// keep returns a key and a value that stay as they are until they are
// acknowledged. It copies them only if it must, into the arrays of oldKey and
// oldValue.
func (c *Config) keep(oldKey, oldValue, key, value []byte) (keptKey, keptValue []byte) {
	if c.Immutable {
		return key, value
	}
	return append(oldKey[:0], key...), append(oldValue[:0], value...)
}
