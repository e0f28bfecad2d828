//go:build e2e && unix

package postgres

import (
	"context"
	"crypto/rand"
	"fmt"
	"io"
	"net"
	"net/url"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/stdlib"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/checkpoint"
	"github.com/pawl/pawl/checkpoint/pgstore"
	"github.com/pawl/pawl/checkpoint/storetest"
	"github.com/pawl/pawl/classify"
	"github.com/pawl/pawl/internal/positions/registry"
	"github.com/pawl/pawl/internal/testsupport/pgtest"
)

// atEachIsolation runs test on a new database, at the default and the strictest level.
func atEachIsolation(t *testing.T, test func(t *testing.T, config pgx.ConnConfig)) {
	for _, level := range []string{"read committed", "serializable"} {
		t.Run(level, func(t *testing.T) {
			config, err := pgx.ParseConfig(shared.NewDatabase(t))
			require.NoError(t, err)
			config.RuntimeParams["default_transaction_isolation"] = level
			test(t, *config)
		})
	}
}

func acquire(t *testing.T, store checkpoint.Store) *registry.Lease {
	t.Helper()
	lease, err := registry.New(store, patience).Acquire(t.Context(), registry.Stream(orders))
	require.NoError(t, err)
	return lease
}

func TestConformance(t *testing.T) {
	atEachIsolation(t, func(t *testing.T, config pgx.ConnConfig) {
		db := stdlib.OpenDB(config)
		defer db.Close()
		db.SetMaxIdleConns(8)
		storetest.Run(t, func(t *testing.T) checkpoint.Store {
			store, err := pgstore.Open(t.Context(), db, pgstore.WithSchema("s"+strings.ToLower(rand.Text())))
			require.NoError(t, err)
			return store
		})
	})
}

func TestManyCreateTheSchemaAtOnce(t *testing.T) {
	atEachIsolation(t, func(t *testing.T, config pgx.ConnConfig) {
		const starters, rounds = 8, 10
		db := stdlib.OpenDB(config)
		defer db.Close()
		db.SetMaxIdleConns(starters)
		for round := range rounds {
			schema := fmt.Sprint("round", round)
			if round%2 == 1 {
				execSQL(t, db, "CREATE SCHEMA "+schema)
			}
			var wg sync.WaitGroup
			for i := range starters {
				wg.Go(func() {
					store, err := pgstore.Open(t.Context(), db, pgstore.WithSchema(schema))
					if assert.NoError(t, err) {
						_, err = store.Put(t.Context(), fmt.Sprint("key", i), nil, "")
						assert.NoError(t, err)
					}
				})
			}
			wg.Wait()
		}
	})
}

func TestFormat1StaysUsable(t *testing.T) {
	database := shared.NewDatabase(t)
	fixture, err := os.ReadFile("testdata/v1.sql")
	require.NoError(t, err)
	execSQL(t, pgtest.Connect(t, database), string(fixture))

	lease := acquire(t, open(t, database))
	require.Equal(t, "orders,0:10,1:10", lease.Info().Position)
	require.EqualValues(t, 4, lease.Info().Epoch)
	require.NoError(t, lease.Commit(t.Context(), "orders,0:11,1:10"))
}

func TestUnknownFormatIsRefused(t *testing.T) {
	db := pgtest.Connect(t, shared.NewDatabase(t))
	_, err := pgstore.Open(t.Context(), db)
	require.NoError(t, err)
	for _, tc := range []struct{ change, want string }{
		{"UPDATE pawl.checkpoints_format SET format = 2", "format 2, and this pawl reads only 1: upgrade pawl"},
		{"DELETE FROM pawl.checkpoints_format", "restore the schema"},
	} {
		execSQL(t, db, tc.change)
		_, err = pgstore.Open(t.Context(), db)
		require.ErrorIs(t, err, checkpoint.ErrCorrupt)
		require.ErrorContains(t, err, tc.want)
	}
}

func TestDamagedRowHidesNothingAndCanBeRemoved(t *testing.T) {
	ctx, database := t.Context(), shared.NewDatabase(t)
	streams, db := checkpoint.NewRegistry(open(t, database)), pgtest.Connect(t, database)
	require.NoError(t, streams.Add(ctx, orders, "1"))
	require.NoError(t, streams.Add(ctx, checkpoint.Stream{ID: "sound", Source: "s", Destination: "d"}, "2"))
	execSQL(t, db, `UPDATE pawl.checkpoints SET value = '{' WHERE key = 'orders'`)

	infos, err := streams.List(ctx)
	require.NoError(t, err)
	require.Len(t, infos, 2)
	require.ErrorIs(t, infos[0].Err, checkpoint.ErrCorrupt)
	require.Equal(t, "2", infos[1].Position)
	require.NoError(t, streams.Remove(ctx, "orders"))

	execSQL(t, db, `DROP TABLE pawl.checkpoints`)
	_, err = streams.Get(ctx, "sound")
	require.Error(t, err)
	require.NotErrorIs(t, err, checkpoint.ErrNotFound, "a missing table is not a missing checkpoint")
}

func TestRowDeletedByHandFencesItsWriter(t *testing.T) {
	database := shared.NewDatabase(t)
	store := open(t, database)
	old := acquire(t, store)
	execSQL(t, pgtest.Connect(t, database), `DELETE FROM pawl.checkpoints`)
	require.Equal(t, old.Info().Epoch, acquire(t, store).Info().Epoch)
	require.ErrorIs(t, old.Commit(t.Context(), "late"), checkpoint.ErrFenced)
}

