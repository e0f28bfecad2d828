// Package insider is what pawl's own sources may ask of the pipeline, beyond its
// public API.
package insider

import (
	"context"
	"errors"
)

// ErrSkipPosition is for Confirm to return in a stream without a store. It says
// that the position was not committed, and that this is no failure.
var ErrSkipPosition = errors.New("the position was not committed")

type graceKey struct{}

// WithGrace returns ctx with grace attached.
func WithGrace(ctx, grace context.Context) context.Context {
	return context.WithValue(ctx, graceKey{}, grace)
}

// Grace takes the context of Source.Read, and returns one that outlives it by the
// grace period. Outside a pipeline it returns ctx.
func Grace(ctx context.Context) context.Context {
	if grace, ok := ctx.Value(graceKey{}).(context.Context); ok {
		return grace
	}
	return ctx
}
