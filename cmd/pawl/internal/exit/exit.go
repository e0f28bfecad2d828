// Package exit runs a command line, prints its error and chooses the exit status.
package exit

import (
	"context"
	"errors"
	"fmt"
	"io"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/pawl/pawl/cmd/pawl/internal/logs"
)

// The exit statuses. A run stopped by a signal exits with signalBase plus its number.
const (
	OK         = 0
	Usage      = 2
	Failure    = 3
	signalBase = 128
)

// Execute runs one command line and returns its exit status.
func Execute(ctx context.Context, root *cobra.Command, args []string, stdout, stderr io.Writer) int {
	root.SilenceErrors, root.SilenceUsage = true, true
	root.SetArgs(args)
	root.SetOut(stdout)
	root.SetErr(stderr)
	root.SetFlagErrorFunc(suggestFlag)
	logs.Register(root)
	markFailures(root)

	cmd, err := root.ExecuteContextC(ctx)
	if err == nil {
		return OK
	}
	status := Usage // cobra's own errors are about flags and arguments
	if withStatus, ok := errors.AsType[*statusError](err); ok {
		status = withStatus.status
	}
	report(cmd, stderr, err, status)
	return status
}

// markFailures gives Failure to every error that a command's own code
// returns without a status, which sets them apart from cobra's usage errors.
func markFailures(cmd *cobra.Command) {
	if run := cmd.RunE; run != nil {
		cmd.RunE = func(cmd *cobra.Command, args []string) error {
			err := run(cmd, args)
			if _, ok := errors.AsType[*statusError](err); ok || err == nil {
				return err
			}
			return &statusError{status: Failure, err: err}
		}
	}
	for _, sub := range cmd.Commands() {
		markFailures(sub)
	}
}

// statusError is an error that decides the exit status.
type statusError struct {
	status int
	err    error
}

func (e *statusError) Error() string { return e.err.Error() }
func (e *statusError) Unwrap() error { return e.err }

// Usagef reports a mistake on the command line.
func Usagef(format string, args ...any) error {
	return &statusError{status: Usage, err: fmt.Errorf(format, args...)}
}

// BySignal gives err the status of a process that the signal has ended.
func BySignal(signal syscall.Signal, err error) error {
	return &statusError{status: signalBase + int(signal), err: err}
}
