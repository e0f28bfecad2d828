//go:build e2e && unix

package postgres

import (
	"net/url"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/pawl/pawl/checkpoint"
)

func TestCommandKeepsStateInPostgreSQL(t *testing.T) {
	binary := filepath.Join(t.TempDir(), "pawl")
	out, err := exec.CommandContext(t.Context(), "go", "build", "-o", binary, "../../cmd/pawl").CombinedOutput()
	require.NoError(t, err, "%s", out)
	streams := func(wantStatus int, state string, args ...string) string {
		t.Helper()
		cmd := exec.CommandContext(t.Context(), binary, append([]string{"streams", "--state", state}, args...)...)
		out, err := cmd.CombinedOutput()
		require.Equal(t, wantStatus, cmd.ProcessState.ExitCode(), "%v: %s", err, out)
		return string(out)
	}

	database := shared.NewDatabase(t)
	streams(0, database, "add", "orders", "--source", orders.Source, "--destination", orders.Destination, "--position", "10")
	writer := openWriter(t, open(t, database), orders)
	require.Equal(t, "10", writer.Position())
	require.Regexp(t, `orders +file +/data/orders.jsonl +10 +2 `, streams(0, database, "list"))
	streams(0, database, "reset", "orders")
	_ = writer.Mark("20") // the writer may know already; Flush says so either way
	require.ErrorIs(t, writer.Flush(t.Context()), checkpoint.ErrFenced)

	wrong, err := url.Parse(database)
	require.NoError(t, err)
	wrong.User = url.UserPassword(wrong.User.Username(), "s3cret@guess")
	refusal := streams(3, wrong.String(), "list")
	require.Contains(t, refusal, "password authentication failed")
	require.NotContains(t, refusal, "s3cret")
}
