package sqlname

import (
	"strings"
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

func FuzzNames(f *testing.F) {
	f.Add("public", "orders")
	f.Add(` "a.b" . C`, `say "x"`)
	f.Fuzz(func(t *testing.T, schema, table string) {
		if typed, err := Column(schema); err == nil {
			assert.Len(t, typed.parts, 3)
		}
		if schema == "" || table == "" || strings.Contains(schema+table, "\x00") {
			return
		}
		name, err := Table(Display(schema, table))
		require.NoError(t, err)
		assert.True(t, name.Matches(schema, table) && name.EndsWith(table))
	})
}
