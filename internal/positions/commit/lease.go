package commit

import (
	"context"

	"github.com/pawl/pawl/classify"
	"github.com/pawl/pawl/internal/positions/registry"
)

// Fence returns a Config.Check that fails once l can never commit again. A store
// that is merely down does not disturb a stream with nothing to store.
func Fence(l *registry.Lease) func(context.Context) error {
	return func(ctx context.Context) error {
		if err := l.Refresh(ctx); classify.Classify(err).Disposition == classify.Fatal {
			return err
		}
		return nil
	}
}
