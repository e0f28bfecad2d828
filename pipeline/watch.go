package pipeline

import (
	"context"

	"github.com/pawl/pawl/internal/usercode"
)

// startWatch runs Source.Watch until stop is called, which waits for it for up to the grace period.
func (r *runner) startWatch(ctx context.Context) (stop func()) {
	watch := r.stream.Source.Watch
	if watch == nil {
		return func() {}
	}
	ctx, cancel := context.WithCancel(ctx)
	report := func(source SourceStatus) {
		r.status.update(func(st *Status) {
			if st.State != StateRunning && ctx.Err() == nil {
				source.OutOfSync = st.Source.OutOfSync // only Read knows, and an outage mends no table
				st.Source = source
			}
		})
	}
	done := make(chan struct{})
	go func() {
		defer close(done)
		f := usercode.Func{Name: "the source's Watch", Linger: r.settings.grace}
		if err := f.Await(ctx, func() error { watch(ctx, report); return nil }); err != nil && ctx.Err() == nil {
			r.log.Warn("the source is no longer watched", "error", err.Error())
		}
	}()
	return func() { cancel(); <-done }
}

// redact returns what the status and the log show of a position. That is nothing if Source.Redact panics.
func (s *Source) redact(position string) (shown string) {
	if s.Redact == nil || position == "" {
		return position
	}
	_ = usercode.Func{}.Call(func() error { shown = s.Redact(position); return nil })
	return shown
}
