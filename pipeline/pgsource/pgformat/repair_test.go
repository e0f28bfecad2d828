package pgformat

import (
	"bytes"
	"encoding/json"
	"fmt"
	"reflect"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pawl/pawl/pipeline/pgsource"
	"github.com/pawl/pawl/producer"
)

func withSchemas() pgsource.Format {
	return newChain(Config{Prefix: "p", Key: JSON(true), Value: JSON(true)}).format()
}

func formats() map[string]pgsource.Format {
	return map[string]pgsource.Format{"debezium": DebeziumFormat("p"), "schema": withSchemas(), "plain": PlainFormat("p")}
}

func collect(to *[]producer.Record) func(producer.Record) error {
	return func(r producer.Record) error {
		r.Key, r.Value, r.Headers = bytes.Clone(r.Key), bytes.Clone(r.Value), append([]producer.Header(nil), r.Headers...)
		for i := range r.Headers {
			r.Headers[i].Value = bytes.Clone(r.Headers[i].Value)
		}
		*to = append(*to, r)
		return nil
	}
}

// insertOf returns an insert into a table whose key is its first column.
func insertOf(row pgsource.Row, columns ...pgsource.Column) *pgsource.Change {
	c := narrowInsert()
	c.Table.Columns, c.After = columns, row
	return c
}

func rejected(c *pgsource.Change) bool {
	return !reflect.ValueOf(c).Elem().FieldByName("rejected").IsNil()
}

func TestParseGivesTheRowAlone(t *testing.T) {
	for name, f := range formats() {
		parse := func(c *pgsource.Change) pgsource.Parsed {
			p, err := f.Parse(t.Context(), &encodeAll(t, f.Encode, c)[0])
			require.NoError(t, err, name)
			p.Row = bytes.Clone(p.Row)
			return p
		}
		inserted := parse(narrowInsert())
		assert.False(t, inserted.Deleted)

		later := narrowInsert()
		later.Table.Columns = append(later.Table.Columns, pgsource.Column{Name: "lsn", Type: builtin("text", -1)})
		later.Op, later.LSN, later.Before, later.After = pgsource.OpUpdate, 99, values("1", "2", `"},"after":{`, "3", "infinity", "x"), append(later.After, pgsource.Value{})
		assert.Equal(t, inserted.Row, parse(later).Row, name)
		for i := range later.After[1:] {
			changed := *later
			changed.After = append(pgsource.Row(nil), later.After...)
			changed.After[i+1] = later.Before[i+1]
			assert.NotEqual(t, inserted.Row, parse(&changed).Row, name)
		}
		if later.Op, later.After = pgsource.OpDelete, nil; name != "plain" {
			assert.Equal(t, pgsource.Parsed{Deleted: true, Row: []byte{}, LSN: 99}, parse(later))
		}
		_, err := f.Parse(t.Context(), &producer.Record{Value: []byte("other")})
		assert.Error(t, err)
	}
}

func TestKeysComeBack(t *testing.T) {
	all := formats()
	all["structured"], all["iso"] = newFormat(t, Config{Types: Types{Times: TimesStructured}}), newFormat(t, Config{Types: Types{Times: TimesISO}})
	for name, f := range all {
		for of, texts := range map[*pgsource.Type][]string{
			new(builtin("int8", -1)): {"-9223372036854775808", "0"}, new(builtin("text", -1)): {"", "null", "é\"\\\n😀,}"},
			new(builtin("uuid", -1)): {"a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"}, new(builtin("bool", -1)): {"t", "f"},
			{OID: 20000, Labels: []string{"a"}}: {"a"}, new(builtin("bytea", -1)): {`\x00ff`, `\x`}, new(builtin("time", -1)): {"12:00:01.5"},
			new(builtin("date", -1)):            {"2024-02-29", "0044-03-15 BC", "12345-01-01", "-infinity"},
			new(builtin("timestamp", 3)):        {"1969-12-31 23:59:59.999", "infinity"},
			new(builtin("timestamp", -1)):       {"2024-02-29 10:00:00.000001", "0044-03-15 12:00:00 BC"},
			new(builtin("timestamptz", -1)):     {"2024-02-29 10:00:00+00", "2024-02-29 10:00:00.12+00", "0044-03-15 12:00:00+00 BC", "infinity"},
			new(builtin("numeric", 30<<16|2+4)): {"-1.29", "0.00", "1234567890123456789012345.60"}, new(builtin("numeric", -1)): {"100", "-0.001"},
		} {
			for _, text := range texts {
				c := insertOf(values(text), pgsource.Column{Name: "k", Type: *of})
				got, ok := f.Key(t.Context(), c.Table, encodeAll(t, f.Encode, c)[0].Key)
				assert.True(t, ok, "%s %s", name, text)
				assert.Equal(t, [][]byte{[]byte(text)}, got, name)
			}
		}
		for _, key := range []string{`{"id":"a"}`, `{"other":1}`, `{"id":1,"b":2}`, `{"id":null}`, `{}`, `1`, ``} {
			_, ok := f.Key(t.Context(), narrowInsert().Table, []byte(key))
			assert.False(t, ok, "%s %s", name, key)
		}
	}
}

