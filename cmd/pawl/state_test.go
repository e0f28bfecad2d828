package main

import (
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
)

// hangUpAddress returns a loopback address that drops every connection.
func hangUpAddress(t *testing.T) string {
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

func TestStateNeverPrintsThePassword(t *testing.T) {
	t.Chdir(t.TempDir())
	address := hangUpAddress(t)
	for state, status := range map[string]int{
		"postgres://me:s3cret@ADDRESS/db":                                      exitFailure,
		"postgresql://me:s3cret%40s3cret@ADDRESS/db":                           exitFailure,
		"postgres://me@ADDRESS/db?password=s3cret":                             exitFailure,
		"postgres://me:s3cret%zz@ADDRESS/db":                                   exitUsage,
		"postgres://me:s3cret@ADDRESS/db?sslmode=maybe":                        exitUsage,
		"postgres://me:s3cret@ADDRESS/db?sslmode=verify-ca&sslrootcert=no.pem": exitUsage,
		"postgres://me:s3cret@ADDRESS/s3cret@ADDRESS/db":                       exitUsage,
		"postgres://ADDRESS/s3cret@ADDRESS/db":                                 exitUsage,
		"postgres://127.0.0.1:s3cret":                                          exitUsage,
		"postgres:/me:s3cret@ADDRESS/db":                                       exitUsage,
		"POSTGRES://me:s3cret@ADDRESS/db":                                      exitUsage,
		"mysql://me:s3cret@ADDRESS/db":                                         exitUsage,
		"user=me password=s3cret":                                              exitUsage,
	} {
		cli := streamsCLI{t, strings.ReplaceAll(state, "ADDRESS", address)}
		stdout, stderr := cli.run(status, "add", "orders", "--source", "a", "--destination", "b")
		require.Contains(t, stderr, "--state", state)
		require.NotContains(t, stdout+stderr, "s3cret", state)
	}
	made, err := os.ReadDir(".")
	require.NoError(t, err)
	require.Empty(t, made, "none of these is a folder")
}

func TestStateMustBeAFolder(t *testing.T) {
	streamsCLI{t, ""}.run(exitUsage, "list")

	path := filepath.Join(t.TempDir(), "checkpoints")
	require.NoError(t, os.WriteFile(path, nil, 0o600))
	_, stderr := streamsCLI{t, path}.run(exitFailure, "list")
	require.Contains(t, stderr, path+" is not a folder")
}
