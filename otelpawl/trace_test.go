package otelpawl_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"testing"
	"testing/synctest"
	"time"

	"github.com/IBM/sarama"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/propagation"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.opentelemetry.io/otel/trace"
	"go.uber.org/goleak"

	"github.com/pawl/pawl/group"
	"github.com/pawl/pawl/mocks"
	"github.com/pawl/pawl/otelpawl"
	"github.com/pawl/pawl/pipeline"
	"github.com/pawl/pawl/producer"
)

var discard = slog.New(slog.DiscardHandler)

func TestMain(m *testing.M) {
	goleak.VerifyTestMain(m, goleak.IgnoreTopFunction("github.com/rcrowley/go-metrics.(*meterArbiter).tick"))
}

// inSpan returns ctx with span number n, and parent(n) is that span's header.
func inSpan(ctx context.Context, n byte) context.Context {
	return trace.ContextWithSpanContext(ctx, trace.NewSpanContext(trace.SpanContextConfig{
		TraceID: trace.TraceID{15: n}, SpanID: trace.SpanID{7: n}, TraceFlags: trace.FlagsSampled,
	}))
}

func parent(n byte) producer.Header {
	return producer.Header{Key: "traceparent", Value: fmt.Appendf(nil, "00-%032x-%016x-01", n, n)}
}

func traced(cluster *mocks.Cluster) pipeline.Dialer {
	return func(ctx context.Context, opts ...producer.Option) (*producer.Sender, error) {
		return cluster.Dial(ctx, append(opts, otelpawl.WithTracing())...)
	}
}

func TestTheSpanReplacesTheRecordsOwnTraceHeaders(t *testing.T) {
	ctx, results := t.Context(), 0
	sender, held := mocks.NewProducer(t, producer.WithResultCallback(func(producer.Result) { results++ }), otelpawl.WithTracing())
	other, state := producer.Header{Key: "other", Value: []byte("x")}, producer.Header{Key: "tracestate", Value: []byte("a=b")}
	own := []producer.Header{parent(9), other, state}
	ended, cancel := context.WithCancel(inSpan(ctx, 2))
	cancel()

	require.NoError(t, sender.Send(inSpan(ctx, 1), producer.Record{Topic: "t", Headers: own}))
	require.NoError(t, sender.Send(inSpan(ctx, 1), producer.Record{Topic: "t", Context: ended}))
	require.NoError(t, sender.Send(ctx, producer.Record{Topic: "t", Headers: own}))
	require.NoError(t, sender.SendMessage(inSpan(ctx, 3), &sarama.ProducerMessage{Topic: "t"}))
	for i, want := range [][]producer.Header{{other, parent(1)}, {parent(2)}, {parent(9), other, state}, {parent(3)}} {
		assert.Equal(t, want, held.Record(i).Headers, i)
	}
	assert.Equal(t, []producer.Header{parent(9), other, state}, own, "the caller's slice")
	held.Ack(0, 1, 2, 3)
	require.NoError(t, sender.Close(ctx))
	assert.Equal(t, 4, results)
}

func TestARecordAtTheLimitGoesWithoutItsTrace(t *testing.T) {
	sender, held := mocks.NewProducer(t, otelpawl.WithTracing())
	r := producer.Record{Topic: "t", Value: make([]byte, producer.NewConfig().Producer.MaxMessageBytes)}
	for sender.Check(r) != nil {
		r.Value = r.Value[1:]
	}
	require.NoError(t, sender.Send(inSpan(t.Context(), 1), r))
	assert.Empty(t, held.Record(0).Headers)
	held.Ack(0)
}

type panicking struct{ propagation.TraceContext }

func (panicking) Inject(context.Context, propagation.TextMapCarrier) { panic("secret") }

func TestAPropagatorsPanicLatches(t *testing.T) {
	sender, _ := mocks.NewProducer(t, otelpawl.WithTracing(otelpawl.WithPropagator(panicking{})))
	assert.ErrorContains(t, sender.Send(t.Context(), producer.Record{Topic: "t"}), "the trace propagator panicked")
	assert.Error(t, sender.Barrier().Wait(t.Context()))
}

