// Package state opens the checkpoint store that --state names.
package state

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/stdlib"

	"github.com/pawl/pawl/checkpoint"
	"github.com/pawl/pawl/checkpoint/filestore"
	"github.com/pawl/pawl/checkpoint/pgstore"
	"github.com/pawl/pawl/cmd/pawl/internal/exit"
	"github.com/pawl/pawl/internal/fault"
)

// Local is the state folder in the working folder.
const Local = ".pawl"

// Default returns the folder that --state names unless it is given: [Local] if that exists, and otherwise the user's.
func Default() string {
	if info, err := os.Stat(Local); err == nil && info.IsDir() {
		return Local
	}
	return OfUser()
}

// OfUser returns the user's state folder, which is the same in every working folder. For a user who has no home, it is [Local].
func OfUser() string {
	if dir := os.Getenv("XDG_STATE_HOME"); filepath.IsAbs(dir) {
		return filepath.Join(dir, "pawl")
	}
	home, _ := os.UserHomeDir() // it is empty after an error
	if info, err := os.Stat(home); err != nil || !info.IsDir() || home == filepath.Dir(home) {
		return Local
	}
	return filepath.Join(home, ".local", "state", "pawl")
}

const (
	databaseOpenTimeout = 10 * time.Second
	// serverConnectTimeout leaves time for the URL's other servers when one is silent.
	serverConnectTimeout = 3 * time.Second
	// poolSize keeps a thousand streams from opening a connection each.
	poolSize = 16
)

// connectionString matches what is surely meant for a database. As a folder's
// name it would put a password on the disk and into errors.
var connectionString = regexp.MustCompile(`(?i)://|^postgres(ql)?:|(^|\s)(password|host|dbname)\s*=`)

// IsDatabaseURL reports whether --state names PostgreSQL rather than a folder.
func IsDatabaseURL(state string) bool {
	return strings.HasPrefix(state, "postgres://") || strings.HasPrefix(state, "postgresql://")
}

// Open opens the store that --state names, for streams to run on. It creates no folder and
// connects to nothing, so a database that is down is retried like any other failure of a stream.
// No error of its own or of the store holds the database's password.
func Open(_ context.Context, state string) (store checkpoint.Store, closeStore func() error, err error) {
	if !IsDatabaseURL(state) {
		return openFolder(state)
	}
	config, err := ParseDatabaseURL("--state", state)
	if err != nil {
		return nil, nil, err
	}
	db := openPool(config, true)
	if store, err = pgstore.New(db); err != nil {
		return nil, nil, errors.Join(err, db.Close())
	}
	return store, db.Close, nil
}

// Connect is Open for a command that does one thing and ends. It fails at once if the database
// does not answer. If the URL names only one server, that may be a standby.
func Connect(ctx context.Context, state string) (store checkpoint.Store, closeStore func() error, err error) {
	if !IsDatabaseURL(state) {
		return openFolder(state)
	}
	config, err := ParseDatabaseURL("--state", state)
	if err != nil {
		return nil, nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, databaseOpenTimeout)
	defer cancel()
	db := openPool(config, hasSeveralServers(config))
	if store, err = pgstore.Open(ctx, db); err != nil {
		return nil, nil, errors.Join(fmt.Errorf("--state: PostgreSQL at %s port %d: %w", config.Host, config.Port, err), db.Close())
	}
	return store, db.Close, nil
}

func openFolder(state string) (checkpoint.Store, func() error, error) {
	if !IsFolder(state) {
		return nil, nil, exit.Usagef("--state must be a folder, or a URL that starts with postgres:// or postgresql://")
	}
	files, err := filestore.Open(state)
	if err != nil {
		return nil, nil, fmt.Errorf("--state: %w", err)
	}
	return files, func() error { return nil }, nil
}

func openPool(config *pgx.ConnConfig, primaryOnly bool) *sql.DB {
	// pgx's default prepares named statements, which a pooler in transaction mode mixes up.
	if config.DefaultQueryExecMode == pgx.QueryExecModeCacheStatement {
		config.DefaultQueryExecMode = pgx.QueryExecModeExec
	}
	if config.ConnectTimeout == 0 && hasSeveralServers(config) {
		config.ConnectTimeout = serverConnectTimeout
	}
	if config.ValidateConnect == nil && primaryOnly {
		config.ValidateConnect = func(ctx context.Context, conn *pgconn.PgConn) error {
			if err := pgconn.ValidateConnectTargetSessionAttrsReadWrite(ctx, conn); err != nil {
				return fault.Unavailable("postgres_not_primary", fmt.Errorf("it is not the primary: %w", err))
			}
			return nil
		}
	}
	db := stdlib.OpenDB(*config)
	db.SetMaxOpenConns(poolSize)
	db.SetMaxIdleConns(poolSize)
	return db
}

func hasSeveralServers(config *pgx.ConnConfig) bool {
	return slices.ContainsFunc(config.Fallbacks, func(f *pgconn.FallbackConfig) bool { return f.Host != config.Host || f.Port != config.Port })
}

// ParseDatabaseURL reads the value of the named flag. Its errors do not hold the password.
func ParseDatabaseURL(flag, url string) (*pgx.ConnConfig, error) {
	const advice = "write postgres://USER:PASSWORD@HOST:PORT/DATABASE with any @ / ? % & or space in a part percent-encoded, " +
		"or leave the password out and set PGPASSWORD"

	// With a stray @ or / the URL may still parse, but with a piece of the
	// password as the host or the database, and errors name those.
	_, rest, _ := strings.Cut(url, "://")
	if user, after, ok := strings.Cut(rest, "@"); ok && (strings.ContainsAny(user, "/?") || strings.Contains(after, "@")) {
		return nil, exit.Usagef("%s: the database URL is ambiguous; %s", flag, advice)
	}
	config, err := pgx.ParseConfig(url)
	if err != nil {
		// pgx's text quotes the URL, which it can mask only where it parsed.
		if file, ok := errors.AsType[*fs.PathError](err); ok {
			return nil, exit.Usagef("%s: the database settings name a file that cannot be read: %w", flag, file)
		}
		return nil, exit.Usagef("%s: the database URL, or a PG* environment variable, is not valid; %s", flag, advice)
	}
	if config.RuntimeParams["application_name"] == "" {
		config.RuntimeParams["application_name"] = "pawl"
	}
	return config, nil
}

// Argument repeats --state for a command that the user is told to run.
func Argument(state string) string {
	switch {
	case state == Default():
		return ""
	case IsDatabaseURL(state):
		return " --state URL" // it may hold a password
	default:
		return fmt.Sprintf(" --state %q", state)
	}
}

// IsFolder reports whether --state can be a folder's name.
func IsFolder(state string) bool { return state != "" && !connectionString.MatchString(state) }
