// Package client puts each contestant behind one interface, set up as a user who
// knows it well would. docs/performance.md explains the settings.
package client

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"sync/atomic"

	"github.com/twmb/franz-go/pkg/kgo"
)

// Partitions is how many partitions a topic has, unless its Config says otherwise.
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

	// Only pawl and franz-go take the rest.
	TopicPartitions int32
	Zstd, Headers   bool
	// Secure asks for TLS, with the certificates in RootPEM and LeafPEM.
	Secure           bool
	RootPEM, LeafPEM []byte
}

// headers are what each record has if Config.Headers is set.
var headers = []kgo.RecordHeader{{Key: "source", Value: []byte("orders")}, {Key: "traceparent", Value: make([]byte, 55)}}

// tls returns nil unless c is Secure.
func (c *Config) tls() *tls.Config {
	if !c.Secure {
		return nil
	}
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(c.RootPEM)
	leaf, _ := tls.X509KeyPair(c.LeafPEM, c.LeafPEM) // without it the handshake fails
	return &tls.Config{RootCAs: roots, Certificates: []tls.Certificate{leaf}, MinVersion: tls.VersionTLS12}
}

// franzOptions are for franz-go, with pawl or without.
func (c *Config) franzOptions() []kgo.Opt {
	codec := kgo.NoCompression()
	if c.Zstd {
		codec = kgo.ZstdCompression()
	}
	return []kgo.Opt{kgo.ProducerBatchCompression(codec), kgo.DialTLSConfig(c.tls())}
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
