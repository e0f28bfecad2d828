package franz

import (
	"context"
	"fmt"
	"iter"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"

	"github.com/pawl/pawl/internal/connections/dialer"
	"github.com/pawl/pawl/internal/connections/kafkaconn"
	"github.com/pawl/pawl/internal/delivery/core"
	"github.com/pawl/pawl/internal/delivery/transport"
	"github.com/pawl/pawl/internal/fault"
	"github.com/pawl/pawl/producer"
)

const (
	// defaultBatchBytes is the default max.message.bytes of Kafka.
	defaultBatchBytes = 1048588

	// batchOverhead is the most by which a batch of one record exceeds that record as the sender measures it.
	batchOverhead = 53
	// requestOverhead is the most that a request adds to its one batch, with the
	// longest client ID and topic name.
	requestOverhead = 550

	// The first versions of Produce that take the batches of Kafka 0.11, and zstd.
	firstWithBatches, firstWithZstd = 3, 7
)

// defaultPartitioner is franz-go's own default, which prefers partitions with little backlog. The sender
// asks it once for a run of records, so it chooses anew each time. It has no state but that of each topic.
var defaultPartitioner = kgo.UniformBytesPartitioner(1, true, true, nil)

func refusal(format string, args ...any) error {
	return fault.Fatal("kafka_configuration", fmt.Errorf("invalid franz-go options: "+format, args...))
}

// onNewClient sees a client before it connects, and before the caller's hooks do.
type onNewClient func(*kgo.Client)

func (f onNewClient) OnNewClient(c *kgo.Client) { f(c) }

func open(brokers []string, theirs []kgo.Opt, env transport.Env) (*transport.Transport[producer.Record], error) {
	if slices.Contains(theirs, nil) {
		return nil, refusal("one of them is nil")
	}
	life, giveUp := context.WithCancel(env.Life)
	d := &dialer.Dialer{Life: life, Gate: env.Gate}
	refused := adoptNetwork(d, theirs)
	first := onNewClient(func(c *kgo.Client) {
		if adoptLogin(d, c); refused == nil {
			refused = check(c, env)
		}
		if refused != nil {
			giveUp() // or it might join a group
		}
	})
	tethered := []kgo.Opt{kgo.WithContext(life), kgo.DialTLSConfig(nil), kgo.Dialer(d.DialContext)}
	k, err := kgo.NewClient(slices.Concat([]kgo.Opt{kgo.WithHooks(first)}, strengthen(brokers, theirs, env), tethered)...)
	if err != nil {
		giveUp()
		return nil, refusal("%w", err)
	}
	if refused != nil {
		k.Close()
		return nil, refused
	}
	c, partitioner := newClient(life, k), setting[kgo.Partitioner](k, kgo.RecordPartitioner)
	return &transport.Transport[producer.Record]{
		Client: c, Limits: limits(k), Dialer: d, Intercept: recordHooks(k), LikeJava: partitioner == defaultPartitioner,
		Partitioner: func(topic string) transport.Partitioner[producer.Record] {
			return newPartitioner(partitioner.ForTopic(topic))
		},
	}, nil
}

// strengthen puts the caller's options between our defaults and what the promise needs.
func strengthen(brokers []string, theirs []kgo.Opt, env transport.Env) []kgo.Opt {
	oldest := new(kversion.Versions)
	oldest.SetMaxKeyVersion(kmsg.Produce.Int16(), firstWithBatches)
	defaults := []kgo.Opt{
		kgo.ProducerBatchCompression(kgo.NoCompression()),
		kgo.RecordPartitioner(defaultPartitioner),
		kgo.ProducerLinger(env.DefaultLinger()),
		kgo.ProducerBatchMaxBytes(defaultBatchBytes),
		kgo.MinVersions(oldest),
		// franz-go waits for a write's answer as long as the first two together.
		kgo.ProduceRequestTimeout(env.RequestTimeout() / 2),
		kgo.RequestTimeoutOverhead(env.RequestTimeout() * 2 / 3),
		kgo.DialTimeout(env.RequestTimeout()),
	}
	forced := []kgo.Opt{
		kgo.SeedBrokers(brokers...),
		kgo.RequiredAcks(kgo.AllISRAcks()), // it writes this into every Produce request
		kgo.MaxProduceRequestsInflightPerBroker(1),
		kgo.RequestRetries(2), // for questions, which then go to other brokers
		kgo.RetryBackoffFn(kafkaconn.Backoff),
		kgo.AlwaysRetryEOF(),       // a broker that is starting up hangs up too
		kgo.DisableClientMetrics(), // their last push would hold up an abort
	}
	return slices.Concat(defaults, theirs, forced)
}

// setting returns the value that an option, such as kgo.ProducerLinger, has in c.
func setting[T any](c *kgo.Client, option any) T {
	value, _ := c.OptValue(option).(T)
	return value
}