func TestRoleNeedsOnlyItsOwnSchema(t *testing.T) {
	database := shared.NewDatabase(t)
	admin := pgtest.Connect(t, database)
	role, password := "pawl_"+strings.ToLower(rand.Text()), rand.Text()
	execSQL(t, admin, fmt.Sprintf("CREATE ROLE %s LOGIN PASSWORD '%s'", role, password))
	defer execSQL(t, admin, fmt.Sprintf("DROP OWNED BY %s; DROP ROLE %[1]s", role))
	u, err := url.Parse(database)
	require.NoError(t, err)
	u.User = url.UserPassword(role, password)

	_, err = openState(t.Context(), u.String())
	require.ErrorContains(t, err, `create the tables in schema "pawl": ERROR: permission denied`)

	execSQL(t, admin, "CREATE SCHEMA pawl AUTHORIZATION "+role)
	require.NoError(t, acquire(t, open(t, u.String())).Commit(t.Context(), "1"))
}

func TestBlockedCommitTimesOutAndRecovers(t *testing.T) {
	ctx, database := t.Context(), shared.NewDatabase(t)
	store := open(t, database)
	lease := acquire(t, store)
	blocker, err := pgtest.Connect(t, database).BeginTx(ctx, nil)
	require.NoError(t, err)
	_, err = blocker.ExecContext(ctx, `SELECT FROM pawl.checkpoints FOR UPDATE`)
	require.NoError(t, err)

	err = checkpoint.NewRegistry(store, checkpoint.WithStoreTimeout(200*time.Millisecond)).Reset(ctx, orders, "reset")
	require.ErrorIs(t, err, pawl.ErrCheckpointFailed)
	require.ErrorIs(t, err, context.DeadlineExceeded)
	require.Equal(t, classify.Retriable, classify.Classify(err).Disposition)

	// The abandoned reset may yet land, but then it fences like any other.
	require.NoError(t, blocker.Rollback())
	want := "10"
	if err := lease.Commit(ctx, want); err != nil {
		require.ErrorIs(t, err, checkpoint.ErrFenced)
		want = "reset"
	}
	require.Equal(t, want, storedPosition(t, store, "orders"))
}

// lossyConn breaks, while armed, in place of delivering a reply that it is to lose.
type lossyConn struct {
	net.Conn
	armed *atomic.Bool
	loses func(reply string) bool
}

func (c lossyConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if c.loses(string(p[:n])) && c.armed.CompareAndSwap(true, false) {
		_ = c.Close()
		return 0, io.EOF
	}
	return n, err
}

// lossyConfig leads to a new database through lossyConns.
func lossyConfig(t *testing.T, loses func(reply string) bool) (_ pgx.ConnConfig, armed *atomic.Bool) {
	config, err := pgx.ParseConfig(shared.NewDatabase(t))
	require.NoError(t, err)
	armed = new(atomic.Bool)
	config.TLSConfig, config.Fallbacks = nil, nil
	config.DialFunc = func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := new(net.Dialer).DialContext(ctx, network, address)
		return lossyConn{conn, armed, loses}, err
	}
	return *config, armed
}

func TestLostReplyIsRecognised(t *testing.T) {
	ctx := t.Context()
	config, armed := lossyConfig(t, func(reply string) bool {
		return strings.Contains(reply, "UPDATE 1\x00") || strings.Contains(reply, "INSERT 0 1\x00")
	})
	db := stdlib.OpenDB(config)
	defer db.Close()
	store, err := pgstore.Open(ctx, db)
	require.NoError(t, err)

	armed.Store(true)
	lease := acquire(t, store)
	require.False(t, armed.Load(), "the reply was lost")
	require.EqualValues(t, 1, lease.Info().Epoch)

	armed.Store(true)
	err = lease.Commit(ctx, "10")
	require.ErrorIs(t, err, pawl.ErrCheckpointFailed)
	require.Equal(t, classify.Retriable, classify.Classify(err).Disposition)
	require.Equal(t, "10", storedPosition(t, store, "orders"), "the write landed")

	require.NoError(t, lease.Commit(ctx, "20"))
	require.Equal(t, "20", storedPosition(t, store, "orders"))
}

func TestCommitSurvivesACrashWithSynchronousCommitOff(t *testing.T) {
	server := pgtest.Start(t, "synchronous_commit=off", "wal_writer_delay=10s")
	database := server.NewDatabase(t)
	require.NoError(t, acquire(t, open(t, database)).Commit(t.Context(), "10"))
	server.Crash(t)
	server.Restart(t)
	require.Equal(t, "10", storedPosition(t, open(t, database), "orders"))
}

func TestDefaultPrivilegesDoNotOpenTheCheckpointsToEveryRole(t *testing.T) {
	url := shared.NewDatabase(t)
	db := pgtest.Connect(t, url)
	execSQL(t, db, `ALTER DEFAULT PRIVILEGES GRANT SELECT ON TABLES TO PUBLIC; ALTER DEFAULT PRIVILEGES GRANT USAGE ON SCHEMAS TO PUBLIC`)
	open(t, url)
	var readable bool
	require.NoError(t, db.QueryRowContext(t.Context(), `SELECT has_table_privilege('public', 'pawl.checkpoints', 'SELECT')`).Scan(&readable))
	assert.False(t, readable)
}
