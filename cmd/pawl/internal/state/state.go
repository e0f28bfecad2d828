// Package state opens the checkpoint store that --state names.
package state

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"regexp"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/stdlib"

	"github.com/pawl/pawl/checkpoint"
	"github.com/pawl/pawl/checkpoint/filestore"
	"github.com/pawl/pawl/checkpoint/pgstore"
	"github.com/pawl/pawl/cmd/pawl/internal/exit"
)

// Default is the folder that --state names unless it is given.
const Default = ".pawl"

const databaseOpenTimeout = 10 * time.Second

// connectionString matches what is surely meant for a database. As a folder's
// name it would put a password on the disk and into errors.
var connectionString = regexp.MustCompile(`(?i)://|^postgres(ql)?:|(^|\s)(password|host|dbname)\s*=`)

// IsDatabaseURL reports whether --state names PostgreSQL rather than a folder.
func IsDatabaseURL(state string) bool {
	return strings.HasPrefix(state, "postgres://") || strings.HasPrefix(state, "postgresql://")
}

// Open opens the store that --state names. It creates no folder. No
// error of its own or of the store holds the database's password.
func Open(ctx context.Context, state string) (store checkpoint.Store, closeStore func() error, err error) {
	switch {
	case IsDatabaseURL(state):
		return openDatabase(ctx, state)
	case !IsFolder(state):
		return nil, nil, exit.Usagef("--state must be a folder, or a URL that starts with postgres:// or postgresql://")
	}
	files, err := filestore.Open(state)
	if err != nil {
		return nil, nil, fmt.Errorf("--state: %w", err)
	}
	return files, func() error { return nil }, nil
}

func openDatabase(ctx context.Context, url string) (checkpoint.Store, func() error, error) {
	config, err := parseDatabaseURL(url)
	if err != nil {
		return nil, nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, databaseOpenTimeout)
	defer cancel()
	db := stdlib.OpenDB(*config)
	store, err := pgstore.Open(ctx, db)
	if err != nil {
		return nil, nil, errors.Join(fmt.Errorf("--state: PostgreSQL at %s port %d: %w", config.Host, config.Port, err), db.Close())
	}
	return store, db.Close, nil
}

func parseDatabaseURL(url string) (*pgx.ConnConfig, error) {
	const advice = "write postgres://USER:PASSWORD@HOST:PORT/DATABASE with any @ / ? % & or space in a part percent-encoded, " +
		"or leave the password out and set PGPASSWORD"

	// With a stray @ or / the URL may still parse, but with a piece of the
	// password as the host or the database, and errors name those.
	_, rest, _ := strings.Cut(url, "://")
	if user, after, ok := strings.Cut(rest, "@"); ok && (strings.ContainsAny(user, "/?") || strings.Contains(after, "@")) {
		return nil, exit.Usagef("--state: the database URL is ambiguous; %s", advice)
	}
	config, err := pgx.ParseConfig(url)
	if err != nil {
		// pgx's text quotes the URL, which it can mask only where it parsed.
		if file, ok := errors.AsType[*fs.PathError](err); ok {
			return nil, exit.Usagef("--state: the database settings name a file that cannot be read: %w", file)
		}
		return nil, exit.Usagef("--state: the database URL, or a PG* environment variable, is not valid; %s", advice)
	}
	if config.RuntimeParams["application_name"] == "" {
		config.RuntimeParams["application_name"] = "pawl"
	}
	return config, nil
}

// Argument repeats --state for a command that the user is told to run.
func Argument(state string) string {
	switch {
	case state == Default:
		return ""
	case IsDatabaseURL(state):
		return " --state URL" // it may hold a password
	default:
		return fmt.Sprintf(" --state %q", state)
	}
}

// IsFolder reports whether --state can be a folder's name.
func IsFolder(state string) bool { return state != "" && !connectionString.MatchString(state) }
