package franz

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"

	"github.com/pawl/pawl/internal/connections/kafkaconn"
	"github.com/pawl/pawl/internal/delivery/engine"
	"github.com/pawl/pawl/internal/fault"
)

const (
	// defaultBatchBytes is the default max.message.bytes of Kafka.
	defaultBatchBytes = 1048588

	// batchOverhead is the most by which a batch of one record, as franz-go
	// measures it, exceeds that record as the sender measures it: 66 bytes for the
	// batch and 23 for the record, less the 36 that the sender counts already.
	batchOverhead = 53
	// requestOverhead is the most that a request adds to its one batch, with the
	// longest client ID and topic name.
	requestOverhead = 550

	// probeRequestBytes has room for the lengths of the probe's names too.
	probeRequestBytes = engine.ProbeBytes + 2*requestOverhead

	// firstWithHeaders is the first version of Produce that carries headers.
	// franz-go would drop them silently for an older broker.
	firstWithHeaders = 3
)

func refusal(format string, args ...any) error {
	return fault.Fatal("kafka_configuration", fmt.Errorf("invalid franz-go options: "+format, args...))
}

// strengthen puts the caller's options between our defaults and what the promise needs.
func strengthen(brokers []string, theirs []kgo.Opt, s *engine.Settings) []kgo.Opt {
	oldest := new(kversion.Versions)
	oldest.SetMaxKeyVersion(kmsg.Produce.Int16(), firstWithHeaders)
	defaults := []kgo.Opt{
		kgo.ProducerBatchCompression(kgo.NoCompression()),
		kgo.ProducerLinger(min(time.Millisecond, s.DeliveryTimeout/2)),
		kgo.ProducerBatchMaxBytes(defaultBatchBytes),
		kgo.MinVersions(oldest),
		// franz-go waits for a write's answer as long as the first two together.
		kgo.ProduceRequestTimeout(s.RequestTimeout() / 2),
		kgo.RequestTimeoutOverhead(s.RequestTimeout() * 2 / 3),
		kgo.DialTimeout(s.RequestTimeout()),
	}
	forced := []kgo.Opt{
		kgo.SeedBrokers(brokers...),
		kgo.RequiredAcks(kgo.AllISRAcks()),
		// A gap in the sequence numbers may mean that the broker has lost records.
		// franz-go would carry on; a latch has them sent again from the checkpoint.
		kgo.StopProducerOnDataLossDetected(),

		// The delivery timeout ends retrying, and the sender's buffer bounds memory.
		// franz-go's own limits work by failing records or by blocking Produce, and
		// its timeout counts from a record's timestamp.
		kgo.RecordRetries(math.MaxInt),
		kgo.RecordDeliveryTimeout(0),
		kgo.UnknownTopicRetries(-1),
		kgo.MaxBufferedRecords(math.MaxInt),
		kgo.MaxBufferedBytes(0),
		kgo.AlwaysRetryEOF(), // or a broker that is starting up fails records
		kgo.RetryBackoffFn(kafkaconn.Backoff),
		kgo.MetadataMinAge(kafkaconn.MaxBackoff), // a refused batch waits this long for fresh metadata
		kgo.DisableClientMetrics(),               // their last push would hold up an abort
	}
	if s.NoIdempotence {
		forced = append(forced, kgo.DisableIdempotentWrite())
	} else {
		forced = append(forced, kgo.MaxProduceRequestsInflightPerBroker(1)) // the only value that idempotence allows
	}
	return slices.Concat(defaults, theirs, forced)
}

// config is what a list of options comes to. Its client never ran.
type config struct{ client *kgo.Client }

// OnNewClient stops the construction of a client, before the caller's hooks see it.
func (c *config) OnNewClient(client *kgo.Client) {
	c.client = client
	panic(c)
}

