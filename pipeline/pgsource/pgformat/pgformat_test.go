package pgformat

import (
	"encoding/base64"
	"encoding/json"
	"math/big"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pawl/pawl/pipeline/pgsource"
	"github.com/pawl/pawl/producer"
)

// e2e/cdc compares these encoders with Debezium itself, and with PostgreSQL's to_jsonb.

func builtin(name string, modifier int32) pgsource.Type {
	return pgsource.Type{OID: 1, Name: name, Modifier: modifier}
}

func debeziumMapping(of pgsource.Type) mapping {
	m, _ := Types{}.mapping(of)
	return m
}

func values(texts ...string) (row pgsource.Row) {
	for _, text := range texts {
		row = append(row, pgsource.Value{Kind: pgsource.Present, Text: []byte(text)})
	}
	return row
}

func narrowInsert() *pgsource.Change {
	return &pgsource.Change{
		Op: pgsource.OpInsert, LSN: 20, PreviousLSN: 10, XID: 7, Time: time.UnixMicro(1700000000000001),
		Table: &pgsource.Table{TableName: pgsource.TableName{Schema: "public", Name: "t"}, Database: "db", Key: []int{0}, Columns: []pgsource.Column{
			{Name: "id", Type: builtin("int8", -1)}, {Name: "f", Type: builtin("float8", -1)}, {Name: "s", Type: builtin("text", -1)},
			{Name: "d", Type: builtin("numeric", 12<<16|2+4)}, {Name: "at", Type: builtin("timestamptz", -1)},
		}},
		After: values("1", "1e+07", "0123456789abcdef0123456789abcdef", "-1.29", "2024-02-29 10:34:56.78+00"),
	}
}

func encodeAll(t *testing.T, encode pgsource.Encoder, c *pgsource.Change) (records []producer.Record) {
	require.NoError(t, encode(t.Context(), c, collect(&records)))
	return records
}

func withoutTimes(records []producer.Record) []producer.Record {
	for i := range records {
		records[i].Timestamp = time.Time{}
	}
	return records
}

func TestADebeziumEvent(t *testing.T) {
	r := encodeAll(t, Debezium("shop"), narrowInsert())[0]
	assert.Equal(t, `shop.public.t {"id":1}`, r.Topic+" "+string(r.Key))
	assert.Contains(t, string(r.Value), `{"before":null,"after":{"id":1,"f":1.0E7,"s":"0123456789abcdef0123456789abcdef","d":"/38=","at":"2024-02-29T10:34:56.780000Z"},`+
		`"source":{"version":"3.7.1.Final-pawl","connector":"postgresql","name":"shop","ts_ms":1700000000000,"snapshot":"false","db":"db",`+
		`"sequence":"[\"10\",\"20\"]","ts_us":1700000000000001,"ts_ns":1700000000000001000,"schema":"public","table":"t","txId":7,"lsn":20,`+
		`"xmin":null,"origin":null,"origin_lsn":null},"transaction":null,"op":"c","ts_ms":`)
	assert.True(t, json.Valid(r.Value))
}

func TestEncodingARowAllocatesNothing(t *testing.T) {
	c, discard := narrowInsert(), func(producer.Record) error { return nil }
	for _, encode := range []pgsource.Encoder{Debezium("p"), withSchemas().Encode, PlainFormat("p").Encode} {
		assert.Zero(t, testing.AllocsPerRun(100, func() { _ = encode(t.Context(), c, discard) }))
	}
}

func TestDecimalsComeBackExactly(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 2000 {
		// Near a power of two is where the sign takes another byte.
		want := new(big.Int).Lsh(big.NewInt(int64(random.IntN(3)-1)), uint(random.IntN(130)))
		want.Add(want, big.NewInt(int64(random.IntN(5)-2)))
		text := new(big.Rat).SetFrac(want, big.NewInt(1000)).FloatString(3)
		encoded := fixedDecimal(3)(nil, []byte(text))
		data, err := base64.StdEncoding.DecodeString(string(encoded[1 : len(encoded)-1]))
		require.NoError(t, err)
		got, magnitude := new(big.Int).SetBytes(data), want
		if data[0] >= 0x80 {
			got.Sub(got, new(big.Int).Lsh(big.NewInt(1), uint(8*len(data))))
			magnitude = new(big.Int).Not(want)
		}
		require.Zero(t, want.Cmp(got), text)
		require.Len(t, data, magnitude.BitLen()/8+1, text)
	}
}

