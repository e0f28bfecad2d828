// Package otelpawl connects pawl to OpenTelemetry. [WithTracing] puts the span of Send's context
// into the record's headers, [Transform] continues the trace of a consumer group's input, and
// [NewPipelineProducer] and [NewSenderProducer] export the series of package metrics.
//
// A program that does not import this package does not link OpenTelemetry. docs/tracing.md is
// the manual.
package otelpawl

import (
	"context"
	"maps"
	"slices"
	"strconv"

	"github.com/IBM/sarama"
	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/trace"

	"github.com/pawl/pawl/classify"
	"github.com/pawl/pawl/group"
	"github.com/pawl/pawl/producer"
)

// scope names this package in its spans and metrics.
const scope = "github.com/pawl/pawl/otelpawl"

// The headers of W3C Trace Context.
const traceParent, traceState = "traceparent", "tracestate"

// Option adjusts tracing.
type Option func(*settings)

type settings struct {
	propagator propagation.TextMapPropagator
	provider   trace.TracerProvider
}

// WithPropagator sets the format of the headers. The default is W3C Trace Context, whatever the
// global propagator is. Add [propagation.Baggage] only if the topic's readers may see it.
func WithPropagator(p propagation.TextMapPropagator) Option {
	return func(s *settings) { s.propagator = p }
}

// WithTracerProvider sets where [Transform] starts its spans. The default is the global one.
func WithTracerProvider(p trace.TracerProvider) Option {
	return func(s *settings) { s.provider = p }
}

func newSettings(opts []Option) settings {
	var s settings
	for _, opt := range opts {
		opt(&s)
	}
	if s.propagator == nil {
		s.propagator = propagation.TraceContext{}
	}
	if s.provider == nil {
		s.provider = otel.GetTracerProvider()
	}
	return s
}

// WithTracing has a sender write the span of Send's context, or of [producer.Record.Context], into
// each record's headers, in place of any headers with the same keys. It starts no span itself.
//
// A record without a span is sent as it is. So is one that the sender would refuse with the
// headers, such as one at the size limit.
func WithTracing(opts ...Option) producer.Option {
	propagator := newSettings(opts).propagator
	return producer.WithTraceHeaders(func(ctx context.Context) []producer.Header {
		fields := propagation.MapCarrier{}
		if propagator.Inject(ctx, fields); len(fields) == 0 {
			return nil
		}
		headers := make([]producer.Header, 0, len(fields)+1)
		for _, key := range slices.Sorted(maps.Keys(fields)) {
			headers = append(headers, producer.Header{Key: key, Value: []byte(fields[key])})
		}
		if fields[traceParent] != "" && fields[traceState] == "" {
			headers = append(headers, producer.Header{Key: traceState}) // one that is there belongs to another span
		}
		return headers
	})
}

// Transform runs transform in a span for each message. The span is a child of the one in the
// message's headers, or else begins a trace. It becomes the Context of the records that have none,
// so a sender with [WithTracing] passes it on.
//
// A span has the message's topic, partition and offset, and the category of an error, but never
// a key, a value or an error's text.
func Transform(transform group.Transform, opts ...Option) group.Transform {
	if transform == nil {
		return nil // for group.NewSource to refuse
	}
	s := newSettings(opts)
	tracer := s.provider.Tracer(scope)
	return func(ctx context.Context, m *sarama.ConsumerMessage) ([]producer.Record, error) {
		// A span around the whole pipeline would make one endless trace of all messages.
		ctx = s.propagator.Extract(trace.ContextWithSpanContext(ctx, trace.SpanContext{}), fieldsOf(m))
		ctx, span := tracer.Start(ctx, "process "+m.Topic, trace.WithSpanKind(trace.SpanKindConsumer), trace.WithAttributes(
			attribute.String("messaging.system", "kafka"),
			attribute.String("messaging.operation.name", "process"),
			attribute.String("messaging.operation.type", "process"),
			attribute.String("messaging.destination.name", m.Topic),
			attribute.String("messaging.destination.partition.id", strconv.Itoa(int(m.Partition))),
			attribute.Int64("messaging.kafka.offset", m.Offset),
		))
		// Deferred directly, End would record a panic's value, which may hold a record.
		defer func() { span.End() }()
		records, err := transform(ctx, m)
		if err != nil {
			span.SetStatus(codes.Error, "")
			span.SetAttributes(attribute.String("error.type", classify.Classify(err).Category.String()))
		}
		records = slices.Clone(records) // the transform may keep its slice
		for i := range records {
			if records[i].Context == nil {
				records[i].Context = ctx
			}
		}
		return records, err
	}
}

// fieldsOf lets a propagator read m's headers. Of those with one key, the last counts.
func fieldsOf(m *sarama.ConsumerMessage) propagation.MapCarrier {
	fields := make(propagation.MapCarrier, len(m.Headers))
	for _, h := range m.Headers {
		fields[string(h.Key)] = string(h.Value)
	}
	return fields
}
