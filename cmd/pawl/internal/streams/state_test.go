package streams

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/pawl/pawl/cmd/pawl/internal/clitest"
	"github.com/pawl/pawl/cmd/pawl/internal/exit"
)

func TestStateNeverPrintsThePassword(t *testing.T) {
	clitest.InNewFolder(t)
	address := clitest.HangUpAddress(t)
	for state, status := range map[string]int{
		"postgres://me:s3cret@ADDRESS/db":                                      exit.Failure,
		"postgresql://me:s3cret%40s3cret@ADDRESS/db":                           exit.Failure,
		"postgres://me@ADDRESS/db?password=s3cret":                             exit.Failure,
		"postgres://me:s3cret%zz@ADDRESS/db":                                   exit.Usage,
		"postgres://me:s3cret@ADDRESS/db?sslmode=maybe":                        exit.Usage,
		"postgres://me:s3cret@ADDRESS/db?sslmode=verify-ca&sslrootcert=no.pem": exit.Usage,
		"postgres://me:s3cret@ADDRESS/s3cret@ADDRESS/db":                       exit.Usage,
		"postgres://ADDRESS/s3cret@ADDRESS/db":                                 exit.Usage,
		"postgres://127.0.0.1:s3cret":                                          exit.Usage,
		"postgres:/me:s3cret@ADDRESS/db":                                       exit.Usage,
		"POSTGRES://me:s3cret@ADDRESS/db":                                      exit.Usage,
		"mysql://me:s3cret@ADDRESS/db":                                         exit.Usage,
		"user=me password=s3cret":                                              exit.Usage,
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
	streamsCLI{t, ""}.run(exit.Usage, "list")

	path := filepath.Join(t.TempDir(), "checkpoints")
	require.NoError(t, os.WriteFile(path, nil, 0o600))
	_, stderr := streamsCLI{t, path}.run(exit.Failure, "list")
	require.Contains(t, stderr, path+" is not a folder")
}
