//go:build e2e && unix

package compat

import (
	"os"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/pawl/pawl/internal/testsupport/pgtest"
)

func TestRelayResumesFromAReleasesCheckpointAcrossARotation(t *testing.T) {
	postgres := pgtest.Start(t)
	for name, newState := range map[string]func(testing.TB) string{"files": testing.TB.TempDir, "postgres": postgres.NewDatabase} {
		t.Run(name, func(t *testing.T) {
			eachRelease(t, func(t *testing.T, released command) {
				kafka := newCluster(t)
				relay := []string{"relay", "app.log", "--topic", "out", "--brokers", kafka.address, "--state", newState(t), "--rotation-wait", "10ms"}
				appendTo(t, "app.log", "one\ntwo\n")
				released.run(t, relay...)
				appendTo(t, "app.log", "three\n")
				require.NoError(t, os.Rename("app.log", "app.log.1"))
				appendTo(t, "app.log", "four\n")
				today.run(t, relay...)

				values, _ := kafka.readUntil(t, "four")
				assert.Equal(t, []string{"one", "two", "three", "four"}, values)
			})
		})
	}
}

func TestReleasesPositionHeaderIsAPlaceToResumeFrom(t *testing.T) {
	eachRelease(t, func(t *testing.T, released command) {
		kafka := newCluster(t)
		relay := []string{"relay", "app.log", "--topic", "out", "--brokers", kafka.address}
		appendTo(t, "app.log", "one\ntwo\nthree\n")
		released.run(t, relay...)
		_, records := kafka.readUntil(t, "three")
		header := slices.IndexFunc(records[0].Headers, func(h kgo.RecordHeader) bool { return h.Key == "pawl-position" })

		today.run(t, "streams", "reset", "app", "--position", string(records[0].Headers[header].Value))
		today.run(t, relay...)
		values, _ := kafka.readUntil(t, "three")
		assert.Equal(t, []string{"two", "three"}, values)
	})
}

func TestReleasesEmbeddedBrokerOpensWhole(t *testing.T) {
	eachRelease(t, func(t *testing.T, released command) {
		relay := []string{"relay", "app.log", "--topic", "out", "--embedded", "--verify"}
		appendTo(t, "app.log", "one\ntwo\n")
		released.run(t, relay...)
		appendTo(t, "app.log", "three\n")
		assert.Contains(t, today.run(t, relay...), "3 lines, 0 missing, 0 duplicates")
	})
}

func TestMirrorResumesFromAReleasesOffsets(t *testing.T) {
	eachRelease(t, func(t *testing.T, released command) {
		kafka := newCluster(t)
		for i, c := range []command{released, today} {
			value := []string{"then", "now"}[i]
			require.NoError(t, kafka.client.ProduceSync(t.Context(), &kgo.Record{Topic: "in", Value: []byte(value)}).FirstErr())
			p := c.start(t, "mirror", "--brokers", kafka.address, "--from-topic", "in", "--topic", "out", "--group", "mirror")
			values, _ := kafka.readUntil(t, value)
			p.stop(t)
			assert.Equal(t, []string{value}, values)
		}
	})
}

func TestReleasesDeadLettersAreReplayedByteForByte(t *testing.T) {
	eachRelease(t, func(t *testing.T, released command) {
		kafka := newCluster(t)
		appendTo(t, "app.log", "good\ncaf\xe9\n")
		released.run(t, "relay", "app.log", "--topic", "out", "--brokers", kafka.address, "--dead-letter", "dead.jsonl")
		today.run(t, "dead-letters", "replay", "dead.jsonl", "--brokers", kafka.address)
		values, _ := kafka.readUntil(t, "caf\xe9")
		assert.Equal(t, []string{"good", "caf\xe9"}, values)
	})
}
