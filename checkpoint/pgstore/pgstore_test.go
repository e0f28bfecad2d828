package pgstore_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/pawl/pawl/checkpoint"
	"github.com/pawl/pawl/checkpoint/pgstore"
)

// The tests that need a server are in e2e/postgres.

func TestOpenRefusesBadArguments(t *testing.T) {
	for _, name := range []string{"", "Pawl", "1st", "a.b", `a"b`, "a'b", "a\n", strings.Repeat("a", 64)} {
		_, err := pgstore.Open(t.Context(), nil, pgstore.WithSchema(name))
		require.ErrorIs(t, err, checkpoint.ErrInvalid)
		require.ErrorContains(t, err, "[a-z_][a-z0-9_]*")
	}
	_, err := pgstore.Open(t.Context(), nil)
	require.ErrorContains(t, err, "*sql.DB is nil")
}
