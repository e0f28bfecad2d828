// Package franz runs pawl's sender over the franz-go client instead of sarama.
//
// [Dial] returns the same sender as [producer.Dial], with the same invariants,
// error codes, verdicts and placement of keys. The causes inside its errors are
// franz-go's own, such as kerr.TopicAuthorizationFailed. A program that does not
// import this package does not link franz-go.
package franz

import (
	"context"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/pawl/pawl/internal/delivery/transport"
	"github.com/pawl/pawl/producer"
)

// Dial connects to a cluster of Kafka 0.11 or later, and returns a sender that
// owns its client. The sender rides out any outage shorter than the delivery
// timeout, and cuts its connections when it latches. ctx bounds this call only.
// Dial itself fails at once if no broker can be reached.
//
// clientOpts may be nil. The sender builds the batches and does the retrying, so it sets the seed
// brokers, acknowledgements, idempotence, retries and buffer limits itself. It keeps the rest: TLS,
// SASL, dialer, hooks, logger, compression, linger, partitioner and topic auto-creation. The default
// is no compression, and a linger of 1 ms. What it cannot honour, it refuses by name. To turn
// idempotence off, pass [producer.WithoutIdempotence].
//
// The sender reuses the *kgo.Record that a partitioner sees, so a partitioner must not keep it.
func Dial(ctx context.Context, brokers []string, clientOpts []kgo.Opt, opts ...producer.Option) (*producer.NonTransactionalSender, error) {
	return producer.DialTransport(ctx, brokers, func(env transport.Env) (*transport.Transport[producer.Record], error) {
		return open(brokers, clientOpts, env)
	}, opts...)
}
