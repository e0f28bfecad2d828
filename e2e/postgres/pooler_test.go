//go:build e2e && unix

package postgres

import (
	"context"
	"database/sql"
	"fmt"
	"net"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kfake"

	"github.com/pawl/pawl/checkpoint/pgstore"
	"github.com/pawl/pawl/internal/testsupport/pawltest"
	"github.com/pawl/pawl/internal/testsupport/pgtest"
	"github.com/pawl/pawl/internal/testsupport/testlog"
)

// startPooler puts PgBouncer, in transaction mode and with one server connection, before a
// database. It returns the address. settings are added to the database's line.
func startPooler(t *testing.T, database *url.URL, settings string) string {
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	require.NoError(t, err)
	address := listener.Addr().(*net.TCPAddr)
	require.NoError(t, listener.Close())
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
`, database.Path[1:], database.Hostname(), database.Port(), database.User.Username(), password, settings, address.Port)
	if os.Geteuid() == 0 {
		config += "user = nobody\n" // it refuses to run as root
	}
	path := filepath.Join(t.TempDir(), "pgbouncer.ini")
	require.NoError(t, os.WriteFile(path, []byte(config), 0o600))

	program, err := exec.LookPath("pgbouncer")
	if err != nil {
		program = "/usr/sbin/pgbouncer" // Debian's place, which only root has on its PATH
	}
	var log testlog.Log
	pooler := exec.CommandContext(t.Context(), program, path)
	pooler.Stderr = &log
	require.NoError(t, pooler.Start(), "this test needs PgBouncer")
	t.Cleanup(func() { _ = pooler.Wait() }) // the test's end kills it
	require.Eventually(t, func() bool { return len(log.With("process up")) > 0 }, patience, 10*time.Millisecond)
	return address.String()
}

func TestCommandReachesThePrimaryByAnyWay(t *testing.T) {
	ctx, cancel := context.WithTimeout(t.Context(), 5*patience)
	defer cancel()
	pawl := pawltest.Build(ctx, t)
	broker, err := kfake.NewCluster(kfake.NumBrokers(1), kfake.SeedTopics(1, "lines"))
	require.NoError(t, err)
	defer broker.Close()
	input := filepath.Join(t.TempDir(), "input")
	relay := func(database *url.URL, servers, lines string, args ...string) *pawltest.Process {
		require.NoError(t, os.WriteFile(input, []byte(lines), 0o600))
		state := strings.Replace(database.String(), database.Host, servers, 1)
		return pawl.Start(nil, append([]string{"relay", input, "--topic", "lines", "--brokers", broker.ListenAddrs()[0], "--state", state, "--max-restarts", "0"}, args...)...)
	}
	server := pgtest.Start(t)
	database, err := url.Parse(server.NewDatabase(t))
	require.NoError(t, err)

	pooler := startPooler(t, database, "")
	relay(database, pooler, "1\n").Exits(0)
	relay(database, pooler, "1\n2\n").Exits(0)

	readOnly := startPooler(t, database, "connect_query='SET default_transaction_read_only = on'")
	relay(database, readOnly+","+database.Host, "1\n2\n3\n").Exits(0)

	server.Stop(t)
	waiting := relay(database, database.Host, "1\n2\n3\n4\n", "--max-restarts", "-1")
	pawl.Until("it had tried the database", func() bool { return strings.Contains(waiting.Output(), "refused") })
	server.Restart(t)
	waiting.Exits(0)
	require.EqualValues(t, 4, broker.PartitionInfo("lines", 0).HighWatermark, "each run resumed where the last had stopped")
}

func TestStoreDropsItsConnectionsToAStandby(t *testing.T) {
	db := pgtest.Connect(t, shared.NewDatabase(t))
	store, err := pgstore.Open(t.Context(), db)
	require.NoError(t, err)
	// The pool's connections refuse writes as a standby does, and a new one would not.
	db.SetMaxIdleConns(3)
	var held []*sql.Conn
	for range 3 {
		conn, err := db.Conn(t.Context())
		require.NoError(t, err)
		_, err = conn.ExecContext(t.Context(), "SET default_transaction_read_only = on")
		require.NoError(t, err)
		held = append(held, conn)
	}
	for _, conn := range held {
		require.NoError(t, conn.Close())
	}
	_, err = store.Put(t.Context(), "orders", []byte("1"), "")
	require.NoError(t, err)
}
