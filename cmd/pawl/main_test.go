package main

import (
	"bytes"
	"encoding/json"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/pawl/pawl/cmd/pawl/internal/clitest"
	"github.com/pawl/pawl/cmd/pawl/internal/exit"
)

// pawl runs a command line, and returns its standard output and standard error.
func pawl(t *testing.T, wantStatus int, args string) (stdout, stderr string) {
	t.Helper()
	var out, logs bytes.Buffer
	require.Equal(t, wantStatus, exit.Execute(t.Context(), newRootCommand(), strings.Fields(args), &out, &logs), "%s: %s", args, &logs)
	return out.String(), logs.String()
}

func TestMistypedCommandGetsASuggestion(t *testing.T) {
	_, stderr := pawl(t, exit.Usage, "relya")
	require.Contains(t, stderr, "Did you mean")
}

func TestStreamsPrepareAndRebindARelay(t *testing.T) {
	clitest.InNewFolder(t)
	const relay = "relay --topic t --embedded --stream s "
	type entry struct {
		Destination, Position string
		Epoch                 uint64
		UpdatedAt             time.Time `json:"updated_at"`
	}
	stored := func() (e entry) {
		stdout, _ := pawl(t, exit.OK, "streams show s --json")
		require.NoError(t, json.Unmarshal([]byte(stdout), &e))
		return e
	}
	require.NoError(t, os.WriteFile("old.txt", []byte("one\ntwo\n"), 0o600))
	pawl(t, exit.OK, relay+"old.txt")
	first := stored()
	require.Regexp(t, `^kafka:.+/t$`, first.Destination, "as the help says")

	pawl(t, exit.OK, "streams remove s")
	pawl(t, exit.OK, "streams add s --source old.txt --destination "+first.Destination+" --position "+first.Position)
	added := stored()
	pawl(t, exit.OK, relay+"old.txt")
	opened := stored()
	require.Equal(t, added.Epoch+1, opened.Epoch)
	require.Equal(t, added.UpdatedAt, opened.UpdatedAt, "the relay had nothing left to send")

	require.NoError(t, os.Rename("old.txt", "new.txt"))
	_, stderr := pawl(t, exit.Failure, relay+"new.txt")
	require.Regexp(t, `old\.txt.*new\.txt`, stderr)
	pawl(t, exit.OK, "streams reset s --source new.txt --keep-position")
	stdout, _ := pawl(t, exit.OK, relay+"new.txt")
	require.Contains(t, stdout, ": 0 records")
}
