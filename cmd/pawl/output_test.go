package main

import (
	"encoding/json"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/pawl/pawl/cmd/pawl/internal/clitest"
	"github.com/pawl/pawl/cmd/pawl/internal/exit"
)

// newBroker returns the flags that lead to a topic in a new cluster, from a new working folder with an input file.
func newBroker(t *testing.T, input string, opts ...kfake.Opt) (broker *kfake.Cluster, flags string) {
	clitest.InNewFolder(t)
	require.NoError(t, os.WriteFile("in", []byte(input), 0o600))
	broker, err := kfake.NewCluster(append(opts, kfake.NumBrokers(1), kfake.SeedTopics(1, "t"))...)
	require.NoError(t, err)
	t.Cleanup(broker.Close)
	return broker, " --topic t --brokers " + broker.ListenAddrs()[0] + " "
}

func TestMistypedFlagGetsASuggestion(t *testing.T) {
	for args, want := range map[string]string{
		"relay in --topci t":              "did you mean --topic?",
		"relay in --broker b":             "did you mean --brokers?",
		"relay in --sasl-password=s3cret": "did you mean --sasl-password-file?",
		"relay in -sasl-user=s3cret":      "did you mean --sasl-user?",
		"streams list --stat x":           "did you mean --state?",
		"verify --from-topic a":           "a flag of 'pawl verify mirror'",
		"mirror --frobnicate":             "unknown flag: --frobnicate\n",
		"mirror --log-level loud":         "debug, info, warn, error",
	} {
		_, stderr := pawl(t, exit.Usage, args)
		assert.Contains(t, stderr, want)
		assert.NotContains(t, stderr, "s3cret")
	}
}

func TestFatalErrorIsPrintedOnceAndNamesFlags(t *testing.T) {
	broker, flags := newBroker(t, "a\n"+strings.Repeat("b", 2000)+"\n")
	for _, engine := range []string{"sarama", "franz"} {
		_, stderr := pawl(t, exit.Failure, "relay in --log-level error --max-record-bytes 1024 --engine "+engine+flags)
		assert.Regexp(t, `^pawl: [^A-Z]*line 2.*--max-record-bytes.* \[PRODUCE_DATA_FAILED verdict.*FATAL.*\]\n.*give --dead-letter FILE\n$`, stderr)
	}
	broker.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Produce}, Err: kerr.TopicAuthorizationFailed, Count: -1})
	_, stderr := pawl(t, exit.Failure, "relay in"+flags)
	assert.Equal(t, 1, strings.Count(stderr, "grant this user Write"), stderr)
}

func TestEveryLogLineCanBeJSON(t *testing.T) {
	_, flags := newBroker(t, `{"id":1}`+"\nno key\n")
	_, stderr := pawl(t, exit.Failure, "relay in --key id --log-format json --listen 127.0.0.1:0"+flags)
	var last struct {
		Level, Code, Error string
		Status             int `json:"exit_status"`
	}
	for line := range strings.Lines(stderr) {
		require.NoError(t, json.Unmarshal([]byte(line), &last), line)
	}
	assert.Contains(t, stderr, `"level":"INFO"`)
	assert.Equal(t, []any{"ERROR", "SOURCE_FAILED", exit.Failure}, []any{last.Level, last.Code, last.Status})
	assert.Contains(t, last.Error, "line 2")
}

func TestSummaryOfARunThatRecovered(t *testing.T) {
	broker, flags := newBroker(t, `{"id":1}`+"\n"+`{"id":2}`+"\nno key\n")
	broker.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Produce}, Err: kerr.UnknownServerError, Count: 1})
	stdout, _ := pawl(t, exit.OK, "relay in --key id --dead-letter dead --engine sarama"+flags)
	assert.Regexp(t, `^in finished: \d dead letters?, \d records acknowledged .* 1 restart`, stdout)
	assert.NotContains(t, stdout, "unconfirmed")
}

func TestBrokersRefusalsNameFlags(t *testing.T) {
	broker, flags := newBroker(t, "a\n")
	broker.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Produce}, Err: kerr.MessageTooLarge, Count: -1})
	for _, engine := range []string{"sarama", "franz"} {
		_, stderr := pawl(t, exit.Failure, "relay in --engine "+engine+flags)
		assert.Contains(t, stderr, "--max-record-bytes allows")
		assert.NotRegexp(t, `Producer\.|kgo\.`, stderr)
	}
	_, flags = newBroker(t, "a\n", kfake.EnableSASL(), kfake.Superuser("PLAIN", "user", "password"))
	_, stderr := pawl(t, exit.Failure, "relay in --engine sarama"+flags)
	assert.Contains(t, stderr, "give --sasl-mechanism")
}
