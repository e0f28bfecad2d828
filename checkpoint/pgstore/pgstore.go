// Package pgstore keeps checkpoints in PostgreSQL, for writers on different
// machines.
//
// It uses only database/sql, so the program chooses the driver; it is tested
// with pgx. Every call is one statement outside any transaction, so a frozen
// client holds no lock. Connect to the primary: a replica's answers may be
// out of date.
package pgstore

import (
	"context"
	"crypto/rand"
	"database/sql"
	"errors"
	"fmt"
	"regexp"
	"sync/atomic"

	"github.com/pawl/pawl/internal/fault"
	"github.com/pawl/pawl/internal/positions/registry"
)

// Store is a checkpoint.Store in PostgreSQL. It is safe for concurrent use.
type Store struct {
	db                        *sql.DB
	get, insert, update, keys string      // statements, with the schema's name filled in
	schema                    string      // quoted
	ready                     atomic.Bool // the tables exist, and are of this format
}

// Option adjusts [Open] and [New].
type Option func(*settings)

type settings struct {
	schema string
}

// WithSchema sets the PostgreSQL schema that holds the store's tables. The
// default is "pawl". Each schema is a separate store. The name must match
// [a-z_][a-z0-9_]* and be at most 63 bytes.
func WithSchema(name string) Option {
	return func(s *settings) { s.schema = name }
}

var schemaName = regexp.MustCompile(`^[a-z_][a-z0-9_]{0,62}$`)

// durably ends each write. Where synchronous_commit is off, a crash of the
// server undoes writes that it has confirmed, and an undone epoch would let a
// fenced writer back in. This turns it on for the one statement.
const durably = ` RETURNING CASE current_setting('synchronous_commit') WHEN 'off' THEN set_config('synchronous_commit', 'on', true) END`

// Open returns the store in db, and creates its schema and tables if they are
// missing. Any number of processes may do so at once. Tables in a newer format
// give checkpoint.ErrCorrupt.
//
// ctx bounds Open alone. The caller keeps db, and closes it after the store's
// last use.
func Open(ctx context.Context, db *sql.DB, opts ...Option) (*Store, error) {
	store, err := New(db, opts...)
	if err == nil {
		err = store.prepare(ctx)
	}
	if err != nil {
		return nil, err
	}
	return store, nil
}

// New is like [Open], but connects to nothing. The store's first call does what Open would, and
// each later one tries again until that has succeeded. So a pipeline can start while the database
// is down, and retries it like any other failure.
func New(db *sql.DB, opts ...Option) (*Store, error) {
	s := settings{schema: "pawl"}
	for _, opt := range opts {
		opt(&s)
	}
	if !schemaName.MatchString(s.schema) {
		return nil, fault.Fatal("invalid", fmt.Errorf(
			"pgstore: %w schema name %q: it must match [a-z_][a-z0-9_]* and be at most 63 bytes", registry.ErrInvalid, s.schema))
	}
	if db == nil {
		return nil, fault.Fatal("invalid", errors.New("pgstore: the *sql.DB is nil"))
	}
	schema := `"` + s.schema + `"`
	table := schema + ".checkpoints"
	return &Store{
		db:     db,
		schema: schema,
		get:    `SELECT value, version FROM ` + table + ` WHERE key = $1`,
		insert: `INSERT INTO ` + table + ` (key, value, version) VALUES ($1, $2, $3) ON CONFLICT (key) DO NOTHING` + durably,
		update: `UPDATE ` + table + ` SET value = $2, version = $3 WHERE key = $1 AND version = $4` + durably,
		keys:   `SELECT key FROM ` + table,
	}, nil
}

func (s *Store) prepare(ctx context.Context) error {
	if s.ready.Load() {
		return nil
	}
	if err := ensureSchema(ctx, s.db, s.schema); err != nil {
		return failure(err)
	}
	s.ready.Store(true)
	return nil
}

// Get implements checkpoint.Store.
func (s *Store) Get(ctx context.Context, key string) (value []byte, version string, err error) {
	if err := s.prepare(ctx); err != nil {
		return nil, "", err
	}
	err = s.db.QueryRowContext(ctx, s.get, key).Scan(&value, &version)
	switch {
	case errors.Is(err, sql.ErrNoRows):
		return nil, "", registry.ErrNotFound
	case err != nil:
		return nil, "", failure(err)
	}
	return value, version, nil
}

// Put implements checkpoint.Store.
func (s *Store) Put(ctx context.Context, key string, value []byte, version string) (next string, err error) {
	if err := s.prepare(ctx); err != nil {
		return "", err
	}
	if value == nil {
		value = []byte{} // nil would be NULL
	}
	next = rand.Text()
	var result sql.Result
	if version == "" {
		result, err = write(ctx, s.db, s.insert, key, value, next)
	} else {
		result, err = write(ctx, s.db, s.update, key, value, next, version)
	}
	var changed int64
	if err == nil {
		changed, err = result.RowsAffected()
	}
	switch {
	case err != nil && !hasState(err, stateLostRace):
		return "", failure(err)
	case changed == 0:
		return "", registry.ErrConflict
	}
	return next, nil
}

// Keys implements checkpoint.Store.
func (s *Store) Keys(ctx context.Context) ([]string, error) {
	if err := s.prepare(ctx); err != nil {
		return nil, err
	}
	rows, err := s.db.QueryContext(ctx, s.keys)
	if err != nil {
		return nil, failure(err)
	}
	defer rows.Close()
	var keys []string
	for rows.Next() {
		var key string
		if err := rows.Scan(&key); err != nil {
			return nil, failure(err)
		}
		keys = append(keys, key)
	}
	if err := rows.Err(); err != nil {
		return nil, failure(err)
	}
	return keys, nil
}

// failure wraps a driver's error.
func failure(err error) error { return fault.JudgeEOF(nil, fmt.Errorf("pgstore: %w", err)) }