func TestValuesThatDebeziumCannotJudge(t *testing.T) {
	for _, c := range []struct {
		of         pgsource.Type
		text, want string
	}{
		{builtin("numeric", 5<<16|2046+4), "12300", `"ew=="`}, // numeric(5,-2)
		{builtin("interval", -1), "infinity", "9223372036854775807"},
		{builtin("interval", -1), "-178000000 years", "-9223372036854775808"},
		{builtin("timestamp", -1), "294276-12-31 23:59:59", "9223372036854775807"},
		{builtin("timestamptz", 0), "0001-01-01 00:00:00+00 BC", `"0000-01-01T00:00:00Z"`},
		{pgsource.Type{OID: 20000, Name: "date"}, "(a,b)", `"(a,b)"`},
		{pgsource.Type{Element: new(builtin("text", -1)), Delimiter: ','}, `[0:1][0:1]={{"a\"",NULL},{"NULL",""}}`, `[["a\"",null],["NULL",""]]`},
	} {
		assert.Equal(t, c.want, string(debeziumMapping(c.of).append(nil, []byte(c.text))), c.text)
	}
}

func TestADefaultThatIsAnExpressionIsLeftOut(t *testing.T) {
	for expression, want := range map[string]string{
		"'-7'::integer": "-7", "nextval('s'::regclass)": "0", "(1 + 2)": "", "1.5": "", "('1'::text)::integer": "", "NULL::integer": "",
	} {
		c := pgsource.Column{Type: builtin("int4", -1), Default: expression}
		assert.Equal(t, want, debeziumMapping(c.Type).defaultOf(c), expression)
	}
}

func TestTopicNames(t *testing.T) {
	assert.Equal(t, "a-B.Odd_Schema.Gr__e__________z9", topicOf("a-B", pgsource.TableName{Schema: "Odd Schema", Name: "Größe😀[`{@/:Ł_z9"}))
}

func TestTheOutbox(t *testing.T) {
	outbox, err := OutboxFormat("outbox", new(PlainFormat("p")), nil)
	require.NoError(t, err)
	assert.Equal(t, "p.public.t", encodeAll(t, outbox.Encode, narrowInsert())[0].Topic)

	table := &pgsource.Table{TableName: pgsource.TableName{Schema: "public", Name: "outbox"}, Columns: []pgsource.Column{
		{Name: "payload", Type: builtin("bytea", -1)}, {Name: "id"}, {Name: "aggregatetype"}, {Name: "aggregateid"},
	}}
	c := &pgsource.Change{Op: pgsource.OpInsert, Table: table, After: values(`\x4869`, "9", "order", "17")}
	assert.Equal(t, []producer.Record{{
		Topic: "outbox.event.order", Key: []byte("17"), Value: []byte("Hi"), Headers: []producer.Header{{Key: "id", Value: []byte("9")}},
	}}, withoutTimes(encodeAll(t, outbox.Encode, c)))
	c.After[2] = pgsource.Value{}
	assert.Empty(t, encodeAll(t, outbox.Encode, c)[0].Topic, "the sender refuses it as a bad record")
	c.Op = pgsource.OpDelete
	assert.Empty(t, encodeAll(t, outbox.Encode, c))

	route, err := outbox.Route(&pgsource.Table{TableName: table.TableName, Columns: table.Columns[:3]})
	assert.True(t, route.Events)
	assert.ErrorIs(t, err, pgsource.ErrSetup)
	assert.ErrorContains(t, err, "ADD aggregateid")
}
