package pgavro

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"math"
	"math/big"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/avro"
	"github.com/twmb/franz-go/pkg/sr"
	"github.com/twmb/franz-go/pkg/sr/srfake"
	"go.uber.org/goleak"

	"github.com/pawl/pawl/classify"
	"github.com/pawl/pawl/pipeline/pgsource"
	"github.com/pawl/pawl/pipeline/pgsource/pgformat"
	"github.com/pawl/pawl/producer"
)

// e2e/cdc compares the schemas and the bytes with those of a Connect converter, on a real registry.

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func clientOf(t testing.TB, url string) *sr.Client {
	httpClient := &http.Client{Transport: &http.Transport{}}
	t.Cleanup(httpClient.CloseIdleConnections)
	client, err := sr.NewClient(sr.URLs(url), sr.HTTPClient(httpClient))
	require.NoError(t, err)
	return client
}

func newRegistry(t testing.TB) (*srfake.Registry, *sr.Client) {
	registry := srfake.New()
	t.Cleanup(registry.Close)
	return registry, clientOf(t, registry.URL())
}

func newFormat(t testing.TB, client *sr.Client, opts ...Option) pgsource.Format {
	converter := Converter(client, opts...)
	f, err := pgformat.New(pgformat.Config{Prefix: "p", Key: converter, Value: converter, Types: pgformat.Types{HstoreMaps: true}})
	require.NoError(t, err)
	return f
}

// insert takes each column's name, type and text. The first is the key, and NULL is a null.
func insert(columns ...[3]string) *pgsource.Change {
	c := &pgsource.Change{Op: pgsource.OpInsert, LSN: 20, Time: time.Unix(1, 0), Table: &pgsource.Table{TableName: pgsource.TableName{Schema: "s", Name: "t"}, Key: []int{0}}}
	for i, column := range columns {
		name, isArray := strings.CutSuffix(column[1], "[]")
		of := pgsource.Type{Name: name, Modifier: -1}
		if name == "decimal" {
			of = pgsource.Type{Name: "numeric", Modifier: 9<<16 | 2 + 4}
		}
		if isArray {
			of = pgsource.Type{Element: new(of), Delimiter: ','}
		}
		c.Table.Columns = append(c.Table.Columns, pgsource.Column{Name: column[0], Type: of, NotNull: i == 0})
		if c.After = append(c.After, pgsource.Value{}); column[2] != "NULL" {
			c.After[i] = pgsource.Value{Kind: pgsource.Present, Text: []byte(column[2])}
		}
	}
	return c
}

var id = [3]string{"id", "int8", "-9223372036854775808"}

func everyKind() *pgsource.Change {
	return insert(id, [3]string{"s", "text", "a\"\\\n😀"}, [3]string{"empty", "text", ""}, [3]string{"n", "int2", "NULL"}, [3]string{"b", "bool", "t"},
		[3]string{"f", "float4", "-Infinity"}, [3]string{"d", "float8", "1e-7"}, [3]string{"data", "bytea", `\x` + strings.Repeat("ff", 70)},
		[3]string{"price", "decimal", "-1.29"}, [3]string{"any", "numeric", "1.5"}, [3]string{"other", "numeric[]", "{}"},
		[3]string{"list", "text[]", `{a,NULL,"]"}`}, [3]string{"pairs", "hstore", `"k"=>"v", "n"=>NULL`})
}

func encode(t testing.TB, f pgsource.Format, c *pgsource.Change) (records []producer.Record, err error) {
	err = f.Encode(t.Context(), c, func(r producer.Record) error {
		records = append(records, producer.Record{Topic: r.Topic, Key: bytes.Clone(r.Key), Value: bytes.Clone(r.Value)})
		return nil
	})
	return records, err
}

