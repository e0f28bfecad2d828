//go:build e2e

package main

import (
	"context"
	"database/sql"
	"os"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/IBM/sarama"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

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
