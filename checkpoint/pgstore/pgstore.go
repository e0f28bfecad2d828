// Package pgstore keeps checkpoints in PostgreSQL, for writers on different
// machines.
//
// It uses only database/sql, so the program chooses the driver; it is tested
// with pgx. Every statement runs outside any transaction, so a frozen
// client holds no lock. Connect to the primary: a replica's answers may be
// out of date.
//
// Concurrent calls share statements, so give all of a process's streams the
// same Store. Each write remains a compare-and-swap with a result of its own.
package pgstore

import (
	"context"
	"crypto/rand"
	"database/sql"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"sync/atomic"

	"github.com/pawl/pawl/internal/fault"
	"github.com/pawl/pawl/internal/positions/registry"
)

// Store is a checkpoint.Store in PostgreSQL. It is safe for concurrent use.
type Store struct {
	db     *sql.DB
	schema string      // quoted
	ready  atomic.Bool // the tables exist, and are of this format

	reads            *batcher[string, row]
	inserts, updates *batcher[change, bool]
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

// maxSharedBytes is the size of the largest value that shares a statement with others.
const maxSharedBytes = 16 << 10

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
	named := strings.NewReplacer("{table}", schema+".checkpoints").Replace
	reads := reader{db, named(selectMany)}
	inserts, updates := writer{db, named(insertOne), named(insertMany)}, writer{db, named(updateOne), named(updateMany)}
	return &Store{
		db: db, schema: schema,
		reads:   &batcher[string, row]{alone: reads.alone, together: reads.together},
		inserts: &batcher[change, bool]{alone: inserts.alone, together: inserts.together},
		updates: &batcher[change, bool]{alone: updates.alone, together: updates.together},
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

// prepareFor also refuses a key that JSON might alter, or for which the server might refuse a shared statement.
func (s *Store) prepareFor(ctx context.Context, key string) error {
	if err := registry.CheckID(key); err != nil {
		return err
	}
	return s.prepare(ctx)
}

// Get implements checkpoint.Store.
func (s *Store) Get(ctx context.Context, key string) (value []byte, version string, err error) {
	if err := s.prepareFor(ctx, key); err != nil {
		return nil, "", err
	}
	switch found, err := s.reads.do(ctx, key); {
	case err != nil:
		return nil, "", failure(err)
	case found.version == "":
		return nil, "", registry.ErrNotFound
	default:
		return found.value, found.version, nil
	}
}

// Put implements checkpoint.Store.
func (s *Store) Put(ctx context.Context, key string, value []byte, version string) (next string, err error) {
	if err := s.prepareFor(ctx, key); err != nil {
		return "", err
	}
	writes := s.updates
	if version == "" {
		writes = s.inserts
	}
	write := writes.do
	if len(value) > maxSharedBytes {
		write = writes.alone
	}
	c := change{Key: key, Value: append([]byte{}, value...), Old: version, Next: rand.Text()} // a copy, and never NULL
	switch stored, err := write(ctx, c); {
	case err != nil:
		return "", failure(err)
	case !stored:
		return "", registry.ErrConflict
	default:
		return c.Next, nil
	}
}

// Keys implements checkpoint.Store.
func (s *Store) Keys(ctx context.Context) (keys []string, err error) {
	if err := s.prepare(ctx); err != nil {
		return nil, err
	}
	err = untilNoRace(func() error {
		keys = nil
		return eachRow(ctx, s.db, func(rows *sql.Rows) error {
			keys = append(keys, "")
			return rows.Scan(&keys[len(keys)-1])
		}, `SELECT key FROM `+s.schema+`.checkpoints`)
	})
	if err != nil {
		return nil, failure(err)
	}
	return keys, nil
}

// failure wraps a driver's error.
func failure(err error) error { return fault.JudgeEOF(nil, fmt.Errorf("pgstore: %w", err)) }
