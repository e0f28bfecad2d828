// Package clitest helps to test a subcommand.
package clitest

import (
	"context"
	"io"
	"net"
	"sync"
	"testing"

	"github.com/spf13/cobra"
	"github.com/stretchr/testify/require"

	"github.com/pawl/pawl/cmd/pawl/internal/exit"
)

// Execute runs a command line that starts with the name of sub, and returns its exit status.
func Execute(ctx context.Context, sub *cobra.Command, args []string, stdout, stderr io.Writer) int {
	root := &cobra.Command{Use: "pawl"}
	root.AddCommand(sub)
	return exit.Execute(ctx, root, args, stdout, stderr)
}

// HangUpAddress returns a loopback address that drops every connection.
func HangUpAddress(t *testing.T) string {
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	require.NoError(t, err)
	var server sync.WaitGroup
	server.Go(func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			_ = conn.Close()
		}
	})
	t.Cleanup(func() {
		_ = listener.Close()
		server.Wait()
	})
	return listener.Addr().String()
}

// InNewFolder gives the test a working folder and a default state folder of its own.
func InNewFolder(t *testing.T) {
	t.Chdir(t.TempDir())
	t.Setenv("XDG_STATE_HOME", t.TempDir())
}
