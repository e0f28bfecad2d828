//go:build unix

package pgtest

import (
	"context"
	"crypto/rand"
	"database/sql"
	"net/url"
	"os"
	"strings"
	"sync"
	"testing"

	_ "github.com/jackc/pgx/v5/stdlib" // the "pgx" driver
	"github.com/stretchr/testify/require"
)

// URLVariable names the environment variable that points [Shared] at an
// existing server. Its user must be a superuser.
const URLVariable = "PAWL_POSTGRES_URL"

// Shared is one server for all the tests of a package that need no control
// over it. The zero value is ready, and starts the server on first use unless
// [URLVariable] is set. TestMain calls Close.
type Shared struct {
	// Settings are as for [Start]. With any, [URLVariable] is ignored.
	Settings []string

	once   sync.Once
	server *Server
	err    error
}

// NewDatabase is like [Server.NewDatabase].
func (s *Shared) NewDatabase(t testing.TB) string {
	t.Helper()
	if existing := os.Getenv(URLVariable); existing != "" && len(s.Settings) == 0 {
		return newDatabase(t, existing)
	}
	s.once.Do(func() { s.server, s.err = launch(s.Settings...) })
	require.NoError(t, s.err)
	return s.server.NewDatabase(t)
}

// Close stops the server, if one was started.
func (s *Shared) Close() error {
	if s.server == nil {
		return nil
	}
	return s.server.close()
}

// NewDatabase returns the URL, password included, of an empty database that
// lasts as long as the test.
func (s *Server) NewDatabase(t testing.TB) string {
	t.Helper()
	return newDatabase(t, s.url)
}

func newDatabase(t testing.TB, serverURL string) string {
	t.Helper()
	u, err := url.Parse(serverURL)
	if err != nil {
		t.Fatalf("%s is not a URL", URLVariable) // err would quote the password
	}
	name := "pawl_test_" + strings.ToLower(rand.Text())
	admin := Connect(t, serverURL)
	admin.SetMaxIdleConns(0) // a kept connection would not survive a restart
	_, err = admin.ExecContext(t.Context(), "CREATE DATABASE "+name)
	require.NoError(t, err)
	if serverURL == os.Getenv(URLVariable) { // our own servers are deleted whole
		t.Cleanup(func() {
			_, err := admin.ExecContext(context.Background(), "DROP DATABASE "+name+" WITH (FORCE)")
			require.NoError(t, err)
		})
	}
	u.Path = "/" + name
	return u.String()
}

// Connect returns a pool, through pgx, that is closed when the test ends.
func Connect(t testing.TB, databaseURL string) *sql.DB {
	t.Helper()
	db, err := sql.Open("pgx", databaseURL)
	require.NoError(t, err)
	t.Cleanup(func() { _ = db.Close() }) // fails if the test stopped the server
	return db
}
