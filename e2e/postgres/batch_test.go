//go:build e2e && unix

package postgres

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/stdlib"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pawl/pawl/checkpoint"
	"github.com/pawl/pawl/checkpoint/pgstore"
	"github.com/pawl/pawl/internal/testsupport/pgtest"
)

const manyKeys = 40

// eachKey calls fn for all keys at once, in a random order.
func eachKey(fn func(i int, key string)) {
	var wg sync.WaitGroup
	for _, i := range rand.Perm(manyKeys) {
		wg.Go(func() { fn(i, fmt.Sprint("key", i)) })
	}
	wg.Wait()
}

func openOn(t *testing.T, config pgx.ConnConfig) (*pgstore.Store, *sql.DB) {
	t.Helper()
	db := stdlib.OpenDB(config)
	t.Cleanup(func() { _ = db.Close() })
	db.SetMaxOpenConns(4)
	db.SetMaxIdleConns(4)
	store, err := pgstore.Open(t.Context(), db)
	require.NoError(t, err)
	return store, db
}

// appendByte makes key's value a byte longer, whoever else does so too.
func appendByte(ctx context.Context, store checkpoint.Store, key string) error {
	for {
		value, version, err := store.Get(ctx, key)
		if err == nil || errors.Is(err, checkpoint.ErrNotFound) {
			_, err = store.Put(ctx, key, append(value, 0xff), version)
		}
		if !errors.Is(err, checkpoint.ErrConflict) {
			return err
		}
	}
}

// requireNoLostUpdate has two stores, as of two processes, race for all keys, each with two writers.
func requireNoLostUpdate(t *testing.T, config pgx.ConnConfig) {
	const rounds = 3
	one, db := openOn(t, config)
	other, _ := openOn(t, config)
	writers := []checkpoint.Store{one, one, other, other}
	for range rounds {
		var wg sync.WaitGroup
		for _, store := range writers {
			wg.Go(func() { eachKey(func(_ int, key string) { assert.NoError(t, appendByte(t.Context(), store, key)) }) })
		}
		wg.Wait()
	}
	eachKey(func(_ int, key string) {
		value, _, err := one.Get(t.Context(), key)
		assert.NoError(t, err)
		assert.Equal(t, strings.Repeat("\xff", rounds*len(writers)), string(value))
	})

	eachKey(func(_ int, key string) { assert.NoError(t, appendByte(t.Context(), one, key)) })
	var transactions int
	require.NoError(t, db.QueryRowContext(t.Context(), `SELECT count(DISTINCT xmin::text) FROM pawl.checkpoints`).Scan(&transactions))
	require.Less(t, transactions, manyKeys, "writes shared statements")
}

func TestSharedStatementsLoseNoUpdate(t *testing.T) {
	atEachIsolation(t, requireNoLostUpdate)
	t.Run("PgBouncer", func(t *testing.T) {
		database, err := url.Parse(shared.NewDatabase(t))
		require.NoError(t, err)
		database.Host = pgtest.StartPooler(t, database, "")
		config, err := pgx.ParseConfig(database.String())
		require.NoError(t, err)
		config.DefaultQueryExecMode = pgx.QueryExecModeExec
		requireNoLostUpdate(t, *config)
	})
}

// putAll writes value to every key at once. It updates versions, and returns each key's error.
func putAll(ctx context.Context, store checkpoint.Store, value string, versions *[manyKeys]string) (errs [manyKeys]error) {
	eachKey(func(i int, key string) { versions[i], errs[i] = store.Put(ctx, key, []byte(value), versions[i]) })
	return errs
}

func TestLockedRowAndBadVersionHoldUpOnlyTheirOwnWrites(t *testing.T) {
	ctx, database := t.Context(), shared.NewDatabase(t)
	store := open(t, database)
	var versions [manyKeys]string
	require.Zero(t, putAll(ctx, store, "1", &versions))
	blocker, err := pgtest.Connect(t, database).BeginTx(ctx, nil)
	require.NoError(t, err)
	_, err = blocker.ExecContext(ctx, `SELECT FROM pawl.checkpoints WHERE key IN ('key0', 'key1') FOR UPDATE`)
	require.NoError(t, err)

	var finished atomic.Int32
	eachKey(func(i int, key string) {
		var err error
		versions[i], err = store.Put(ctx, key, []byte("2"), versions[i])
		assert.NoError(t, err)
		if finished.Add(1) == manyKeys-2 {
			assert.NoError(t, blocker.Rollback())
		}
	})

	versions[0], versions[1] = "a NUL: \x00", "stale"
	errs := putAll(ctx, store, "3", &versions)
	require.Error(t, errs[0])
	require.ErrorIs(t, errs[1], checkpoint.ErrConflict)
	require.NoError(t, errors.Join(errs[2:]...))
}

func TestSharedWriteThatFailsAtItsCommitIsNotReportedAsStored(t *testing.T) {
	ctx, database := t.Context(), shared.NewDatabase(t)
	store := open(t, database)
	var versions [manyKeys]string
	require.Zero(t, putAll(ctx, store, "1", &versions))
	execSQL(t, pgtest.Connect(t, database), `
		CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE 'refused at the commit'; END $$;
		CREATE CONSTRAINT TRIGGER refuse AFTER UPDATE ON pawl.checkpoints INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION refuse()`)
	for _, err := range putAll(ctx, store, "2", &versions) {
		require.ErrorContains(t, err, "refused at the commit")
	}
}

func TestLostReplyToASharedWriteIsNoConflict(t *testing.T) {
	config, armed := lossyConfig(t, func(reply string) bool {
		return strings.Contains(reply, "UPDATE ") && !strings.Contains(reply, "UPDATE 1\x00")
	})
	store, _ := openOn(t, config)
	var versions [manyKeys]string
	for armed.Store(true); armed.Load(); {
		for i, err := range putAll(t.Context(), store, "1", &versions) {
			require.NotErrorIs(t, err, checkpoint.ErrConflict)
			if err == nil {
				require.NotEmpty(t, versions[i])
			}
		}
	}
	require.Contains(t, versions, "", "those who lost the reply were told")
}

func TestSharedWritesSurviveACrashWithSynchronousCommitOff(t *testing.T) {
	server := pgtest.Start(t, "synchronous_commit=off", "wal_writer_delay=10s")
	database := server.NewDatabase(t)
	var versions [manyKeys]string
	store := open(t, database)
	for _, value := range []string{"inserted", "updated"} {
		require.Zero(t, putAll(t.Context(), store, value, &versions))
		server.Crash(t)
		server.Restart(t)
		store = open(t, database)
		eachKey(func(_ int, key string) {
			stored, _, err := store.Get(t.Context(), key)
			assert.NoError(t, err)
			assert.Equal(t, value, string(stored))
		})
	}
}

func TestRowThatTheServerRefusesFailsOnlyItsOwnWrite(t *testing.T) {
	for _, condition := range []string{"insufficient_privilege", "check_violation", "raise_exception"} {
		ctx, database := t.Context(), shared.NewDatabase(t)
		store := open(t, database)
		var versions [manyKeys]string
		require.Zero(t, putAll(ctx, store, "1", &versions))
		execSQL(t, pgtest.Connect(t, database), `
			CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE `+condition+`; END $$;
			CREATE TRIGGER refuse BEFORE UPDATE ON pawl.checkpoints FOR EACH ROW WHEN (NEW.key = 'key0') EXECUTE FUNCTION refuse()`)
		errs := putAll(ctx, store, "2", &versions)
		require.ErrorContains(t, errs[0], condition)
		require.NoError(t, errors.Join(errs[1:]...))
	}
}