// resolve reads opts. Options are opaque, and only a client can say what they set.
// But a whole client would register the caller's metrics, join their group and,
// on closing, close their SASL mechanism. So this one is abandoned in its first hook.
func resolve(opts []kgo.Opt) (c *config, err error) {
	if slices.Contains(opts, nil) {
		return nil, refusal("one of them is nil")
	}
	ended, end := context.WithCancel(context.Background())
	end()
	reader := new(config)
	defer func() {
		switch p := recover(); p {
		case nil:
		case reader:
			c, err = reader, nil
		default:
			panic(p)
		}
	}()
	_, err = kgo.NewClient(slices.Concat([]kgo.Opt{kgo.WithHooks(reader)}, opts, []kgo.Opt{kgo.WithContext(ended)})...)
	if err == nil {
		err = errors.New("this version of franz-go does not show them")
	}
	return nil, refusal("%w", err)
}

// setting returns the value that an option, such as kgo.ProducerLinger, has in c.
func setting[T any](c *config, option any) T {
	value, _ := c.client.OptValue(option).(T)
	return value
}

// check refuses what would break the promise or hang a barrier, and no later option can undo.
func (c *config) check(s *engine.Settings) error {
	switch {
	case setting[string](c, kgo.TransactionalID) != "":
		return refusal("TransactionalID must not be set: the sender does not use transactions")
	case setting[bool](c, kgo.ManualFlushing):
		return refusal("ManualFlushing must not be set, or no record is ever sent")
	case setting[bool](c, kgo.DefaultProduceTopicAlways):
		return refusal("DefaultProduceTopicAlways must not be set: a record would be acknowledged for a topic that does not have it")
	case setting[bool](c, kgo.DisableIdempotentWrite) && !s.NoIdempotence:
		return refusal("DisableIdempotentWrite must not be set: pass producer.WithoutIdempotence instead")
	case setting[time.Duration](c, kgo.ProducerLinger) >= s.DeliveryTimeout:
		return refusal("ProducerLinger must be below the delivery timeout of %v", s.DeliveryTimeout)
	case setting[kgo.Partitioner](c, kgo.RecordPartitioner) == nil:
		return refusal("RecordPartitioner must not be nil")
	case c.consumes():
		return refusal("ConsumeTopics, ConsumePartitions, ConsumerGroup and ShareGroup must not be set: the sender only produces")
	case c.predatesHeaders():
		return refusal("MaxVersions must allow Kafka 0.11 or later")
	}
	return nil
}

func (c *config) consumes() bool {
	return setting[string](c, kgo.ConsumerGroup) != "" || setting[string](c, kgo.ShareGroup) != "" ||
		len(setting[[]string](c, kgo.ConsumeTopics)) > 0 ||
		len(setting[map[string]map[int32]kgo.Offset](c, kgo.ConsumePartitions)) > 0
}

func (c *config) predatesHeaders() bool {
	versions := setting[*kversion.Versions](c, kgo.MaxVersions)
	if versions == nil {
		return false
	}
	newest, _ := versions.LookupMaxKeyVersion(kmsg.Produce.Int16())
	return newest < firstWithHeaders
}

func (c *config) batchBytes() int { return int(setting[int32](c, kgo.ProducerBatchMaxBytes)) }

// smallRequests returns a default that keeps a request within what any broker takes
// that has answered the engine's probe.
func (c *config) smallRequests() []kgo.Opt {
	limit := max(probeRequestBytes, c.batchBytes()+requestOverhead)
	return []kgo.Opt{kgo.BrokerMaxWriteBytes(int32(min(limit, 1<<30)))}
}

// traits has the sender refuse every record that franz-go would find too large.
func (c *config) traits() engine.Traits {
	t := engine.Traits{MaxRecordBytes: c.batchBytes(), LimitName: "kgo.ProducerBatchMaxBytes", Owned: true, Paced: true}
	if request := int(setting[int32](c, kgo.BrokerMaxWriteBytes)) - requestOverhead; request < t.MaxRecordBytes {
		t.MaxRecordBytes, t.LimitName = request, "kgo.BrokerMaxWriteBytes"
	}
	t.MaxRecordBytes -= batchOverhead
	t.Linger = setting[time.Duration](c, kgo.ProducerLinger)
	return t
}