// hooks returns those of c's hooks that are a T.
func hooks[T any](c *kgo.Client) (found []T) {
	for _, h := range setting[[]kgo.Hook](c, kgo.WithHooks) {
		if h, ok := h.(T); ok {
			found = append(found, h)
		}
	}
	return found
}

// check refuses what would break the promise, and what the sender cannot honour.
func check(c *kgo.Client, env transport.Env) error {
	switch {
	case setting[string](c, kgo.TransactionalID) != "":
		return refusal("TransactionalID must not be set: the sender does not use transactions")
	case setting[bool](c, kgo.ManualFlushing):
		return refusal("ManualFlushing must not be set: the sender decides when a batch leaves")
	case setting[bool](c, kgo.DefaultProduceTopicAlways):
		return refusal("DefaultProduceTopicAlways must not be set: each record goes to its own topic")
	case setting[bool](c, kgo.DisableIdempotentWrite) && env.Idempotent:
		return refusal("DisableIdempotentWrite must not be set: pass producer.WithoutIdempotence instead")
	case setting[time.Duration](c, kgo.ProducerLinger) >= env.DeliveryTimeout:
		return refusal("ProducerLinger must be below the delivery timeout of %v", env.DeliveryTimeout)
	case setting[kgo.Partitioner](c, kgo.RecordPartitioner) == nil:
		return refusal("RecordPartitioner must not be nil")
	case setting[bool](c, kgo.RackAwarePartitioning):
		return refusal("RackAwarePartitioning must not be set: the sender does not know the brokers' racks")
	case setting[bool](c, kgo.StreamingCompression):
		return refusal("StreamingCompression must not be set: the sender compresses each batch when it is complete")
	case len(hooks[kgo.HookProduceRecordPartitioned](c)) > 0:
		return refusal("a HookProduceRecordPartitioned would never be called: read the partition in a HookProduceRecordUnbuffered")
	case setting[func(string, int32)](c, kgo.ProducerOnDataLossDetected) != nil:
		return refusal("ProducerOnDataLossDetected would never be called: the sender does not go on after a gap in the sequence numbers, but latches")
	case setting[string](c, kgo.DefaultProduceTopic) != "":
		return refusal("DefaultProduceTopic must not be set: each record names its own topic")
	case setting[func() iter.Seq[kgo.Metric]](c, kgo.UserMetricsFn) != nil:
		return refusal("UserMetricsFn would never be called: the sender pushes no client metrics")
	case consumes(c):
		return refusal("ConsumeTopics, ConsumePartitions, ConsumerGroup and ShareGroup must not be set: the sender only produces")
	case !allows(c, kmsg.Produce, firstWithBatches):
		return refusal("MaxVersions must allow Kafka 0.11 or later")
	case !allows(c, kmsg.InitProducerID, 0) && env.Idempotent:
		return refusal("MaxVersions must allow InitProducerID; or pass producer.WithoutIdempotence")
	}
	return nil
}

func consumes(c *kgo.Client) bool {
	return setting[string](c, kgo.ConsumerGroup) != "" || setting[string](c, kgo.ShareGroup) != "" ||
		len(setting[[]string](c, kgo.ConsumeTopics)) > 0 ||
		len(setting[map[string]map[int32]kgo.Offset](c, kgo.ConsumePartitions)) > 0
}

func allows(c *kgo.Client, key kmsg.Key, version int16) bool {
	versions := setting[*kversion.Versions](c, kgo.MaxVersions)
	if versions == nil {
		return true
	}
	newest, ok := versions.LookupMaxKeyVersion(key.Int16())
	return ok && newest >= version
}

func limits(c *kgo.Client) transport.Limits {
	batchBytes := setting[func(string) int32](c, kgo.ProducerBatchMaxBytesFn)
	request := int(setting[int32](c, kgo.BrokerMaxWriteBytes)) - requestOverhead
	l := transport.Limits{
		RecordBytes: int(batchBytes("")) - batchOverhead, LimitName: "kgo.ProducerBatchMaxBytes",
		BatchBytes:   func(topic string) int { return int(batchBytes(topic)) },
		Batching:     core.Config{RequestBytes: min(request, transport.SafeRequestBytes), Linger: setting[time.Duration](c, kgo.ProducerLinger)},
		Compresses:   setting[kgo.Compressor](c, kgo.WithCompressor) != nil,
		CreateTopics: setting[bool](c, kgo.AllowAutoTopicCreation), MetadataAge: setting[time.Duration](c, kgo.MetadataMaxAge),
	}
	if request-batchOverhead < l.RecordBytes {
		l.RecordBytes, l.LimitName = request-batchOverhead, "kgo.BrokerMaxWriteBytes"
	}
	return l
}
