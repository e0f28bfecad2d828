package main

import (
	"bytes"
	"os"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestStreamsPrepareAndRebindARelay(t *testing.T) {
	t.Chdir(t.TempDir())
	c := newStreamsCLI(t)
	relay := func(wantStatus int, path string) string {
		t.Helper()
		var out bytes.Buffer
		var logs bytes.Buffer
		status := execute(t.Context(), []string{"relay", path, "--topic", "t", "--embedded", "--state", c.state, "--stream", "s"}, &out, &logs)
		require.Equal(t, wantStatus, status, logs.String())
		return out.String() + logs.String()
	}
	require.NoError(t, os.WriteFile("old.txt", []byte("one\ntwo\n"), 0o600))
	relay(exitOK, "old.txt")
	first := c.stored("show", "s")
	require.Regexp(t, `^kafka:.+/t$`, first.Destination, "as the help says")

	c.ok("remove", "s")
	c.ok("add", "s", "--source", "old.txt", "--destination", first.Destination, "--position", first.Position)
	added := c.stored("show", "s")
	relay(exitOK, "old.txt")
	opened := c.stored("show", "s")
	require.Equal(t, added.Epoch+1, opened.Epoch)
	require.Equal(t, added.UpdatedAt, opened.UpdatedAt, "the relay had nothing left to send")

	require.NoError(t, os.Rename("old.txt", "new.txt"))
	require.Regexp(t, `old\.txt.*new\.txt`, relay(exitFailure, "new.txt"))
	c.ok("reset", "s", "--source", "new.txt", "--keep-position")
	relay(exitOK, "new.txt")
	require.Equal(t, first.Position, c.stored("show", "s").Position)
}
