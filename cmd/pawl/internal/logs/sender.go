package logs

import (
	"context"
	"log/slog"
)

// QuietSenders returns l with the senders' failures at debug level, since their streams report the
// restart or the end that follows.
func QuietSenders(l *slog.Logger) *slog.Logger {
	return slog.New(quiet{l.Handler(), slog.LevelError + 1})
}

// QuietFailures is QuietSenders for a pipeline whose failure ends the command, which then prints it.
func QuietFailures(l *slog.Logger) *slog.Logger { return slog.New(quiet{l.Handler(), slog.LevelError}) }

type quiet struct {
	slog.Handler
	from slog.Level // lines at this level or above are lowered too
}

func (q quiet) WithAttrs(attrs []slog.Attr) slog.Handler {
	return quiet{q.Handler.WithAttrs(attrs), q.from}
}

func (q quiet) Handle(ctx context.Context, r slog.Record) error {
	for attr := range r.Attrs {
		if attr.Key == "latched" || r.Level >= q.from {
			r.Level = slog.LevelDebug
		}
	}
	if !q.Enabled(ctx, r.Level) {
		return nil
	}
	return q.Handler.Handle(ctx, r)
}
