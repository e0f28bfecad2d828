//go:build unix

package pgtest

import (
	"fmt"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// StartPooler puts PgBouncer, in transaction mode and with one server connection, before a
// database, and returns its address. settings are added to the database's line, and lines to
// the section [pgbouncer].
func StartPooler(t testing.TB, database *url.URL, settings string, lines ...string) string {
	t.Helper()
	port, err := freePort()
	require.NoError(t, err)
	if os.Geteuid() == 0 {
		lines = append(lines, "user = nobody") // it refuses to run as root
	}
	password, _ := database.User.Password()
	config := fmt.Sprintf(`[databases]
%s = host=%s port=%s user=%s password=%s %s
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = %d
unix_socket_dir =
auth_type = any
pool_mode = transaction
default_pool_size = 1
%s
`, database.Path[1:], database.Hostname(), database.Port(), database.User.Username(), password, settings, port, strings.Join(lines, "\n"))
	path := filepath.Join(t.TempDir(), "pgbouncer.ini")
	require.NoError(t, os.WriteFile(path, []byte(config), 0o600))
	log, err := os.Create(path + ".log")
	require.NoError(t, err)
	defer log.Close()

	program, err := exec.LookPath("pgbouncer")
	if err != nil {
		program = "/usr/sbin/pgbouncer" // Debian's place, which only root has on its PATH
	}
	pooler := exec.CommandContext(t.Context(), program, path)
	pooler.Stderr = log
	require.NoError(t, pooler.Start(), "this test needs PgBouncer")
	t.Cleanup(func() { _ = pooler.Wait() }) // the test's end kills it
	require.Eventually(t, func() bool {
		text, _ := os.ReadFile(log.Name())
		return strings.Contains(string(text), "process up")
	}, startTimeout, 10*time.Millisecond)
	return fmt.Sprintf("127.0.0.1:%d", port)
}