func TestTheLibraryReadsWhatIsWritten(t *testing.T) {
	_, client := newRegistry(t)
	f, c := newFormat(t, client), everyKind()
	records, err := encode(t, f, c)
	require.NoError(t, err)
	stored, err := client.SchemaByVersion(t.Context(), "p.s.t-value", 1)
	require.NoError(t, err)
	require.Equal(t, binary.BigEndian.AppendUint32([]byte{0}, uint32(stored.ID)), records[0].Value[:5])
	var event map[string]any
	rest, err := avro.MustParse(stored.Schema.Schema).Decode(records[0].Value[5:], &event)
	require.NoError(t, err)
	assert.Empty(t, rest)
	assert.Equal(t, map[string]any{
		"id": int64(math.MinInt64), "s": "a\"\\\n😀", "empty": "", "n": nil, "b": true, "f": float32(math.Inf(-1)), "d": 1e-7, "data": bytes.Repeat([]byte{255}, 70),
		"price": big.NewRat(-129, 100), "any": map[string]any{"scale": int32(1), "value": []byte{15}}, "other": []any{},
		"list": []any{"a", nil, "]"}, "pairs": map[string]any{"k": "v", "n": nil},
	}, event["after"])

	parsed, err := f.Parse(t.Context(), &records[0])
	require.NoError(t, err)
	assert.Equal(t, uint64(20), parsed.LSN)
	assert.Contains(t, string(parsed.Row), `"any":{"scale":1,"value":"Dw=="},"other":[],"list":["a",null,"]"],"pairs":{"k":"v","n":null}`)
	key, _ := f.Key(t.Context(), c.Table, records[0].Key)
	assert.Equal(t, [][]byte{[]byte(id[2])}, key)
	for size := range records[0].Value {
		_, err := f.Parse(t.Context(), &producer.Record{Value: records[0].Value[:size]})
		assert.ErrorIs(t, err, pgformat.ErrForeignRecord)
	}
}

func TestASchemaIsRegisteredOnceAndAKeyKeepsItsID(t *testing.T) {
	registry, client := newRegistry(t)
	var posts atomic.Int32
	registry.Intercept(func(_ http.ResponseWriter, r *http.Request) bool {
		if r.Method == http.MethodPost {
			posts.Add(1)
		}
		return false
	})
	f, migrated := newFormat(t, client), insert(id, [3]string{"added", "text", "x"})
	migrated.Table.Columns[0].Default = "nextval('s'::regclass)"
	var keys [][]byte
	for _, c := range []*pgsource.Change{insert(id), insert(id), migrated, migrated} {
		records, err := encode(t, f, c)
		require.NoError(t, err)
		keys = append(keys, records[0].Key)
	}
	assert.Equal(t, int32(3), posts.Load())
	assert.Equal(t, keys[0], keys[3])

	_, err := encode(t, newFormat(t, client, WithoutRegistering()), migrated)
	assert.NoError(t, err)
	_, err = encode(t, newFormat(t, client, WithoutRegistering()), everyKind())
	assert.ErrorContains(t, err, "p.s.t-value lacks this schema")
}

func TestNoRecordIsSentWhileTheRegistryFails(t *testing.T) {
	for code, want := range map[int]classify.Verdict{
		http.StatusUnauthorized: {Category: classify.Auth, Disposition: classify.Fatal}, http.StatusForbidden: {Category: classify.Auth, Disposition: classify.Fatal},
		http.StatusServiceUnavailable: {Category: classify.SourceRead, Disposition: classify.Retriable}, http.StatusConflict: {Disposition: classify.Fatal},
		http.StatusInternalServerError: {Category: classify.SourceRead, Disposition: classify.Retriable},
	} {
		registry, client := newRegistry(t)
		f := newFormat(t, client)
		_, err := encode(t, f, insert(id, [3]string{"amount", "int4", "1"}))
		require.NoError(t, err)
		registry.Intercept(func(w http.ResponseWriter, r *http.Request) bool {
			if r.Method == http.MethodPost {
				w.WriteHeader(code)
			}
			return r.Method == http.MethodPost
		})
		migrated := insert(id, [3]string{"amount", "text", "1"})
		records, err := encode(t, f, migrated)
		assert.Empty(t, records)
		got := classify.Classify(err)
		assert.Equal(t, want, classify.Verdict{Category: got.Category, Disposition: got.Disposition}, "%d %v", code, err)
		if code == http.StatusConflict {
			assert.Regexp(t, `p\.s\.t-value .* column \S*amount.*NONE`, err)
		}
		registry.ClearInterceptors()
		records, err = encode(t, f, migrated)
		assert.NoError(t, err)
		assert.Len(t, records, 1)
	}
	hangsUp := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }))
	client := clientOf(t, hangsUp.URL)
	for range 2 {
		_, err := encode(t, newFormat(t, client), insert(id))
		assert.Equal(t, classify.Retriable, classify.Classify(err).Disposition, err)
		hangsUp.Close()
	}
}

