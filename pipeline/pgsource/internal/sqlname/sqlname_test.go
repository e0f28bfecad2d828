package sqlname

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestNamesAsUsersTypeThem(t *testing.T) {
	for _, c := range []struct {
		typed, schema, table string
		matches              bool
	}{
		{"orders", "public", "orders", true},
		{"orders", "sales", "orders", false},
		{" Sales . ORDERS ", "sales", "orders", true},
		{"Orders", "public", "Orders", true},
		{"orders", "public", "Orders", false},
		{`"Orders"`, "public", "orders", false},
		{`"a.b"."say ""x"""`, "a.b", `say "x"`, true},
		{"my table", "public", "my table", true},
	} {
		name, err := Table(c.typed)
		require.NoError(t, err)
		assert.Equal(t, c.matches, name.Matches(c.schema, c.table), c)
		shown, err := Table(Display(c.schema, c.table))
		require.NoError(t, err)
		assert.True(t, shown.Matches(c.schema, c.table))
	}
	for _, bad := range []string{"", " ", "a.", ".a", "a..b", `"a`, `a"b`, `""`, "a.b.c", "a\x00"} {
		_, err := Table(bad)
		assert.Error(t, err, "%q", bad)
	}
}
