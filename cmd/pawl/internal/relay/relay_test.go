package relay

import (
	"bytes"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pawl/pawl/cmd/pawl/internal/clitest"
	"github.com/pawl/pawl/cmd/pawl/internal/exit"
	"github.com/pawl/pawl/cmd/pawl/internal/state"
	"github.com/pawl/pawl/internal/positions/registry"
)

func TestRelayRefusesBadArgumentsBeforeAnyEffect(t *testing.T) {
	clitest.InNewFolder(t)
	t.Setenv("PAWL_SASL_PASSWORD", "")
	require.NoError(t, os.WriteFile("in", []byte("a\n"), 0o600))
	const embedded = "relay in --topic t --embedded "
	remote := "relay in --topic t --max-restarts 0 --brokers " + clitest.HangUpAddress(t) + " "
	for args, cause := range map[string]string{
		"relay":                   "one FILE",
		"relay in --topic t":      "say where to send",
		"relay in --embedded":     "--topic is required",
		embedded + "--topic a/b":  "not a topic's name",
		embedded + "--tls":        "--embedded goes with none",
		embedded + "--stream A-b": "--stream must match",
		embedded + "--key=":       "--key needs",
		embedded + "--engine x":   "--engine must be",
		embedded + "--listen 80":  "--listen must be",

		embedded + "--state postgres://u:secret@db/x": "must be a folder",
		"relay absent --topic t --embedded":           "cannot read the input",
		embedded + "--dead-letter ./in":               "must not be the file",
		embedded + "--delivery-timeout 0s":            "must be positive",
		embedded + "--checkpoint-interval 5":          "missing unit",
		embedded + "--max-restarts -2":                "or -1 for no limit",
		embedded + "--max-record-bytes 1":             "must be between",

		remote + "--brokers localhost":                  "address 2 is not of the form HOST:PORT",
		remote + "--brokers u:secret@localhost:9092":    "address 2 is not of the form HOST:PORT",
		remote + "--tls-ca in":                          "no PEM certificate",
		remote + "--tls-cert in":                        "go together",
		remote + "--sasl-user u":                        "--sasl-mechanism must be",
		remote + "--sasl-mechanism plain":               "--sasl-user is required",
		remote + "--sasl-mechanism plain --sasl-user u": "set PAWL_SASL_PASSWORD",
		remote + "--sasl-password=secret":               "unknown flag",
	} {
		var output bytes.Buffer
		assert.Equal(t, exit.Usage, clitest.Execute(t.Context(), NewCommand(), strings.Fields(args), &output, &output), args)
		assert.Contains(t, output.String(), cause, args)
		assert.NotContains(t, output.String(), "secret", args)
	}
	assert.NoDirExists(t, state.Local)
	assert.NoDirExists(t, state.OfUser())
}

func TestDefaultStreamIDIsKept(t *testing.T) {
	for path, want := range map[string]string{
		"examples/orders.jsonl":  "orders",
		"My Orders (2).v1.txt":   "my_orders_2_v1",
		"2026-01-31.log":         "file_2026_01_31",
		"注文.jsonl":               "file",
		"-":                      "stdin",
		strings.Repeat("a", 200): strings.Repeat("a", 128),
	} {
		assert.Equal(t, want, streamIDFor(path))
		assert.True(t, registry.ValidID(want))
	}
}

func TestVerifyGoesOnPastALogThatWasSentAndDeleted(t *testing.T) {
	clitest.InNewFolder(t)
	for _, dir := range []string{"logs/x", "logs/y"} {
		require.NoError(t, os.MkdirAll(dir, 0o700))
		require.NoError(t, os.WriteFile(dir+"/a.log", []byte("a\n"), 0o600))
	}
	pawl := func(status int, args string) string {
		t.Helper()
		command := NewCommand()
		if strings.HasPrefix(args, "verify") {
			command = NewVerifyCommand()
		}
		var stdout, stderr bytes.Buffer
		got := clitest.Execute(t.Context(), command, strings.Fields(args+" --topic t --embedded"), &stdout, &stderr)
		require.Equal(t, status, got, stderr.String())
		return stdout.String() + stderr.String()
	}
	pawl(0, "relay logs/**/*.log")
	require.NoError(t, os.Remove("logs/x/a.log"))

	for _, args := range []string{"verify logs/**/*.log", "relay logs/**/*.log --verify"} {
		assert.Contains(t, pawl(0, args), "1 line, 0 missing, 0 duplicates; not checked: 1 absent log")
	}
	assert.Contains(t, pawl(3, "verify logs/x/a.log"), "no file is left to check")
}
