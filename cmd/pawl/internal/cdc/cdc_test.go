package cdc

import (
	"os"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/pawl/pawl/cmd/pawl/internal/clitest"
	"github.com/pawl/pawl/cmd/pawl/internal/exit"
)

// The tests that need a database are in e2e/cdc.
func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestUsageMistakes(t *testing.T) {
	clitest.InNewFolder(t)
	const database = "--postgres postgres://app:secret@127.0.0.1:1/shop"
	const valid = database + " --topic-prefix shop --embedded "
	for args, want := range map[string]string{
		"--topic-prefix shop --embedded":           "--postgres must be a URL",
		database + " --embedded":                   "--topic-prefix is required",
		database + " --topic-prefix shop":          "say where to send",
		valid + "--topic-prefix a/b":               "not a topic's name",
		valid + "--postgres postgres://a:secret@@": "--postgres: the database URL is ambiguous",
		valid + "--format xml":                     "--format must be",
		valid + "--snapshot always":                "--snapshot must be",
		valid + "--tables=":                        "names nothing",
		valid + "--tables a.b.c":                   "SCHEMA.TABLE",
		valid + "--exclude-columns password":       "TABLE.COLUMN",
		valid + "--slot a-b --stream s":            "not a slot's name",
		valid + "--keep-columns password":          "TABLE.COLUMN",
		valid + "--manual-repair a.b.c":            "SCHEMA.TABLE",
		valid + "--exclude-tables a|b":             "is not a pattern",
		valid + "--topic-config compact":           "not NAME=VALUE",
		valid + "--topic-partitions -1":            "must be positive",
		database + " --topic-prefix shop --brokers 127.0.0.1:1 --topic-replicas 3": "need --create-topics",
		"accept --slot s " + database:   "at least one TABLE",
		"drop " + database:              "say which stream",
		"snapshot --slot s " + database: "at least one TABLE",
	} {
		var output strings.Builder
		assert.Equal(t, exit.Usage, clitest.Execute(t.Context(), NewCommand(), strings.Fields("cdc "+args), &output, &output), args)
		assert.Contains(t, output.String(), want)
		assert.NotContains(t, output.String(), "secret")
	}
}

func TestAFileRaisesTheLimitOnRecords(t *testing.T) {
	clitest.InNewFolder(t)
	require.NoError(t, os.WriteFile("file", []byte("connector.class=PostgresConnector\ntopic.prefix=p\nproducer.override.max.request.size=5000000"), 0o600))
	for args, want := range map[string]int{"": 5_000_000, "--max-record-bytes 2000": 2000} {
		var f flags
		cmd := new(cobra.Command)
		f.register(cmd)
		f.registerRunning(cmd)
		require.NoError(t, cmd.ParseFlags(strings.Fields("--connector-config file --postgres postgres://app@127.0.0.1:1/shop --format debezium --embedded "+args)))
		require.NoError(t, f.check())
		assert.Equal(t, want, f.run.MaxRecordBytes)
	}
}

func TestDefaultSlotsAreKeptForGood(t *testing.T) {
	assert.Equal(t, "pawl_shop", slotFor("shop"))
	assert.Equal(t, "pawl_eu_shop_4ce08dab", slotFor("eu.Shop"))
	assert.NotEqual(t, slotFor("a.b"), slotFor("a-b"))
	assert.LessOrEqual(t, len(slotFor(strings.Repeat("x", 249))), 55)
}

func TestNameLists(t *testing.T) {
	var names nameList
	require.NoError(t, names.Set(`a, b."c,d",`))
	require.NoError(t, names.Set(`"E"`))
	assert.Equal(t, nameList{"a", `b."c,d"`, `"E"`}, names)
}

func TestTheWayOutOfAGapLeadsToASnapshot(t *testing.T) {
	assert.Contains(t, (&flags{sourceFlags: sourceFlags{snapshot: snapshotNever}}).gapAdvice(), "leave out --snapshot never")
	assert.NotContains(t, (&flags{sourceFlags: sourceFlags{snapshot: snapshotInitial}}).gapAdvice(), "--snapshot")
}

func FuzzNameList(f *testing.F) {
	f.Add(`a, b."c,d",`)
	f.Add(`"unclosed, x`)
	f.Fuzz(func(t *testing.T, text string) {
		var first, second nameList
		if first.Set(text) == nil {
			require.NoError(t, second.Set(first.String()))
			assert.Equal(t, first, second)
		}
	})
}
