//go:build e2e

package main

import (
	"bytes"
	"context"
	"database/sql"
	"os"
	"os/exec"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/IBM/sarama"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/pawl/pawl/checkpoint"
	"github.com/pawl/pawl/checkpoint/pgstore"
	"github.com/pawl/pawl/internal/testsupport/pgtest"
	"github.com/pawl/pawl/mocks"
	"github.com/pawl/pawl/producer"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestRowsThatCommitOutOfIDOrderAreAllRelayed(t *testing.T) {
	db := pgtest.Connect(t, pgtest.Start(t).NewDatabase(t))
	schema, err := os.ReadFile("schema.sql")
	require.NoError(t, err)
	_, err = db.ExecContext(t.Context(), string(schema))
	require.NoError(t, err)

	begin := func() *sql.Tx {
		tx, err := db.BeginTx(t.Context(), nil)
		require.NoError(t, err)
		_, err = tx.ExecContext(t.Context(), `SELECT pg_current_xact_id()`)
		require.NoError(t, err)
		return tx
	}
	insert := func(tx *sql.Tx, value string) {
		_, err := tx.ExecContext(t.Context(), `INSERT INTO outbox (topic, value) VALUES ('orders', $1)`, []byte(value))
		require.NoError(t, err)
	}
	cluster := mocks.NewCluster()
	relayed := func() (values []string) {
		for _, r := range cluster.Records() {
			values = append(values, string(r.Value))
		}
		return slices.Compact(values)
	}
	// relayUntil runs the relay until it has sent the values and committed them.
	relayUntil := func(want []string, rowsLeft int) {
		t.Helper()
		ctx, cancel := context.WithCancel(t.Context())
		done := make(chan error, 1)
		go func() { done <- relay(ctx, db, cluster.Dial) }()
		assert.EventuallyWithT(t, func(c *assert.CollectT) {
			var rows int
			assert.NoError(c, db.QueryRowContext(ctx, `SELECT count(*) FROM outbox`).Scan(&rows))
			assert.Equal(c, rowsLeft, rows)
			assert.Equal(c, want, relayed())
		}, time.Minute, 50*time.Millisecond)
		cancel()
		require.Equal(t, context.Canceled, <-done)
	}

	// The lowest id commits last, after the relay has stored a higher one.
	early, slow, later, undone := begin(), begin(), begin(), begin()
	insert(slow, "id 1")
	insert(early, "id 2")
	insert(later, "id 3")
	insert(undone, "rolled back")
	require.NoError(t, early.Commit())
	require.NoError(t, later.Commit())
	relayUntil([]string{"id 2"}, 1)

	var failed atomic.Bool
	cluster.FailRecords(func(r producer.Record) error {
		if string(r.Value) == "id 3" && !failed.Swap(true) {
			return sarama.ErrNotEnoughReplicas
		}
		return nil
	})
	require.NoError(t, slow.Commit())
	require.NoError(t, undone.Rollback())
	relayUntil([]string{"id 2", "id 1", "id 3"}, 0)
	assert.True(t, failed.Load())
}

func TestARestoredDumpIsRefusedUntilItIsRenumbered(t *testing.T) {
	run := func(db *sql.DB, statement string) {
		t.Helper()
		_, err := db.ExecContext(t.Context(), statement)
		require.NoError(t, err)
	}
	const spendIDs = `DO $$ BEGIN FOR i IN 1..200 LOOP PERFORM pg_current_xact_id(); COMMIT; END LOOP; END $$`
	cluster := mocks.NewCluster()
	relayAll := func(db *sql.DB) {
		t.Helper()
		ctx, cancel := context.WithCancel(t.Context())
		done := make(chan error, 1)
		go func() { done <- relay(ctx, db, cluster.Dial) }()
		assert.Eventually(t, func() (empty bool) {
			return db.QueryRowContext(ctx, `SELECT NOT EXISTS (TABLE outbox)`).Scan(&empty) == nil && empty
		}, time.Minute, 50*time.Millisecond)
		cancel()
		require.Equal(t, context.Canceled, <-done)
	}

	server := pgtest.Start(t, "fsync=off")
	oldURL, newURL := server.NewDatabase(t), pgtest.Start(t, "fsync=off").NewDatabase(t)
	old, restored := pgtest.Connect(t, oldURL), pgtest.Connect(t, newURL)
	schema, err := os.ReadFile("schema.sql")
	require.NoError(t, err)
	run(old, string(schema))
	run(old, spendIDs)
	run(old, `INSERT INTO outbox (topic, value) VALUES ('orders', 'sent')`)
	relayAll(old)
	run(old, `INSERT INTO outbox (topic, value) VALUES ('orders', 'dumped')`)

	dump, err := exec.CommandContext(t.Context(), server.Program("pg_dump"), "--format=custom", oldURL).Output()
	require.NoError(t, err)
	restore := exec.CommandContext(t.Context(), server.Program("pg_restore"), "--dbname", newURL)
	restore.Stdin = bytes.NewReader(dump)
	require.NoError(t, restore.Run())
	run(restored, `INSERT INTO outbox (topic, value) VALUES ('orders', 'new')`)

	for range 2 { // the second time, the new server's ids have passed the checkpoint
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		require.ErrorIs(t, relay(ctx, restored, cluster.Dial), errRestored)
		cancel()
		run(restored, spendIDs)
	}

	run(restored, `UPDATE outbox SET tx = '1'`)
	store, err := pgstore.Open(t.Context(), restored)
	require.NoError(t, err)
	require.NoError(t, checkpoint.NewRegistry(store).Reset(t.Context(), checkpoint.Stream{ID: "outbox"}, ""))
	relayAll(restored)
	var values []string
	for _, r := range cluster.Records() {
		values = append(values, string(r.Value))
	}
	assert.Equal(t, []string{"sent", "dumped", "new"}, values)
}
