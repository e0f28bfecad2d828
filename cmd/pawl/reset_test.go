package main

import (
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pawl/pawl/cmd/pawl/internal/exit"
)

func TestResetKeepsAGoodCheckpointFromAMistake(t *testing.T) {
	broker, flags := newBroker(t, "one\n\nthree\nfour\nfive\n")
	pawl(t, exit.OK, "relay in"+flags)
	type entry struct {
		Position, Destination string
		Epoch                 int
	}
	stored := func() (e entry) {
		stdout, _ := pawl(t, exit.OK, "streams show in --json")
		require.NoError(t, json.Unmarshal([]byte(stdout), &e))
		return e
	}
	good := stored()

	for args, want := range map[string]string{
		"--position 51":                   "give --line",
		"--destination t --keep-position": "kafka:CLUSTER_ID/TOPIC",
		"--kind postgres --keep-position": "stored itself",
		"--line 0":                        "counts from 1",
		"--line 99":                       "--line: ",
		"--line 2 --kind table":           "--line is for",
	} {
		_, stderr := pawl(t, exit.Usage, "streams reset in "+args)
		assert.Contains(t, stderr, want, args)
	}
	stdout, _ := pawl(t, exit.OK, "streams reset in --line 4 --dry-run")
	assert.Contains(t, stdout, "would replace position: "+good.Position+"\n")
	require.Equal(t, good, stored())

	stdout, _ = pawl(t, exit.OK, "streams reset in --line 4")
	assert.Contains(t, stdout, "replaced position: "+good.Position+"\n")
	pawl(t, exit.OK, "relay in"+flags)
	assert.EqualValues(t, 4+2, broker.PartitionInfo("t", 0).HighWatermark, "lines 4 and 5 were sent again")

	pawl(t, exit.OK, "streams reset in --position 51 --force")
	stdout, _ = pawl(t, exit.OK, "streams reset in --json --position "+good.Position)
	var result struct {
		Position string
		Replaced entry
	}
	require.NoError(t, json.Unmarshal([]byte(stdout), &result))
	assert.Equal(t, []string{good.Position, "51"}, []string{result.Position, result.Replaced.Position})
}
