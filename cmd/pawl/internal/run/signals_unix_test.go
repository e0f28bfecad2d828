//go:build unix

package run

import (
	"context"
	"io"
	"os"
	"os/signal"
	"syscall"
	"testing"
	"time"

	"github.com/spf13/cobra"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestEchoOfASignalDoesNotEndTheNextRun(t *testing.T) {
	cmd := &cobra.Command{}
	cmd.SetContext(t.Context())
	cmd.SetErr(io.Discard)
	// The test's own channel keeps the signals from ending the process.
	guard := make(chan os.Signal, 1)
	signal.Notify(guard, syscall.SIGTERM)
	defer signal.Stop(guard)
	signalUntilEnded := func(r *Run) time.Time {
		for r.Context.Err() == nil {
			require.NoError(t, syscall.Kill(os.Getpid(), syscall.SIGTERM))
			<-guard
			time.Sleep(10 * time.Millisecond)
		}
		var cause signalError
		require.ErrorAs(t, context.Cause(r.Context), &cause)
		return cause.at
	}

	first := new(Flags).Start(cmd)
	defer first.Stop()
	began := signalUntilEnded(first)
	second := first.Next(cmd)
	defer second.Stop()
	assert.GreaterOrEqual(t, signalUntilEnded(second).Sub(began), signalEcho)
}
