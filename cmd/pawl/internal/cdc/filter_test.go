package cdc

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pawl/pawl/pipeline/pgsource"
)

func TestFiltersChooseTables(t *testing.T) {
	tables := []pgsource.TableName{
		{Schema: "public", Name: "orders"}, {Schema: "public", Name: "Secrets"}, {Schema: "public", Name: "a.b*"}, {Schema: "public", Name: "outbox"},
		{Schema: "audit", Name: "orders"}, {Schema: "audit", Name: "注文"},
	}
	for want, f := range map[string]sourceFlags{
		`audit.orders audit."注文"`:                   {includeSchemas: nameList{"a*"}},
		`public.orders audit.orders`:                {includeTables: nameList{"ORDER?"}},
		`audit.orders`:                              {includeSchemas: nameList{"audit"}, includeTables: nameList{"orders"}},
		`public."a.b*" audit."注文"`:                  {includeTables: nameList{`*."a.b*"`, "注?", `"secrets"`}},
		`public.orders public.outbox`:               {includeTables: nameList{"public.orders"}, outbox: "outbox"},
		`public.orders public."a.b*" public.outbox`: {includeTables: nameList{"*"}, excludeSchemas: nameList{"audit"}, excludeTables: nameList{"secrets"}},
	} {
		filter, err := f.newFilter()
		require.NoError(t, err)
		var got []string
		for _, table := range tables {
			if filter.admits(table) {
				got = append(got, table.String())
			}
		}
		assert.Equal(t, want, strings.Join(got, " "))
	}
}

func TestAnExclusionThatWouldExcludeNothingIsNoticed(t *testing.T) {
	for _, text := range []string{`public\.users`, `public.tmp_.*`, `.*_old`, `audit_.*`, `^users`, `users$`, `a|b`, `t[0-9]`, `tmp_%`, `"open`, `a b`, `'users'`} {
		_, err := (&sourceFlags{excludeTables: nameList{text}}).newFilter()
		assert.ErrorContains(t, err, "--exclude-tables", text)
	}
	_, err := (&sourceFlags{excludeSchemas: nameList{"tenant_.*"}}).newFilter()
	assert.ErrorContains(t, err, "--exclude-schemas")

	filter, err := (&sourceFlags{excludeTables: nameList{"usres", "u*", "users"}}).newFilter()
	require.NoError(t, err)
	assert.False(t, filter.admits(pgsource.TableName{Schema: "public", Name: "users"}))
	assert.Equal(t, []string{"usres"}, filter.unmatched())
}

func FuzzATablesShownNameMatchesIt(f *testing.F) {
	f.Add("public", `a"b.*`)
	f.Add("注", "x\n$")
	f.Fuzz(func(t *testing.T, schema, name string) {
		_, _ = parsePatterns("--include-tables", []string{schema}) // it must not panic
		table := pgsource.TableName{Schema: strings.ToValidUTF8("s"+schema, ""), Name: strings.ToValidUTF8("t"+name, "")}
		patterns, err := parsePatterns("--exclude-tables", []string{table.String()})
		require.NoError(t, err)
		assert.True(t, matchAny(patterns, table))
	})
}
