//go:build e2e && unix

package postgres

import (
	"context"
	"database/sql"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kfake"

	"github.com/pawl/pawl/checkpoint/pgstore"
	"github.com/pawl/pawl/internal/testsupport/pawltest"
	"github.com/pawl/pawl/internal/testsupport/pgtest"
)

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

	pooler := pgtest.StartPooler(t, database, "")
	relay(database, pooler, "1\n").Exits(0)
	relay(database, pooler, "1\n2\n").Exits(0)

	readOnly := pgtest.StartPooler(t, database, "connect_query='SET default_transaction_read_only = on'")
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
