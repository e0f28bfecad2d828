package pgsource

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"strings"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/pawl/pawl/pipeline/pgsource/internal/sqlname"
	"github.com/pawl/pawl/pipeline/pgsource/internal/wal"
)

const (
	connectTimeout = 10 * time.Second
	// queryTimeout bounds a statement that has no reason to be slow, so that a dead
	// connection is noticed.
	queryTimeout = 30 * time.Second
)

// sessionSettings overrule those of the server, the database, the role and the URL.
var sessionSettings = map[string]string{
	// A value must have the same text in a snapshot and in the log, on any server.
	"client_encoding": "UTF8", "timezone": "UTC", "datestyle": "ISO, YMD", "intervalstyle": "postgres",
	"extra_float_digits": "3", "bytea_output": "hex", "standard_conforming_strings": "on",
	"search_path": "pg_catalog",

	"row_security":                  "off", // fail rather than miss rows
	"statement_timeout":             "0",
	"lock_timeout":                  "2s",
	"jit":                           "off",
	"synchronous_commit":            "local", // the server streams only what it has flushed
	"default_transaction_read_only": "off",
	"default_transaction_isolation": "read committed",
}

// server is how to reach the database.
type server struct{ config *pgx.ConnConfig }

func newServer(config *pgx.ConnConfig) (server, error) {
	if config == nil {
		return server{}, errors.New("the connection's config is nil")
	}
	config = config.Copy()
	params := map[string]string{"application_name": "pawl"}
	for name, value := range config.RuntimeParams {
		params[strings.ToLower(name)] = value
	}
	maps.Copy(params, sessionSettings)
	delete(params, "replication")
	config.RuntimeParams = params
	config.Database = cmp.Or(config.Database, config.User)
	config.ConnectTimeout = cmp.Or(config.ConnectTimeout, connectTimeout)
	config.ValidateConnect = pgconn.ValidateConnectTargetSessionAttrsPrimary // of several hosts, follow the primary
	config.AfterConnect = passBytes(config.AfterConnect)
	config.DefaultQueryExecMode = pgx.QueryExecModeCacheDescribe
	config.StatementCacheCapacity = max(config.StatementCacheCapacity, 8)
	config.DescriptionCacheCapacity = max(config.DescriptionCacheCapacity, 32)
	return server{config}, nil
}

// uncheckedEncoding is that of a database which stores any bytes as text.
const uncheckedEncoding = "SQL_ASCII"

// passBytes has such a database send its bytes as they are. Asked for UTF-8, it would fail at a bad
// value each time, and no stream could get past that place in the log.
func passBytes(next pgconn.AfterConnectFunc) pgconn.AfterConnectFunc {
	return func(ctx context.Context, conn *pgconn.PgConn) (err error) {
		if conn.ParameterStatus("server_encoding") == uncheckedEncoding {
			err = conn.Exec(ctx, "SET client_encoding = "+uncheckedEncoding).Close()
		}
		if err != nil || next == nil {
			return err
		}
		return next(ctx, conn)
	}
}

func (s server) connect(ctx context.Context) (*pgx.Conn, error) {
	conn, err := pgx.ConnectConfig(ctx, s.config)
	return conn, connectError(err)
}

// laterSettings cannot go with the others: older servers do not know some of them, and the database's own
// currency must be read first.
var laterSettings = map[string]string{
	"lc_monetary": "C", "transaction_timeout": "0", "idle_session_timeout": "0", "idle_in_transaction_session_timeout": "0",
	"client_min_messages": "warning", // since PostgreSQL 18, a missing publication is only a warning
}

// enforce sets the settings on a connection that reads rows, since a proxy may have dropped them on the way.
// Behind a pooler they would stay for its other clients, so that must have been ruled out.
func enforce(ctx context.Context, conn *pgconn.PgConn, more map[string]string) error {
	settings := maps.Clone(sessionSettings)
	maps.Copy(settings, laterSettings)
	maps.Copy(settings, more)
	if conn.ParameterStatus("server_encoding") == uncheckedEncoding {
		delete(settings, "client_encoding")
	}
	var rows []string
	for name, value := range settings {
		rows = append(rows, fmt.Sprintf("('%s', '%s')", name, value))
	}
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	return serverError("set the session's settings", conn.Exec(ctx, `SELECT pg_catalog.set_config(name, value, false) FROM (VALUES `+
		strings.Join(rows, ", ")+`) s(name, value) WHERE pg_catalog.current_setting(name, true) IS NOT NULL`).Close())
}

