//go:build e2e

package chaos

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"sort"
	"sync"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/pawl/pawl/internal/wait"
)

// A row of feed starts with a record of the feed. A key's first record is an insert, and the
// others are updates. The function makes the keys of [pawltest.AppendKey], and takes 200
// records at a time, because a statement may change a row only once.
//
// Each transaction leaves its number in done, so that one whose outcome is unknown can be repeated.
const createTables = `
CREATE TABLE feed (n bigint, key text PRIMARY KEY);
CREATE TABLE done (step int PRIMARY KEY);
CREATE FUNCTION write_feed(lowest bigint, highest bigint) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
	FOR low IN lowest..highest BY 200 LOOP
		INSERT INTO feed (n, key) SELECT i, i/2000 || '-' || i%200 FROM generate_series(low, least(low+199, highest)) i
			ON CONFLICT (key) DO UPDATE SET n = excluded.n;
	END LOOP;
END $$`

// migrations are a cycle. Each changes every row, and the log has none of those changes.
var migrations = []string{
	`ALTER TABLE feed ADD note int DEFAULT 7`,
	`ALTER TABLE feed ALTER note TYPE int USING note + 1`,
	`ALTER TABLE feed RENAME note TO remark`,
	`ALTER TABLE feed ALTER remark TYPE text`,
	`ALTER TABLE feed DROP remark, ADD flag bool DEFAULT true`,
	`ALTER TABLE feed DROP flag`,
}

// table takes a feed, and remembers where in the server's log each transaction had ended.
type table struct {
	db    *sql.DB
	steps int // transactions so far; only the feed's goroutine uses it

	mu           sync.Mutex
	migrated     int      // how many migrations have been queued
	queued       []string // statements to run before the feed's next write
	commits      []commit
	checkpointed bool
}

type commit struct {
	last int64  // record
	end  uint64 // at or a little past the commit
}

// migrate queues the next migration. It does not wait, since the server may be down.
func (t *table) migrate() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.queued = append(t.queued, migrations[t.migrated%len(migrations)])
	t.migrated++
}

// truncate queues a TRUNCATE.
func (t *table) truncate() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.queued = append(t.queued, `TRUNCATE feed`)
}

func (t *table) runQueued(ctx context.Context) error {
	t.mu.Lock()
	queued := t.queued
	t.queued = nil
	t.mu.Unlock()
	for _, statement := range queued {
		if _, err := t.run(ctx, statement); err != nil {
			return err
		}
	}
	return nil
}

func (t *table) write(ctx context.Context, first, last int64) error {
	if err := t.runQueued(ctx); err != nil {
		return err
	}
	end, err := t.run(ctx, fmt.Sprintf(`SELECT write_feed(%d, %d)`, first, last))
	if err != nil {
		return err
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.commits = append(t.commits, commit{last, end})
	return nil
}

// run commits a statement exactly once, and outlasts an outage of the server.
func (t *table) run(ctx context.Context, statement string) (end uint64, err error) {
	const uniqueViolation = "23505"
	t.steps++
	for {
		// Statements that are sent together are one transaction.
		_, err = t.db.ExecContext(ctx, fmt.Sprintf(`INSERT INTO done VALUES (%d); %s`, t.steps, statement))
		if refusal, ok := errors.AsType[*pgconn.PgError](err); err == nil || ok && refusal.Code == uniqueViolation {
			if err = t.db.QueryRowContext(ctx, `SELECT (pg_current_wal_lsn() - '0/0')::bigint`).Scan(&end); err == nil {
				return end, nil
			}
		}
		if wait.Sleep(ctx, 100*time.Millisecond); ctx.Err() != nil {
			return 0, errors.Join(ctx.Err(), err)
		}
	}
}

// covers returns how many records a position is sure to cover.
func (t *table) covers(position string) (int64, error) {
	var high, low uint64
	_, err := fmt.Sscanf(position, "%X/%X", &high, &low)
	lsn := high<<32 | low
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
