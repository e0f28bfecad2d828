//go:build e2e && unix

package compat

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pawl/pawl/internal/testsupport/pgtest"
)

// The tests in this file are of state that the first release did not have.
const firstRelease = "d153b89"

func eachLaterRelease(t *testing.T, test func(t *testing.T, released command)) {
	require.Contains(t, binaries, firstRelease)
	eachRelease(t, test, firstRelease)
}

func TestPatternResumesFromAReleasesCheckpoints(t *testing.T) {
	eachLaterRelease(t, func(t *testing.T, released command) {
		kafka := newCluster(t)
		relay := []string{"relay", "*.log", "--topic", "out", "--brokers", kafka.address}
		appendTo(t, "a.log", "a1\n")
		appendTo(t, "b.log", "b1\n")
		released.run(t, relay...)
		appendTo(t, "a.log", "a2\n")
		appendTo(t, "c.log", "c1\n")
		today.run(t, relay...)
		assert.ElementsMatch(t, []string{"a1", "b1", "a2", "c1"}, kafka.readAll(t))
	})
}

func TestReplayResumesFromAReleasesCheckpoint(t *testing.T) {
	eachLaterRelease(t, func(t *testing.T, released command) {
		kafka := newCluster(t)
		replay := []string{"dead-letters", "replay", "dead.jsonl", "--brokers", kafka.address}
		appendTo(t, "dead.jsonl", `{"version":1,"topic":"out","value":"b25l"}`+"\n")
		released.run(t, replay...)
		appendTo(t, "dead.jsonl", `{"version":1,"topic":"out","value":"dHdv"}`+"\n")
		today.run(t, replay...)
		assert.Equal(t, []string{"one", "two"}, kafka.readAll(t))
	})
}

func TestCaptureResumesFromAReleasesPosition(t *testing.T) {
	postgres := pgtest.Start(t, "wal_level=logical")
	eachLaterRelease(t, func(t *testing.T, released command) {
		kafka, url := newCluster(t), postgres.NewDatabase(t)
		require.NoError(t, kafka.CreateTopic("shop.public.items", 1, map[string]string{"cleanup.policy": "compact"}))
		kafka.client.AddConsumeTopics("shop.public.items")
		db := pgtest.Connect(t, url)
		write := func(statement string) {
			_, err := db.ExecContext(t.Context(), statement)
			require.NoError(t, err)
		}
		expect := func(name string) {
			t.Helper()
			assert.Contains(t, string(kafka.next(t).Value), name)
		}
		cdc := []string{"cdc", "--postgres", url, "--topic-prefix", "shop", "--brokers", kafka.address, "--state", url}

		write(`CREATE TABLE items (id int PRIMARY KEY, name text); INSERT INTO items VALUES (1, 'in the snapshot')`)
		p := released.start(t, cdc...)
		expect("in the snapshot")
		require.Eventually(t, func() bool { return strings.Contains(p.output.String(), "the snapshot is complete") }, patience, 20*time.Millisecond)
		write(`INSERT INTO items VALUES (2, 'before the upgrade')`)
		expect("before the upgrade")
		p.stop(t)

		write(`INSERT INTO items VALUES (3, 'during the upgrade')`)
		p = today.start(t, cdc...)
		expect("during the upgrade")
		write(`INSERT INTO items VALUES (4, 'after the upgrade')`)
		expect("after the upgrade")
		p.stop(t)
	})
}
