// Package franz runs pawl's sender over the franz-go client instead of sarama.
//
// [Dial] returns the same sender as [producer.Dial], with the same invariants,
// error codes, verdicts and placement of keys. The causes inside its errors are
// franz-go's own, such as kerr.TopicAuthorizationFailed. A program that does not
// import this package does not link franz-go.
package franz

import (
	"context"
	"slices"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/pawl/pawl/internal/delivery/engine"
	"github.com/pawl/pawl/producer"
)

// Dial connects to a cluster of Kafka 0.11 or later, and returns a sender that
// owns its client. The sender rides out any outage shorter than the delivery
// timeout, and cuts its connections when it latches. ctx bounds this call only.
// Dial itself fails at once if no broker can be reached.
//
// clientOpts may be nil. Dial sets the seed brokers, acknowledgements,
// idempotence, retries and buffer limits itself, and keeps the rest: TLS, SASL,
// dialer, hooks, logger, compression, linger, partitioner and topic
// auto-creation. The default is no compression, and a linger of 1 ms.
// It refuses a transactional ID, manual flushing, DefaultProduceTopicAlways and
// the options that consume. To turn idempotence off, pass
// [producer.WithoutIdempotence].
//
// The sender reuses each *kgo.Record, so a hook or partitioner must not keep one.
func Dial(ctx context.Context, brokers []string, clientOpts []kgo.Opt, opts ...producer.Option) (*producer.NonTransactionalSender, error) {
	useFranz := func(s *engine.Settings) { s.Open = opener(brokers, clientOpts) }
	return producer.Dial(ctx, brokers, nil, append(slices.Clip(opts), useFranz)...)
}
