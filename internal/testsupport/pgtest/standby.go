//go:build unix

package pgtest

import (
	"net/url"
	"os"
	"path/filepath"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"
)

// StartStandby runs a streaming standby of s until the test ends, on the physical slot
// "standby". It has the settings of s, and then these. SELECT pg_promote() promotes it.
func (s *Server) StartStandby(t testing.TB, settings ...string) *Server {
	t.Helper()
	return s.copy(t, settings, "--write-recovery-conf", "--create-slot", "--slot=standby")
}

// StartCopy runs a server from a backup of s until the test ends. It has the identity and
// the timeline of s, and no slots.
func (s *Server) StartCopy(t testing.TB) *Server {
	t.Helper()
	return s.copy(t, nil)
}

func (s *Server) copy(t testing.TB, settings []string, backupArgs ...string) *Server {
	t.Helper()
	dir, err := os.MkdirTemp("", "pawl-postgres-")
	require.NoError(t, err)
	c := &Server{bin: s.bin, dir: dir, owner: s.owner, settings: append(append([]string{}, s.settings...), settings...)}
	t.Cleanup(func() { require.NoError(t, c.close()) })
	if c.owner != nil {
		require.NoError(t, os.Chown(dir, int(c.owner.Uid), int(c.owner.Gid)))
	}
	out, err := c.command(s.Program("pg_basebackup"), append(backupArgs, "--pgdata=data", "--checkpoint=fast", "--no-sync", "--dbname="+s.url)...).CombinedOutput()
	require.NoError(t, err, "%s", out)
	c.port, err = freePort()
	require.NoError(t, err)
	c.url = c.Redirect(t, s.url)
	require.NoError(t, c.start())
	return c
}

// Redirect returns the URL of a database of another server, with the address of s.
func (s *Server) Redirect(t testing.TB, databaseURL string) string {
	t.Helper()
	u, err := url.Parse(databaseURL)
	require.NoError(t, err)
	u.Host = s.Address()
	return u.String()
}

// Address returns the server's host and port.
func (s *Server) Address() string { return "127.0.0.1:" + strconv.Itoa(s.port) }

// Program returns the path of one of the server's programs, such as pgbench.
func (s *Server) Program(name string) string { return filepath.Join(s.bin, name) }