func TestAProxysAnswerIsNotTakenForTheRegistrys(t *testing.T) {
	for code, body := range map[int]string{http.StatusNotFound: "404 page not found", http.StatusOK: "{}"} {
		registry, client := newRegistry(t)
		written, err := encode(t, newFormat(t, client), insert(id))
		require.NoError(t, err)
		registry.Intercept(func(w http.ResponseWriter, _ *http.Request) bool {
			w.WriteHeader(code)
			_, _ = w.Write([]byte(body))
			return true
		})
		f := newFormat(t, client)
		for _, format := range []pgsource.Format{f, newFormat(t, client, WithoutRegistering())} {
			records, err := encode(t, format, insert(id))
			assert.Empty(t, records)
			assert.Equal(t, classify.Retriable, classify.Classify(err).Disposition, "%d %v", code, err)
		}
		_, err = f.Parse(t.Context(), &written[0])
		assert.Equal(t, classify.Retriable, classify.Classify(err).Disposition, "%d %v", code, err)
		registry.ClearInterceptors()
		_, err = f.Parse(t.Context(), &written[0])
		assert.NoError(t, err)
	}
}

func TestANameThatAvroForbidsRefusesTheTable(t *testing.T) {
	_, client := newRegistry(t)
	_, err := newFormat(t, client).Route(insert(id, [3]string{"a-b", "text", ""}).Table)
	assert.ErrorIs(t, err, pgsource.ErrSetup)
	assert.ErrorContains(t, err, `"a-b"`)
}

func BenchmarkEncode(b *testing.B) {
	_, client := newRegistry(b)
	f := newFormat(b, client)
	c := insert(id, [3]string{"f", "float8", "1e7"}, [3]string{"s", "text", strings.Repeat("x", 32)}, [3]string{"d", "decimal", "-1.29"})
	for b.Loop() {
		_ = f.Encode(b.Context(), c, func(producer.Record) error { return nil })
	}
}

func TestAnExpandedPayloadRegistersItsOwnSchema(t *testing.T) {
	_, client := newRegistry(t)
	f, err := pgformat.New(pgformat.Config{Prefix: "p", Value: Converter(client), Steps: []pgformat.Step{pgformat.EventRouter{Expand: true}.Step()}})
	require.NoError(t, err)
	event := func(payload string) []byte {
		records, err := encode(t, f, insert(id, [3]string{"aggregatetype", "text", "a"}, [3]string{"aggregateid", "text", "1"}, [3]string{"payload", "jsonb", payload}))
		require.NoError(t, err)
		return records[0].Value
	}
	for _, payload := range []string{`{}`, `{"o":{"e":{}},"l":[[1],[2,null]],"s":"\"}"}`, `{"l":[{"a":1.5},null]}`} {
		data := event(payload)
		stored, err := client.SchemaByID(t.Context(), int(binary.BigEndian.Uint32(data[1:])))
		require.NoError(t, err)
		var value any
		rest, err := avro.MustParse(stored.Schema).Decode(data[5:], &value)
		require.NoError(t, err)
		assert.Empty(t, rest)
		text, err := json.Marshal(value)
		require.NoError(t, err)
		assert.JSONEq(t, payload, string(text))
	}
	assert.Equal(t, `{"a-b":1}`, string(event(`{"a-b":1}`)), "it stays JSON, as a bad record does")
}
