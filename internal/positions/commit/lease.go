package commit

import (
	"context"
	"time"

	"github.com/pawl/pawl/classify"
	"github.com/pawl/pawl/internal/positions/registry"
	"github.com/pawl/pawl/internal/wait"
)

// A commit that fails quickly is tried again, for a dropped connection's sake.
const (
	storeTries  = 3
	storePause  = 100 * time.Millisecond
	storeWindow = time.Second
)

// Save commits position through l, unless it is stored already.
func Save(ctx context.Context, l *registry.Lease, position string) error {
	if position == l.Position() {
		return nil
	}
	start := time.Now()
	for try := 1; ; try++ {
		err := l.Commit(ctx, position)
		if err == nil || try == storeTries || isFatal(err) || time.Since(start) > storeWindow || !wait.Sleep(ctx, storePause) {
			return err
		}
	}
}

// Fence returns a Config.Check that fails once l can never commit again. A store
// that is merely down does not disturb a stream with nothing to store.
func Fence(l *registry.Lease) func(context.Context) error {
	return func(ctx context.Context) error {
		if err := l.Refresh(ctx); isFatal(err) {
			return err
		}
		return nil
	}
}

func isFatal(err error) bool { return classify.Classify(err).Disposition == classify.Fatal }
