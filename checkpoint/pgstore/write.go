package pgstore

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"encoding/json"
	"errors"
	"slices"
	"strings"
)

// durably is returned by each write. Where synchronous_commit is off, a crash of the
// server undoes writes that it has confirmed, and an undone epoch would let a
// fenced writer back in. This turns it on for the one statement.
const durably = `CASE current_setting('synchronous_commit') WHEN 'off' THEN set_config('synchronous_commit', 'on', true) END`

// The statements of Put. Those for many rows take a JSON array of changes, and return the versions
// that they have stored. They cannot deadlock: the update waits for no row, and the insert waits
// only for other inserts, which all go in the order of their keys.
const (
	insertOne = `INSERT INTO {table} (key, value, version) VALUES ($1, $2, $3) ON CONFLICT (key) DO NOTHING RETURNING ` + durably
	updateOne = `UPDATE {table} SET value = $2, version = $3 WHERE key = $1 AND version = $4 RETURNING ` + durably

	changes    = `json_to_recordset($1::text::json) AS c (key text, value text, old text, next text)`
	insertMany = `INSERT INTO {table} (key, value, version)
		SELECT key, decode(value, 'base64'), next FROM ` + changes + `
		WHERE NOT EXISTS (SELECT FROM {table} t WHERE t.key = c.key) ORDER BY key
		ON CONFLICT (key) DO NOTHING RETURNING version, ` + durably
	updateMany = `WITH locked AS (
			SELECT c.* FROM ` + changes + ` JOIN {table} t ON t.key = c.key AND t.version = c.old
			FOR NO KEY UPDATE OF t SKIP LOCKED)
		UPDATE {table} t SET value = decode(locked.value, 'base64'), version = locked.next
		FROM locked WHERE t.key = locked.key RETURNING t.version, ` + durably
)

const (
	// stateLostRace is a serialization failure, which is how a concurrent write shows where the
	// default isolation is stricter than READ COMMITTED.
	stateLostRace = "40001"
	// stateReadOnly is a standby's answer to a write.
	stateReadOnly = "25006"
)

// rolledBack has the states and classes with which one row can undo a statement: a lost race, a
// deadlock, a lock timeout, a bad value, a constraint, a policy, a view's check, a limit and a trigger.
var rolledBack = []string{stateLostRace, "40P01", "55P03", "22", "23", "42", "44", "54", "P0"}

// hasState reports whether err is the server's, with this SQLSTATE or one of this class.
func hasState(err error, want string) bool {
	var coded interface{ SQLState() string }
	return errors.As(err, &coded) && strings.HasPrefix(coded.SQLState(), want)
}

// untilNoRace repeats a statement that has lost a race, and so has changed nothing. The race may
// have been for another row, and the next try sees the winner's write.
func untilNoRace(statement func() error) error {
	for {
		if err := statement(); !hasState(err, stateLostRace) {
			return err
		}
	}
}

// change is one compare-and-swap.
type change struct {
	Key   string `json:"key"`
	Value []byte `json:"value"`
	Old   string `json:"old"` // the version that it replaces; empty for an insert
	Next  string `json:"next"`
}

// writer runs the statements of Put: those that insert, or those that update.
type writer struct {
	db        *sql.DB
	one, many string
}

func (w writer) alone(ctx context.Context, c change) (stored bool, err error) {
	args := []any{c.Key, c.Value, c.Next}
	if c.Old != "" {
		args = append(args, c.Old)
	}
	err = untilNoRace(func() error {
		changed, err := exec(ctx, w.db, w.one, args...)
		stored = changed > 0
		return err
	})
	return stored, err
}

// together answers only for the changes that it has stored. Whether another was in conflict, or
// its row merely locked, is for alone to find out.
func (w writer) together(ctx context.Context, all []change) (map[int]bool, error) {
	list, err := json.Marshal(all)
	if err != nil {
		return nil, err
	}
	versions := map[string]bool{}
	err = onPrimary(ctx, w.db, func(conn *sql.Conn) error {
		clear(versions) // a try that failed may have sent rows
		return eachRow(ctx, conn, func(rows *sql.Rows) error {
			var version string
			err := rows.Scan(&version, new(sql.RawBytes))
			versions[version] = true
			return err
		}, w.many, string(list))
	})
	switch {
	case slices.ContainsFunc(rolledBack, func(state string) bool { return hasState(err, state) }):
		return map[int]bool{}, nil // nothing was written, and one change may be the cause
	case err != nil:
		return nil, err // all may have been written, so a second try could conflict with the first
	}
	stored := make(map[int]bool, len(all))
	for i, c := range all {
		if versions[c.Next] {
			stored[i] = true
		}
	}
	return stored, nil
}

// exec runs a statement on the primary, and returns the number of rows that it changed.
func exec(ctx context.Context, db *sql.DB, statement string, args ...any) (changed int64, err error) {
	err = onPrimary(ctx, db, func(conn *sql.Conn) error {
		result, err := conn.ExecContext(ctx, statement, args...)
		if err == nil {
			changed, err = result.RowsAffected()
		}
		return err
	})
	return changed, err
}

// onPrimary gives write a connection to the primary. During a failover the pool may have connected
// to a standby, and would keep those connections for good, since they work. So each one that
// refuses the write is closed, and the next is tried, up to a new one.
func onPrimary(ctx context.Context, db *sql.DB, write func(*sql.Conn) error) (err error) {
	for range db.Stats().Idle + 1 {
		if err = tryConnection(ctx, db, write); !hasState(err, stateReadOnly) && !errors.Is(err, driver.ErrBadConn) {
			break
		}
	}
	return err
}

func tryConnection(ctx context.Context, db *sql.DB, write func(*sql.Conn) error) error {
	conn, err := db.Conn(ctx)
	if err != nil {
		return err
	}
	defer conn.Close()
	if err = write(conn); hasState(err, stateReadOnly) {
		_ = conn.Raw(func(any) error { return driver.ErrBadConn }) // has the pool discard it
	}
	return err
}