func TestADeleteIsMadeFromTheStoredRecord(t *testing.T) {
	required := func(name, of string) pgsource.Column {
		return pgsource.Column{Name: name, Type: builtin(of, -1), NotNull: true}
	}
	for name, f := range formats() {
		last := encodeAll(t, f.Encode, insertOf(values("1", "secret"), required("id", "int4"), required("s", "text")))[0]
		for before, now := range map[string]*pgsource.Change{
			`{"id":1,"n":0}`: insertOf(nil, required("id", "int4"), required("n", "int4")),
			`{"id":1}`:       insertOf(nil, required("id", "uuid")),
		} {
			var records []producer.Record
			require.NoError(t, f.Delete(t.Context(), now, &last, collect(&records)))
			tombstone := records[len(records)-1]
			assert.Equal(t, last.Topic+string(last.Key), tombstone.Topic+string(tombstone.Key))
			if assert.Nil(t, tombstone.Value); name == "plain" {
				continue
			}
			require.Len(t, records, 2)
			assert.Equal(t, last.Key, records[0].Key)
			assert.True(t, json.Valid(records[0].Value))
			assert.Regexp(t, `"before":`+before+`,"after":null,.*"lsn":20,.*"op":"d"`, string(records[0].Value))
			assert.Equal(t, name == "schema", bytes.Contains(records[0].Value, []byte(`{"type":"int32","optional":false,"field":"id"}`)))
		}
	}
}

func TestAValueThatTheFormatCannotHoldIsABadRecord(t *testing.T) {
	list := func(of string) pgsource.Type { return pgsource.Type{Element: new(builtin(of, -1)), Delimiter: ','} }
	for _, v := range []struct {
		of          pgsource.Type
		text, badIn string
	}{
		{builtin("numeric", -1), "NaN", "debezium schema"}, {builtin("numeric", 9<<16|2+4), "-Infinity", "debezium schema"},
		{list("numeric"), "{1,NaN}", "debezium schema"}, {list("numeric"), "{1,NULL}", ""},
		{list("int4"), "[0:0][1:2]={{1,2}}", "schema"}, {list("text"), `{"{"}`, ""},
	} {
		for name, f := range formats() {
			c := insertOf(values("1", v.text), pgsource.Column{Name: "id"}, pgsource.Column{Name: "v", Type: v.of})
			corrected := *c
			encodeAll(t, f.Encode, c)
			assert.Equal(t, bytes.Contains([]byte(v.badIn), []byte(name)), rejected(c), "%s %s", name, v.text)

			corrected.Op, corrected.Before, corrected.After = pgsource.OpUpdate, c.After, append(values("1"), pgsource.Value{})
			encodeAll(t, f.Encode, &corrected)
			assert.False(t, rejected(&corrected))
		}
	}
}

func TestMoneyHasItsCurrencysDecimals(t *testing.T) {
	for scale, want := range map[int32]string{-1: "-15.00", 0: "-1500", 3: "-1.500", 5: "-0.01500"} {
		c := insertOf(values("-$15.00"), pgsource.Column{Name: "m", Type: builtin("money", scale)})
		assert.Equal(t, `{"m":`+want+`}`, string(encodeAll(t, PlainFormat("p").Encode, c)[0].Value))
		assert.Regexp(t, fmt.Sprintf(`"scale":"%d".*"m":"\+iQ="`, moneyScale(scale)), string(encodeAll(t, withSchemas().Encode, c)[0].Key))
	}
}