func TestEveryWayThroughAPipelineKeepsTheSpan(t *testing.T) {
	record := func(n byte) producer.Record { return producer.Record{Topic: "t", Value: []byte{n}} }
	reads := map[string]func(context.Context, string, *pipeline.Output) error{
		"Send": func(ctx context.Context, _ string, out *pipeline.Output) error {
			for n := byte(1); n <= 4; n++ {
				_ = out.Send(inSpan(ctx, n), record(n))
			}
			return out.Mark("end")
		},
		"RunWorkers": func(ctx context.Context, _ string, out *pipeline.Output) error {
			return out.RunWorkers(inSpan(ctx, 1), 2, func(_ context.Context, w *pipeline.Workers) error {
				return w.Submit(pipeline.Task{Position: "end", Run: func(ctx context.Context) ([]producer.Record, error) {
					records := []producer.Record{record(1), record(2), record(3), record(4)}
					for n := byte(2); n <= 4; n++ {
						records[n-1].Context = inSpan(ctx, n)
					}
					return records, nil
				}})
			})
		},
	}
	for name, read := range reads {
		for _, way := range []struct{ shared, search bool }{{}, {shared: true}, {search: true}, {true, true}} {
			t.Run(fmt.Sprintf("%s %+v", name, way), func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					cluster, want := mocks.NewCluster(), map[byte]bool{1: true, 2: true, 3: true, 4: true}
					s := pipeline.Stream{
						ID: "a", Source: pipeline.Source{Identity: "s", Read: read}, Dial: traced(cluster), Destination: "d", Store: mocks.NewStore(),
						DeadLetter: func(context.Context, pipeline.DeadLetter) error { return nil },
					}
					if way.shared {
						s.Dial, s.Shared = nil, pipeline.NewSharedSender(s.Dial)
					}
					if way.search {
						delete(want, 2)
						cluster.FailRecords(func(r producer.Record) error {
							if r.Value[0] == 2 {
								return sarama.ErrMessageSizeTooLarge
							}
							return nil
						})
					}
					require.NoError(t, pipeline.Run(t.Context(), s, pipeline.WithLogger(discard)))
					got := map[byte]bool{}
					for _, r := range cluster.Records() {
						got[r.Value[0]] = true
						assert.Equal(t, []producer.Header{parent(r.Value[0])}, r.Headers)
					}
					assert.Equal(t, want, got)
					time.Sleep(time.Second) // for the senders that were cut
				})
			})
		}
	}
}

func recording() (*sdktrace.TracerProvider, *tracetest.SpanRecorder) {
	spans := tracetest.NewSpanRecorder()
	return sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(spans)), spans
}

func TestAMessageWithoutATraceBeginsOneThatHoldsNoData(t *testing.T) {
	provider, spans := recording()
	transform := otelpawl.Transform(func(_ context.Context, m *sarama.ConsumerMessage) ([]producer.Record, error) {
		if m.Offset == 8 {
			panic("secret")
		}
		return nil, errors.Join(group.ErrBadMessage, errors.New("secret"))
	}, otelpawl.WithTracerProvider(provider))
	m := &sarama.ConsumerMessage{Topic: "in", Offset: 7, Key: []byte("secret"), Value: []byte("secret"),
		Headers: []*sarama.RecordHeader{{Key: []byte("traceparent"), Value: []byte("garbled")}}}

	_, err := transform(inSpan(t.Context(), 1), m)
	require.ErrorIs(t, err, group.ErrBadMessage)
	m.Offset++
	assert.Panics(t, func() { _, _ = transform(t.Context(), m) })

	require.Len(t, spans.Ended(), 2)
	failed := spans.Ended()[0]
	assert.False(t, failed.Parent().IsValid())
	assert.Equal(t, codes.Error, failed.Status().Code)
	assert.Contains(t, failed.Attributes(), attribute.Int64("messaging.kafka.offset", 7))
	for _, span := range spans.Ended() {
		assert.NotContains(t, fmt.Sprint(span.Attributes(), span.Events(), span.Status()), "secret")
	}
}

func ExampleWithTracing() {
	ctx, cluster := context.Background(), mocks.NewCluster()
	sender, err := cluster.Dial(ctx, otelpawl.WithTracing()) // in production: producer.Dial
	if err != nil {
		panic(err)
	}
	ctx = inSpan(ctx, 1) // in production: tracer.Start
	if err := errors.Join(sender.Send(ctx, producer.Record{Topic: "orders"}), sender.Close(ctx)); err != nil {
		panic(err)
	}
	fmt.Printf("%s\n", cluster.Records()[0].Headers)
	// Output: [{traceparent 00-00000000000000000000000000000001-0000000000000001-01}]
}
