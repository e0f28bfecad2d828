//go:build e2e

package chaos

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"sort"
	"strings"
	"sync"
	"time"

	"github.com/jackc/pglogrepl"
	"github.com/stretchr/testify/require"

	"github.com/pawl/pawl/internal/testsupport/pawltest"
	"github.com/pawl/pawl/internal/testsupport/pgtest"
	"github.com/pawl/pawl/internal/wait"
)

// In the plain format, a row of this table is exactly a record of the feed. A key's first
// record is an insert, and the others are updates. Writing a record twice changes nothing,
// so a transaction whose outcome is unknown can be repeated.
const (
	createFeed = `CREATE TABLE feed (n bigint, key text PRIMARY KEY)`
	writeFeed  = `INSERT INTO feed SELECT * FROM unnest($1::bigint[], $2::text[])
		ON CONFLICT (key) DO UPDATE SET n = excluded.n WHERE feed.n < excluded.n`
)

// newCapture is a pair of "pawl cdc" processes on a database of their own. It takes no
// snapshot, which would skip a key's earlier records: e2e/cdc has faults in snapshots.
func (r *run) newCapture(name string) pipeline {
	url := r.sourceServer.NewDatabase(r)
	t := &table{db: pgtest.Connect(r, url)}
	_, err := t.db.ExecContext(r.ctx, createFeed)
	require.NoError(r, err)

	appendKey := func(to []byte, n int64) []byte {
		return append(pawltest.AppendKey(append(to, `{"key":"`...), n), `"}`...)
	}
	p := r.numbered(name, name+".public.feed", r.store, appendKey, t.covers)
	p.args = append([]string{"cdc", "--postgres", url, "--topic-prefix", name, "--format", "plain", "--snapshot", "never"}, p.args...)
	p.write, p.settled = t.write, t.hasCheckpoint
	return r.withStandby(name, p)
}

// table takes a feed, and remembers where in the server's log each transaction had ended.
type table struct {
	db *sql.DB

	mu           sync.Mutex
	commits      []commit
	checkpointed bool
}

type commit struct {
	last int64         // record
	end  pglogrepl.LSN // at or a little past the commit
}

// write outlasts an outage of the server.
func (t *table) write(ctx context.Context, first, last int64) error {
	for {
		end, err := t.writeOnce(ctx, first, last)
		if err == nil {
			t.mu.Lock()
			defer t.mu.Unlock()
			t.commits = append(t.commits, commit{last, end})
			return nil
		}
		if wait.Sleep(ctx, 100*time.Millisecond); ctx.Err() != nil {
			return errors.Join(ctx.Err(), err)
		}
	}
}

func (t *table) writeOnce(ctx context.Context, first, last int64) (end pglogrepl.LSN, err error) {
	tx, err := t.db.BeginTx(ctx, nil)
	if err != nil {
		return 0, err
	}
	defer func() { _ = tx.Rollback() }()
	for n := first; n <= last; {
		var numbers []int64
		var keys []string
		for ; n <= last && len(keys) < pawltest.KeysInARow; n++ { // a statement may change a row only once
			numbers, keys = append(numbers, n), append(keys, string(pawltest.AppendKey(nil, n)))
		}
		if _, err := tx.ExecContext(ctx, writeFeed, numbers, keys); err != nil {
			return 0, err
		}
	}
	if err := tx.Commit(); err != nil {
		return 0, err
	}
	err = t.db.QueryRowContext(ctx, `SELECT pg_current_wal_lsn()::text`).Scan(&end)
	return end, err
}

// covers returns how many records a position is sure to cover.
func (t *table) covers(position string) (int64, error) {
	text, _, _ := strings.Cut(position, " ")
	lsn, err := pglogrepl.ParseLSN(text)
	if err != nil {
		return 0, fmt.Errorf("position %q: %w", position, err)
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.checkpointed = true
	if i := sort.Search(len(t.commits), func(i int) bool { return t.commits[i].end > lsn }); i > 0 {
		return t.commits[i-1].last, nil
	}
	return 0, nil
}

// hasCheckpoint tells that the slot exists, so that whatever is written from now on is captured.
func (t *table) hasCheckpoint() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.checkpointed
}