// reconnect returns conn if it is open and outside any transaction, and otherwise a new connection for reading rows.
func (s server) reconnect(ctx context.Context, conn *pgx.Conn) (*pgx.Conn, error) {
	if conn != nil && !conn.IsClosed() && conn.PgConn().TxStatus() != 'I' {
		_, _ = conn.Exec(ctx, "ROLLBACK") // its status tells
	}
	if conn != nil && !conn.IsClosed() && conn.PgConn().TxStatus() == 'I' {
		return conn, nil
	}
	closeConn(conn)
	conn, err := s.connect(ctx)
	if err != nil {
		return nil, err
	}
	if err := enforce(ctx, conn.PgConn(), nil); err != nil {
		closeConn(conn)
		return nil, err
	}
	return conn, nil
}

// replicationSettings lets the creation of a slot wait for open transactions.
var replicationSettings = map[string]string{"lock_timeout": "0"}

func (s server) connectForReplication(ctx context.Context) (*pgconn.PgConn, error) {
	config := wal.Config(&s.config.Config)
	conn, err := pgconn.ConnectConfig(ctx, config)
	if sqlState(err) == stateNoPrivilege {
		return nil, setupErrorf("role %s may not replicate; run: ALTER ROLE %s REPLICATION; (on Amazon RDS: GRANT rds_replication TO %[2]s;)",
			config.User, sqlname.Quote(config.User))
	}
	return conn, connectError(err)
}

func connectError(err error) error {
	if e, ok := errors.AsType[*pgconn.PgError](err); ok && e.Code == stateProtocolViolation && strings.Contains(e.Message, "startup parameter") {
		return poolerError(e)
	}
	return serverError("connect to PostgreSQL", err)
}

func poolerError(cause error) error {
	return setupErrorf("a pooler such as PgBouncer seems to be in the way; connect to PostgreSQL's own host and port (%w)", cause)
}

// hangUp closes conn, and waits for the goroutine that pgconn starts after a cancellation.
func hangUp(conn *pgconn.PgConn) {
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	_ = conn.Close(ctx) // nothing is left to lose
	select {
	case <-conn.CleanupDone():
	case <-ctx.Done():
	}
}

// closeConn is hangUp for a connection that may not have been made.
func closeConn(conn *pgx.Conn) {
	if conn != nil {
		hangUp(conn.PgConn())
	}
}

// sleep reports false if ctx ends first.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}

// sharedConn is an attempt's ordinary connection, which its goroutines take turns on.
type sharedConn struct {
	mu   sync.Mutex
	conn *pgx.Conn
}

func (s *sharedConn) close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	closeConn(s.conn)
}

// use calls fn with the connection and a deadline. doing describes it in an error.
func (s *sharedConn) use(ctx context.Context, doing string, fn func(context.Context, *pgx.Conn) error) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	return serverError(doing, fn(ctx, s.conn))
}

func (s *sharedConn) scan(ctx context.Context, doing, query string, args []any, into ...any) error {
	return s.use(ctx, doing, func(ctx context.Context, conn *pgx.Conn) error {
		return conn.QueryRow(ctx, query, args...).Scan(into...)
	})
}

func (s *sharedConn) exec(ctx context.Context, doing, statements string) error {
	return s.use(ctx, doing, func(ctx context.Context, conn *pgx.Conn) error {
		_, err := conn.Exec(ctx, statements)
		return err
	})
}

func collect[T any](ctx context.Context, conn *pgx.Conn, query string, args ...any) ([]T, error) {
	rows, _ := conn.Query(ctx, query, args...) // CollectRows returns the error
	return pgx.CollectRows(rows, pgx.RowToStructByPos[T])
}
