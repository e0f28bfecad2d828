package otelpawl_test

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/IBM/sarama"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/plugin/kotel"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/trace"

	"github.com/pawl/pawl/group"
	"github.com/pawl/pawl/otelpawl"
	"github.com/pawl/pawl/pipeline"
	"github.com/pawl/pawl/producer"
	"github.com/pawl/pawl/producer/franz"
)

func startKafka(t *testing.T) []string {
	cluster, err := kfake.NewCluster(kfake.NumBrokers(1), kfake.SeedTopics(1, "in", "out"))
	require.NoError(t, err)
	t.Cleanup(cluster.Close)
	return cluster.ListenAddrs()
}

// headersOf returns the headers of each of a topic's first n records.
func headersOf(t *testing.T, brokers []string, topic string, n int) (all [][]producer.Header) {
	client, err := kgo.NewClient(kgo.SeedBrokers(brokers...), kgo.ConsumeTopics(topic))
	require.NoError(t, err)
	defer client.Close()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	for len(all) < n {
		fetches := client.PollFetches(ctx)
		require.NoError(t, fetches.Err())
		for r := range fetches.RecordsAll() {
			var headers []producer.Header
			for _, h := range r.Headers {
				headers = append(headers, producer.Header(h))
			}
			all = append(all, headers)
		}
	}
	return all
}

func headerOf(span trace.SpanContext) []producer.Header {
	return []producer.Header{{Key: "traceparent", Value: fmt.Appendf(nil, "00-%s-%s-01", span.TraceID(), span.SpanID())}}
}

func TestATraceGoesThroughKafkaAndAGroup(t *testing.T) {
	for _, engine := range []string{"sarama", "franz-go"} {
		t.Run(engine, func(t *testing.T) {
			brokers := startKafka(t)
			dial := pipeline.Brokers(brokers, nil, otelpawl.WithTracing())
			if engine == "franz-go" {
				dial = func(ctx context.Context, opts ...producer.Option) (*producer.Sender, error) {
					return franz.Dial(ctx, brokers, nil, append(opts, otelpawl.WithTracing())...)
				}
			}
			sender, err := dial(t.Context(), producer.WithLogger(discard))
			require.NoError(t, err)
			require.NoError(t, sender.Send(inSpan(t.Context(), 1), producer.Record{Topic: "in"}))
			require.NoError(t, sender.Close(t.Context()))
			assert.Equal(t, [][]producer.Header{{parent(1)}}, headersOf(t, brokers, "in", 1))

			provider, spans := recording()
			source, err := group.NewSource(brokers, "g", []string{"in"}, otelpawl.Transform(
				func(_ context.Context, m *sarama.ConsumerMessage) ([]producer.Record, error) {
					return []producer.Record{group.Copy(m, "out")}, nil
				}, otelpawl.WithTracerProvider(provider)), group.WithLogger(discard))
			require.NoError(t, err)
			ctx, stop := context.WithCancel(t.Context())
			done := make(chan error, 1)
			go func() {
				done <- pipeline.Run(ctx, pipeline.Stream{ID: "a", Source: source, Dial: dial}, pipeline.WithLogger(discard))
			}()
			copied := headersOf(t, brokers, "out", 1)
			stop()
			require.ErrorIs(t, <-done, context.Canceled)

			span := spans.Ended()[0]
			assert.Equal(t, []producer.Header{parent(1)}, headerOf(span.Parent()))
			assert.Equal(t, span.Parent().TraceID(), span.SpanContext().TraceID())
			assert.Equal(t, headerOf(span.SpanContext()), copied[0])
		})
	}
}

func TestFranzGosOwnHookContinuesTheTrace(t *testing.T) {
	const records = 200 // enough for envelopes to be reused
	brokers := startKafka(t)
	provider, spans := recording()
	hook := kotel.NewTracer(kotel.TracerProvider(provider), kotel.TracerPropagator(propagation.TraceContext{}))
	sender, err := franz.Dial(t.Context(), brokers, []kgo.Opt{kgo.WithHooks(hook)}, producer.WithLogger(discard))
	require.NoError(t, err)
	for n := range byte(records) {
		ctx, cancel := context.WithCancel(inSpan(t.Context(), n+1))
		require.NoError(t, sender.Send(ctx, producer.Record{Topic: "in"}))
		if cancel(); n%50 == 0 { // which must not recall the record
			require.NoError(t, sender.Barrier().Wait(t.Context()))
		}
	}
	require.NoError(t, sender.Close(t.Context()))

	require.Len(t, spans.Ended(), records)
	for i, headers := range headersOf(t, brokers, "in", records) {
		span := spans.Ended()[i]
		assert.Equal(t, []producer.Header{parent(byte(i + 1))}, headerOf(span.Parent()))
		assert.Equal(t, headerOf(span.SpanContext()), headers)
	}
}
