// Package transport is the seam between a dialled sender and a Kafka client. The client makes the
// connections, logs in and agrees on versions. It carries single requests, and decides nothing.
package transport

import (
	"context"
	"time"

	"github.com/pawl/pawl/internal/connections/dialer"
	"github.com/pawl/pawl/internal/delivery/batch"
	"github.com/pawl/pawl/internal/delivery/core"
)

// Client is a Kafka client. Its methods are safe for concurrent use. Each ends within a few request
// timeouts, and soon after the life that it was opened with.
type Client interface {
	// Reach connects to one of the seed brokers.
	Reach() error
	// ProducerID asks for a new producer id, and returns it with its epoch.
	ProducerID() (batch.Producer, error)
	// Metadata describes topics. With create, it asks for those that are missing to be created.
	Metadata(names []string, create bool) (map[string]Topic, error)
	// Configs reads some settings of each of the topics.
	Configs(topics, names []string) (map[string]Configs, error)
	// Produce sends r once, with acks=all. After an error, r may have landed or may yet.
	Produce(r *core.Request) (core.Response, error)
	// Error returns the client's own error for a Kafka code.
	Error(code int16) error
	// Close is called once its life has ended.
	Close()
}

// Topic is the brokers' description of a topic.
type Topic struct {
	Name string
	ID   [16]byte
	Code int16
	// Leaders has each partition's leader, or [core.NoLeader].
	Leaders []int32
	// Replicas is the fewest that any partition has.
	Replicas int
}

// AddPartition notes one of t's partitions, of which there are count.
func (t *Topic) AddPartition(count int, number, leader int32, code int16, replicas int) {
	for len(t.Leaders) < count {
		t.Leaders = append(t.Leaders, core.NoLeader)
	}
	if 0 <= number && int(number) < count && leader >= 0 && code != core.CodeNoLeader {
		t.Leaders[number] = leader
	}
	if replicas > 0 && (t.Replicas == 0 || replicas < t.Replicas) {
		t.Replicas = replicas
	}
}

// Configs is a topic's settings by name, or the brokers' reason for showing none.
type Configs struct {
	Values map[string]string
	Err    error
}

// Env is what a sender gives its client.
type Env struct {
	// Life ends when the sender stops. The client then cuts its connections.
	Life context.Context
	// Gate goes before each of those.
	Gate            *dialer.Gate
	DeliveryTimeout time.Duration
	Idempotent      bool
}

// RequestTimeout is how long a client waits for one broker to answer. A silent broker can be asked
// several times before its partitions have new leaders, and all of that has to fit into the delivery timeout.
func (e Env) RequestTimeout() time.Duration {
	return min(max(e.DeliveryTimeout/8, 2*time.Second), 30*time.Second)
}

// DefaultLinger is how long a record waits for others if the client's settings do not say.
func (e Env) DefaultLinger() time.Duration { return min(time.Millisecond, e.DeliveryTimeout/2) }

// Opener checks a client's settings and makes it, without connecting. R is producer.Record.
type Opener[R any] func(Env) (*Transport[R], error)

// Transport is a client, with those of its settings that the sender has to honour.
type Transport[R any] struct {
	Client
	Limits
	// Dialer is beneath the client, and explains a first connection that fails.
	Dialer *dialer.Dialer
	// Partitioner makes the partitioner of a topic.
	Partitioner func(topic string) Partitioner[R]
	// LikeJava says that it places keys as Kafka's Java client does, and the other records anywhere. So it is
	// not asked about keys, and only once for a run of the others.
	LikeJava bool
	// Intercept, if set, returns what the user's hooks make of a record. done, if set, hears its result.
	Intercept func(ctx context.Context, r R) (changed R, done Done, err error)
}

// Done hears what became of a record.
type Done = func(partition int32, offset int64, err error)

// Limits are a client's settings for batches and metadata.
type Limits struct {
	// RecordBytes bounds a record as sarama measures it. LimitName is the setting behind it.
	RecordBytes int
	LimitName   string
	BatchBytes  func(topic string) int
	// Of Batching, the client sets the linger and the bounds on a request.
	Batching     core.Config
	Compresses   bool
	CreateTopics bool
	MetadataAge  time.Duration // zero for the default
}

// SafeRequestBytes fits into the 1,046,528 bytes that Azure Event Hubs allows a request. A broker hangs up
// on a request above its limit, and few users may read that setting.
const SafeRequestBytes = 1_040_000
