package run

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/signal"
	"sync"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/pawl/pawl/cmd/pawl/internal/connect"
	"github.com/pawl/pawl/internal/wait"
)

// signalEcho is how long a repeated signal counts as the first one. Programs such
// as timeout signal both their child and its process group.
const signalEcho = 500 * time.Millisecond

// Run is one supervised run: signals, logs, the monitor, the summary and the exit status.
type Run struct {
	flags   *Flags
	console *console
	Logger  *slog.Logger
	Out     io.Writer // standard output, for results
	// Context ends with the first SIGINT or SIGTERM. A second one ends the process.
	Context context.Context
	// Stop gives the signals back. Call it once.
	Stop func()

	// RestartAfter, if set, is an error that restarts a stream although it is FATAL.
	RestartAfter error

	waitsForTopics bool

	mu       sync.Mutex // guards clusters
	clusters []*connect.Cluster
}

// signalError is the cause of a context that a signal has ended.
type signalError struct {
	signal syscall.Signal
	at     time.Time
}

func (e signalError) Error() string {
	return fmt.Sprintf("stopped by signal %d (%v)", e.signal, e.signal)
}

// Start takes over the signals until the run's Stop is called, once.
func (f *Flags) Start(cmd *cobra.Command) *Run {
	if f.RestartForever && !cmd.Flags().Changed("max-restarts") {
		f.maxRestarts = unlimitedRestarts
	}
	return f.startIgnoringSignals(cmd, time.Time{})
}

// Next starts a run that follows r, and that an echo of r's signal does not end.
func (r *Run) Next(cmd *cobra.Command) *Run {
	bySignal, _ := errors.AsType[signalError](context.Cause(r.Context))
	return r.flags.startIgnoringSignals(cmd, bySignal.at.Add(signalEcho))
}

// startIgnoringSignals starts a run that ignores signals for a while.
func (f *Flags) startIgnoringSignals(cmd *cobra.Command, ignoreUntil time.Time) *Run {
	ctx, cancel := context.WithCancelCause(cmd.Context())
	console := newConsole(cmd)
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, syscall.SIGINT, syscall.SIGTERM)
	stopWatching := inBackground(func(watching context.Context) {
		defer signal.Stop(signals)
		for ctx.Err() == nil {
			select {
			case received := <-signals:
				if now := time.Now(); !now.Before(ignoreUntil) {
					number, _ := received.(syscall.Signal)
					cancel(signalError{number, now})
					console.logger.Info("draining and stopping; a second signal ends the process at once", "signal", received.String())
				}
			case <-ctx.Done():
			}
		}
		wait.Sleep(watching, signalEcho)
	})
	stop := func() {
		cancel(nil)
		stopWatching()
	}
	return &Run{
		flags: f, console: console, Logger: console.logger, Out: cmd.OutOrStdout(), Context: ctx, Stop: stop,
		waitsForTopics: f.maxRestarts == unlimitedRestarts && cmd.Flags().Changed("max-restarts"),
	}
}
