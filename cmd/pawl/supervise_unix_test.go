//go:build unix

package main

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
	signalUntilEnded := func(r *run) time.Time {
		for r.ctx.Err() == nil {
			require.NoError(t, syscall.Kill(os.Getpid(), syscall.SIGTERM))
			<-guard
			time.Sleep(10 * time.Millisecond)
		}
		var cause signalError
		require.ErrorAs(t, context.Cause(r.ctx), &cause)
		return cause.at
	}

	first := new(runFlags).start(cmd)
	defer first.stop()
	began := signalUntilEnded(first)
	second := first.next(cmd)
	defer second.stop()
	assert.GreaterOrEqual(t, signalUntilEnded(second).Sub(began), signalEcho)
}
