package main

import (
	"bytes"
	"log/slog"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/spf13/cobra"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pawl/pawl/classify"
	"github.com/pawl/pawl/internal/positions/registry"
	"github.com/pawl/pawl/mocks"
	"github.com/pawl/pawl/pipeline"
	"github.com/pawl/pawl/producer"
)

func TestRelayRefusesBadArgumentsBeforeAnyEffect(t *testing.T) {
	t.Chdir(t.TempDir())
	t.Setenv("PAWL_SASL_PASSWORD", "")
	require.NoError(t, os.WriteFile("in", []byte("a\n"), 0o600))
	const embedded = "relay in --topic t --embedded "
	remote := "relay in --topic t --max-restarts 0 --brokers " + hangUpAddress(t) + " "
	for args, cause := range map[string]string{
		"relya":                   "Did you mean",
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
		embedded + "--max-restarts -1":                "must not be negative",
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
		assert.Equal(t, exitUsage, execute(t.Context(), strings.Fields(args), &output, &output), args)
		assert.Contains(t, output.String(), cause, args)
		assert.NotContains(t, output.String(), "secret", args)
	}
	assert.NoDirExists(t, defaultState)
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

func TestConnectionFlagsTakeAPrefix(t *testing.T) {
	t.Setenv("PAWL_TO_SASL_PASSWORD", "secret")
	var from, to connectionFlags
	cmd := &cobra.Command{}
	from.register(cmd, "")
	to.register(cmd, "to-")
	require.NoError(t, cmd.ParseFlags(strings.Fields("--to-brokers 127.0.0.1:9092 --to-tls --to-sasl-mechanism scram-sha-512 --to-sasl-user u")))
	assert.False(t, from.given())

	c, err := to.cluster()
	require.NoError(t, err)
	config := c.saramaConfig()
	require.NoError(t, config.Validate())
	assert.True(t, config.Net.TLS.Enable)
	assert.Equal(t, "secret", config.Net.SASL.Password)
}

func TestLogLineErasesTheProgressLine(t *testing.T) {
	var screen bytes.Buffer
	c := newConsole(nil, &screen)
	status := pipeline.Status{Stream: "orders", State: pipeline.StateRunning,
		Sender: producer.Stats{Acknowledged: 100, PendingRecords: 7, OldestPendingAge: 3 * time.Second}}
	require.NoError(t, c.replaceProgress(progressLine(status, 2*time.Second), true))
	for range 2 {
		_, err := c.Write([]byte("log\n"))
		require.NoError(t, err)
	}
	assert.Equal(t, "orders running: 100 acknowledged (50/s), 7 pending, the oldest for 3s"+eraseLine+"log\nlog\n", screen.String())
}

func TestRestartRefusesAnotherCluster(t *testing.T) {
	var clusters [2]*cluster
	for i := range clusters {
		broker, err := startEmbedded(t.TempDir(), "orders", defaultMaxRecordBytes, slog.Default())
		require.NoError(t, err)
		defer broker.close()
		clusters[i] = broker.cluster
	}
	target := &destination{cluster: clusters[0], topic: "orders", dialEngine: mocks.NewCluster().Dial}
	sender, err := target.dial(t.Context())
	require.NoError(t, err)
	require.NoError(t, sender.Close(t.Context()))
	assert.Regexp(t, `^kafka:embedded-\w+/orders$`, target.identity(), "a stored format")

	target.cluster = clusters[1]
	_, err = target.dial(t.Context())
	assert.ErrorContains(t, err, "now belong to cluster")
	assert.Equal(t, classify.Fatal, classify.Classify(err).Disposition)
}
