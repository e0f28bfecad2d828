// Pawl relays files into Kafka and manages the checkpoints that it keeps.
// Run "pawl help" for its commands.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"runtime/debug"

	"github.com/spf13/cobra"
)

// Exit statuses. A run stopped by a signal exits with exitSignal plus its number.
const (
	exitOK      = 0
	exitUsage   = 2
	exitFailure = 3
	exitSignal  = 128
)

// version is set by -ldflags "-X main.version=v1.2.3".
var version string

func main() {
	os.Exit(execute(context.Background(), os.Args[1:], os.Stdout, os.Stderr))
}

func newRootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:           "pawl",
		Short:         "Send records to Kafka behind checkpoints that never pass an unacknowledged record",
		Version:       buildVersion(),
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.AddCommand(
		newRelayCommand(),
		newMirrorCommand(),
		newStreamsCommand(),
	)
	return root
}

// execute runs one command line and returns its exit status.
func execute(ctx context.Context, args []string, stdout, stderr io.Writer) int {
	root := newRootCommand()
	root.SetArgs(args)
	root.SetOut(stdout)
	root.SetErr(stderr)
	markFailures(root)

	cmd, err := root.ExecuteContextC(ctx)
	if err == nil {
		return exitOK
	}
	status := exitUsage // cobra's own errors are about flags and arguments
	if exit, ok := errors.AsType[*exitError](err); ok {
		status = exit.status
	}
	fmt.Fprintf(stderr, "pawl: %v\n", err)
	if status == exitUsage {
		fmt.Fprintf(stderr, "Run '%s --help' for usage.\n", cmd.CommandPath())
	}
	return status
}

// markFailures gives exitFailure to every error that a command's own code
// returns without a status, which sets them apart from cobra's usage errors.
func markFailures(cmd *cobra.Command) {
	if run := cmd.RunE; run != nil {
		cmd.RunE = func(cmd *cobra.Command, args []string) error {
			err := run(cmd, args)
			if _, ok := errors.AsType[*exitError](err); ok || err == nil {
				return err
			}
			return &exitError{status: exitFailure, err: err}
		}
	}
	for _, sub := range cmd.Commands() {
		markFailures(sub)
	}
}

// exitError is an error that decides the exit status.
type exitError struct {
	status int
	err    error
}

func (e *exitError) Error() string { return e.err.Error() }
func (e *exitError) Unwrap() error { return e.err }

// usagef reports a mistake on the command line.
func usagef(format string, args ...any) error {
	return &exitError{status: exitUsage, err: fmt.Errorf(format, args...)}
}

func buildVersion() string {
	if version != "" {
		return version
	}
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" {
		return info.Main.Version
	}
	return "(devel)"
}
