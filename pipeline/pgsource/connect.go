package pgsource

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"strings"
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
	"extra_float_digits": "3", "bytea_output": "hex", "lc_monetary": "C", "standard_conforming_strings": "on",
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

func (s server) connectForReplication(ctx context.Context) (*pgconn.PgConn, error) {
	config := wal.Config(&s.config.Config)
	config.RuntimeParams["lock_timeout"] = "0" // creating a slot waits for open transactions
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

// sleep reports false if ctx ends first.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}
