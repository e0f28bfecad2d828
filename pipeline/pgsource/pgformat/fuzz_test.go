package pgformat

import (
	"encoding/json"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pawl/pawl/pipeline/pgsource"
)

var someTypes = []Types{
	{}, {Decimals: DecimalsDouble, Times: TimesISO, Binary: BinaryHex, IntervalStrings: true, HstoreMaps: true},
	{Decimals: DecimalsString, Times: TimesNanoseconds, Binary: BinaryURLSafe}, {Times: TimesConnect, decimalNumbers: true}, {Times: TimesStructured},
}

// A column's default can be any text, whatever its type, so no parser may panic or hang.
func FuzzEveryType(f *testing.F) {
	for _, seed := range []string{
		"", "-1.29", "NaN", "1e+07", `\x4869`, "101", "-$1,234.50", "0001-01-01 00:00:00.5+00 BC", "24:00:00-05:30", "-infinity",
		"1 year -2 mons +3 days 04:05:06", "[(1,2),(3,4)]", `[0:1]={{"a\"",NULL}}`, `"a"=>"1", "b"=>NULL`, "'-7'::integer",
	} {
		f.Add(seed)
	}
	var appenders []appender
	var columns []pgsource.Column
	for name := range strings.FieldsSeq("bool int4 float4 float8 numeric money bytea varbit date time timetz timestamp timestamptz interval " +
		"point line circle lseg path box polygon hstore text") {
		for _, modifier := range []int32{-1, 3, 12<<16 | 2 + 4} {
			if modifier > 6 != (name == "numeric") && modifier >= 0 {
				continue
			}
			scalar := builtin(name, modifier)
			for _, of := range []pgsource.Type{scalar, {Element: &scalar, Delimiter: ','}} {
				appenders, columns = append(appenders, plainMapping(of).append), append(columns, pgsource.Column{Type: of})
				for _, types := range someTypes {
					m, _ := types.mapping(of)
					appenders = append(appenders, m.append)
				}
			}
		}
	}
	f.Fuzz(func(t *testing.T, text string) {
		for _, appendValue := range appenders {
			require.True(t, strings.HasPrefix(string(appendValue([]byte("kept"), []byte(text))), "kept"))
		}
		for _, c := range columns {
			c.Default = text
			debeziumMapping(c.Type).defaultOf(c)
		}
	})
}

func FuzzTextComesBack(f *testing.F) {
	f.Add("NULL", `a"\{,}=>`)
	f.Add("", "😀\n\x7f")
	quoted := func(text string) string { return `"` + strings.NewReplacer(`"`, `\"`, `\`, `\\`).Replace(text) + `"` }
	f.Fuzz(func(t *testing.T, a, b string) {
		if !utf8.ValidString(a) || !utf8.ValidString(b) {
			return
		}
		var list []*string
		require.NoError(t, json.Unmarshal(arrayOf(appendString, ',')(nil, []byte("{"+quoted(a)+",NULL,"+quoted(b)+"}")), &list))
		assert.Equal(t, []*string{&a, nil, &b}, list)
		var pairs map[string]string
		require.NoError(t, json.Unmarshal(appendHstore(nil, []byte(quoted(a)+"=>"+quoted(b))), &pairs))
		assert.Equal(t, map[string]string{a: b}, pairs)
	})
}
