//go:build e2e && unix

package postgres

import (
	"context"
	"database/sql"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/pawl/pawl/checkpoint"
	"github.com/pawl/pawl/checkpoint/filestore"
	"github.com/pawl/pawl/checkpoint/pgstore"
	"github.com/pawl/pawl/internal/testsupport/pgtest"
)

// patience bounds every wait for something that should take a moment.
const patience = time.Minute

var (
	shared pgtest.Shared
	orders = checkpoint.Stream{ID: "orders", Kind: "file", Source: "/data/orders.jsonl", Destination: "cluster/orders"}
)

func TestMain(m *testing.M) {
	if state := os.Getenv(contenderVariable); state != "" {
		fmt.Println("broke", contend(state))
		os.Exit(1)
	}
	goleak.VerifyTestMain(closingShared{m})
}

type closingShared struct{ *testing.M }

func (m closingShared) Run() int {
	status := m.M.Run()
	if err := shared.Close(); err != nil {
		fmt.Fprintln(os.Stderr, err)
		return 1
	}
	return status
}

// backends makes an empty store of each kind, and returns it as --state would name it.
var backends = []struct {
	name     string
	newState func(testing.TB) string
}{
	{"filestore", testing.TB.TempDir},
	{"pgstore", shared.NewDatabase},
}

// openState opens a folder or a database, until ctx ends.
func openState(ctx context.Context, state string) (checkpoint.Store, error) {
	if !strings.HasPrefix(state, "postgres") {
		return filestore.Open(state)
	}
	db, err := sql.Open("pgx", state)
	if err != nil {
		return nil, err
	}
	context.AfterFunc(ctx, func() { _ = db.Close() })
	return pgstore.Open(ctx, db)
}

func open(t testing.TB, state string) checkpoint.Store {
	t.Helper()
	store, err := openState(t.Context(), state)
	require.NoError(t, err)
	return store
}

func execSQL(t *testing.T, db *sql.DB, statements string) {
	t.Helper()
	_, err := db.ExecContext(t.Context(), statements)
	require.NoError(t, err)
}

func storedPosition(t *testing.T, store checkpoint.Store, id string) string {
	t.Helper()
	info, err := checkpoint.NewRegistry(store).Get(t.Context(), id)
	require.NoError(t, err)
	return info.Position
}
