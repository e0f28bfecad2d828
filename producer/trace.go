package producer

import (
	"cmp"
	"context"
	"slices"

	"github.com/pawl/pawl/internal/usercode"
)

// WithTraceHeaders has fn asked for the headers that carry a record's trace. It gets the record's
// Context, or else that of Send. Each header replaces the record's own of that key, and one with a
// nil value only removes them. Package otelpawl has this for OpenTelemetry.
func WithTraceHeaders(fn func(context.Context) []Header) Option {
	return func(s *settings) { s.traceHeaders = fn }
}

// traceContext returns the context that holds r's span. sent is the one that it was sent with.
func traceContext(sent context.Context, r *Record) context.Context {
	if r.Context != nil {
		return r.Context
	}
	return sent
}

// addTraceHeaders gives r, which has been admitted, a new slice of headers with its trace. If
// the sender would refuse it with them, r stays as it is: a trace is not worth a record.
func (s *NonTransactionalSender) addTraceHeaders(ctx context.Context, route *route, r *Record) error {
	var trace []Header
	if err := (usercode.Func{Name: "the trace propagator", FatalAs: "callback_panicked"}).Call(func() error {
		trace = s.settings.traceHeaders(ctx)
		return nil
	}); err != nil {
		return s.refuse(failure(r.Topic, -1, err))
	}
	if len(trace) == 0 {
		return nil
	}
	traced := *r
	traced.Headers = make([]Header, 0, len(r.Headers)+len(trace))
	for _, h := range r.Headers {
		if !slices.ContainsFunc(trace, func(t Header) bool { return t.Key == h.Key }) {
			traced.Headers = append(traced.Headers, h)
		}
	}
	for _, h := range trace {
		if h.Value != nil {
			traced.Headers = append(traced.Headers, h)
		}
	}
	size, known := roughSize(&traced), &topicSettings{}
	if route != nil {
		known = cmp.Or(route.settings.Load(), known)
	}
	if s.check(&traced, size, true) == nil && s.misfit(&traced, size, known) == nil {
		r.Headers = traced.Headers
	}
	return nil
}
