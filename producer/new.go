package producer

import (
	"context"
	"errors"
	"reflect"
	"slices"

	"github.com/IBM/sarama"

	"github.com/pawl/pawl/internal/connections/kafkaconn"
	"github.com/pawl/pawl/internal/delivery/saramaclient"
	"github.com/pawl/pawl/internal/delivery/transport"
	"github.com/pawl/pawl/internal/fault"
)

// NewConfig returns sarama's defaults with the safe settings: acknowledgement by
// all in-sync replicas, both result channels, idempotence, no topic
// auto-creation, and the Java client's partitioner. That partitioner puts keys
// on other partitions than sarama's default does.
func NewConfig() *sarama.Config {
	cfg := sarama.NewConfig()
	cfg.Producer.RequiredAcks = sarama.WaitForAll
	cfg.Producer.Return.Successes = true
	cfg.Producer.Return.Errors = true
	cfg.Producer.Idempotent = true
	cfg.Net.MaxOpenRequests = 1
	cfg.Producer.Partitioner = sarama.NewMurmur2Partitioner
	cfg.Metadata.AllowAutoTopicCreation = false
	return cfg
}

// sarama allocates 32 bytes per retry for each partition, so a Retry.Max
// near the largest int passes Validate and then takes the process down.
const maxRetries = 100_000

// checkWrapped refuses a producer that would break the promise, hang a barrier or crash.
func checkWrapped(p sarama.AsyncProducer, cfg *sarama.Config, s *settings) error {
	refusal := saramaclient.Refusal
	switch {
	case s.durableOnly:
		return fault.Fatal("invalid_option", errors.New("WithDurableTopicsOnly needs a sender from Dial, which can read topics' settings"))
	case p == nil:
		return refusal("the producer is nil")
	case cfg == nil:
		return refusal("the config is nil: pass the one that the producer was built from")
	case p.IsTransactional():
		return refusal("the producer has a Producer.Transaction.ID: the sender does not use transactions")
	case cfg.Producer.RequiredAcks != sarama.WaitForAll:
		return refusal("Producer.RequiredAcks must be WaitForAll, or an acknowledged record can be lost; start from producer.NewConfig")
	case !cfg.Producer.Return.Successes:
		return refusal("Producer.Return.Successes must be true, or no barrier passes; start from producer.NewConfig")
	case !cfg.Producer.Return.Errors:
		return refusal("Producer.Return.Errors must be true, or failures go unheard; start from producer.NewConfig")
	case cfg.Producer.Flush.Frequency == 0 && (cfg.Producer.Flush.Messages > 0 || cfg.Producer.Flush.Bytes > 0):
		return refusal("Producer.Flush.Frequency must be set along with Flush.Messages or Flush.Bytes, or a partial batch is never sent")
	case cfg.Producer.Retry.Max > maxRetries:
		return refusal("Producer.Retry.Max must be at most %d: sarama allocates memory for every retry of every partition", maxRetries)
	}
	return saramaclient.Check(cfg, s.deliveryTimeout)
}

// Dial connects to a cluster and returns a sender that owns its client. Such a
// sender rides out any outage shorter than the delivery timeout, and cuts its
// connections when it latches. ctx bounds this call only. Dial itself fails at
// once if no broker can be reached. If the addresses can never work with cfg's TLS and
// SASL settings, or are not a broker's, the error says so and is FATAL.
//
// It works on a copy of cfg; nil means [NewConfig]. The sender builds the batches and does the
// retrying, so it sets the acknowledgements, idempotence and retries itself. It keeps the rest: TLS,
// SASL, dialer, compression, linger, partitioner and topic auto-creation. Interceptors run once
// for each record, in Send, before the size check. A transactional ID is refused.
func Dial(ctx context.Context, brokers []string, cfg *sarama.Config, opts ...Option) (*NonTransactionalSender, error) {
	if cfg == nil {
		cfg = NewConfig()
	}
	return DialTransport(ctx, brokers, func(env transport.Env) (*transport.Transport[Record], error) {
		t, err := saramaclient.Open[Record](brokers, cfg, env)
		if err == nil {
			construct := cfg.Producer.Partitioner
			t.Partitioner = func(topic string) transport.Partitioner[Record] { return &saramaPartitioner{inner: construct(topic)} }
			t.LikeJava = reflect.ValueOf(construct).Pointer() == reflect.ValueOf(sarama.NewMurmur2Partitioner).Pointer()
			t.Intercept = interceptWith(slices.Clone(cfg.Producer.Interceptors))
		}
		return t, err
	}, opts...)
}

// DialTransport is [Dial] on another Kafka client. It is for pawl's own packages, such as franz.
func DialTransport(ctx context.Context, brokers []string, open transport.Opener[Record], opts ...Option) (*NonTransactionalSender, error) {
	settings, err := newSettings(opts)
	if err != nil {
		return nil, err
	}
	if err := kafkaconn.CheckBrokers(brokers); err != nil {
		return nil, settings.judge("", -1, err)
	}
	c, err := dial(ctx, brokers, open, settings)
	if err != nil {
		return nil, settings.judge("", -1, err)
	}
	return c.newSender(settings)
}

// ErrNotShareable is the cause when [NonTransactionalSender.Share] is called on a sender that is not from Dial.
var ErrNotShareable = errors.New("only a sender from Dial can share its connections")

// Share returns a new sender on the connections and the buffer of s. It has barriers and a latch of its
// own, so a refused record or a stalled topic fails only the sender that it belongs to. The connections
// stay open until each of their senders has been closed or has latched.
//
// The new sender has the options of s, and then opts. It refuses [WithoutIdempotence] and
// [WithWeakTopicHandler], which belong to the connections. From now on, a record on these connections
// waits up to 20 ms for those of other senders, unless the load is heavy or somebody waits for a barrier.
func (s *NonTransactionalSender) Share(opts ...Option) (*NonTransactionalSender, error) {
	if s.client == nil {
		return nil, failure("", -1, fault.Fatal("invalid_option", ErrNotShareable))
	}
	inherited := *s.settings
	if s.settings == s.client.settings {
		inherited.guard = nil // the connections ask it
	}
	inherited.noIdempotence, inherited.onWeakTopic = false, nil
	settings, err := inherited.with(opts)
	if err != nil {
		return nil, err
	}
	if settings.noIdempotence || settings.onWeakTopic != nil {
		return nil, failure("", -1, fault.Fatal("invalid_option", errors.New(
			"WithoutIdempotence and WithWeakTopicHandler belong to the connections: pass them to Dial, and not to Share")))
	}
	return s.client.newSender(settings)
}
