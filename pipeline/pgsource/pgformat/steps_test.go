package pgformat

import (
	"bytes"
	"crypto/sha256"
	"math/rand/v2"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pawl/pawl/pipeline/pgsource"
	"github.com/pawl/pawl/producer"
)

func newFormat(t *testing.T, c Config) pgsource.Format {
	c.Prefix = "p"
	f, err := New(c)
	require.NoError(t, err)
	return f
}

func steps(steps ...Step) Config { return Config{Steps: steps} }

func columnNamed(name string) func(pgsource.TableName, string) bool {
	return func(_ pgsource.TableName, column string) bool { return column == name }
}

func keyOn(columns ...int) func(*pgsource.Table) ([]int, error) {
	return func(*pgsource.Table) ([]int, error) { return columns, nil }
}

func extractKey(path ...string) Step   { return ExtractField{OfKey: true, Path: path}.Step() }
func extractValue(path ...string) Step { return ExtractField{Path: path}.Step() }

func rename(pattern, template string) Rename { return Rename{regexp.MustCompile(pattern), template} }

var lsnAndTime = []Added{{"source", "lsn", "position"}, {"", "ts_ns", "made"}, {"", "op", "op"}}

func TestRepairWorksThroughAChain(t *testing.T) {
	settings := map[string]bool{}
	for i, c := range []Config{
		{},
		{NoTombstones: true, Key: String(), Types: Types{Decimals: DecimalsString}},
		{Masks: []Mask{Hashed(sha256.New, "salt", true, columnNamed("s"))}},
		{Masks: []Mask{Hashed(sha256.New, "other", true, columnNamed("s"))}},
		steps(Flatten{}.Step(), RouteTopic(rename(`.*\.(.*)`, "all_$1"))),
		steps(Flatten{Deletes: DeletesAsTombstones, Fields: lsnAndTime}.Step(), extractKey("id")),
		{Key: String(), Value: JSON(true), Steps: []Step{extractKey("id"), Flatten{Deletes: DeletesRewritten, Fields: lsnAndTime}.Step()}},
		steps(extractValue("after")),
	} {
		f, inserted := newFormat(t, c), narrowInsert()
		route, err := f.Route(inserted.Table)
		require.NoError(t, err)
		assert.Empty(t, route.Limit, i)
		assert.False(t, settings[route.Settings], "%d has the settings of another", i)
		assert.NotContains(t, route.Settings, "salt")
		settings[route.Settings] = true
		parse := func(r producer.Record) pgsource.Parsed {
			p, err := f.Parse(t.Context(), &r)
			require.NoError(t, err, i)
			p.Row = bytes.Clone(p.Row)
			return p
		}
		last := encodeAll(t, f.Encode, inserted)[0]
		assert.Equal(t, route.Topic, last.Topic)
		assert.False(t, parse(last).Deleted, i)

		read := narrowInsert()
		read.Op, read.LSN, read.Table.Columns, read.After = pgsource.OpRead, 77, append(read.Table.Columns, pgsource.Column{Name: "new"}), append(read.After, pgsource.Value{})
		wider, _ := f.Route(read.Table)
		assert.Equal(t, route, wider, "a column that is null alters no row")
		again := parse(encodeAll(t, f.Encode, read)[0])
		assert.Equal(t, parse(last).Row, again.Row, i)
		assert.Equal(t, bytes.Contains(last.Value, []byte(`:20,`)), again.LSN == 77, i)
		read.After[2].Text = []byte("other")
		assert.NotEqual(t, parse(last).Row, parse(encodeAll(t, f.Encode, read)[0]).Row, i)

		key, _ := f.Key(t.Context(), read.Table, last.Key)
		assert.Equal(t, [][]byte{[]byte("1")}, key, i)
		rekeyed := narrowInsert()
		rekeyed.Table.Key = []int{2}
		rekeyed.Table.Columns[0].Name, rekeyed.Table.Columns[2].Name = "old", "id"
		for _, now := range []*pgsource.Change{narrowInsert(), rekeyed} {
			var deletes []producer.Record
			require.NoError(t, f.Delete(t.Context(), now, &last, collect(&deletes)))
			require.NotEmpty(t, deletes, i)
			for _, r := range deletes {
				assert.Equal(t, last.Topic+string(last.Key), r.Topic+string(r.Key), i)
				assert.True(t, r.Value == nil || parse(r).Deleted, "%d %s", i, r.Value)
			}
		}
	}
}

func TestAChainThatRepairCannotFollowSaysSo(t *testing.T) {
	for why, c := range map[string]Config{
		"deletes are not sent": steps(Flatten{Deletes: DeletesDropped}.Step()),
		"some of its changes":  {Skip: []pgsource.Op{pgsource.OpUpdate}},
		"chooses its topic":    steps(Flatten{TopicFrom: "s"}.Step()),
		"not the table's own":  {KeyColumns: keyOn(2)},
		"value is not the row": steps(extractValue("source")),
		"looks like a delete":  steps(extractValue("after", "s")),
		"may share":            steps(RouteTopic(rename(`.*`, "all"))),
		"may share its topic":  steps(LogicalRouter{Topic: rename(`.*`, "t")}.Step()),
		"cannot be read back":  {Value: String(), Types: Types{Decimals: DecimalsDouble}},
		"its rows are events":  steps(EventRouter{TopicFrom: "s", Key: "s", Payload: "s"}.Step()),
	} {
		table := narrowInsert().Table
		table.FullIdentity = true
		route, err := newFormat(t, c).Route(table)
		require.NoError(t, err, why)
		assert.Contains(t, route.Limit, why)
	}
}

func TestATableThatAChainCannotTakeIsRefused(t *testing.T) {
	for why, c := range map[string]Config{
		"REPLICA IDENTITY FULL":        {KeyColumns: keyOn(2)},
		"public.t.id cannot be masked": {Masks: []Mask{Stars(3, columnNamed("id"))}},
		"the key would show it":        {Masks: []Mask{Stars(3, columnNamed("s"))}, KeyColumns: keyOn(2), Skip: []pgsource.Op{pgsource.OpDelete}},
		"no field other":               steps(extractKey("other")),
		"the field s twice":            steps(Flatten{Fields: []Added{{"", "op", "s"}}}.Step()),
		"cannot write the field d":     {Value: String()},
		"needs JSON or Avro":           {Value: String(), Steps: []Step{EventRouter{TopicFrom: "s", Key: "s", Payload: "s", Expand: true}.Step()}},
		"lets the row choose it":       steps(Flatten{TopicFrom: "s"}.Step(), LogicalRouter{}.Step()),
		"the header d cannot":          steps(EventRouter{TopicFrom: "s", Key: "s", Payload: "s", Headers: []Placed{{"d", "d"}}}.Step()),
	} {
		_, err := newFormat(t, c).Route(narrowInsert().Table)
		assert.ErrorIs(t, err, pgsource.ErrSetup, why)
		assert.ErrorContains(t, err, why)
	}
	_, err := New(Config{Types: Types{Binary: "other"}})
	assert.Error(t, err)
}

func TestAMaskCoversTheOldRowToo(t *testing.T) {
	c := narrowInsert()
	c.Op, c.Before = pgsource.OpUpdate, c.After
	for _, mask := range []Mask{Stars(2, columnNamed("s")), Truncated(2, columnNamed("s")), Hashed(sha256.New, "", false, columnNamed("s"))} {
		assert.NotContains(t, string(encodeAll(t, newFormat(t, Config{Masks: []Mask{mask}}).Encode, c)[0].Value), "0123456789abcdef")
	}
	assert.Equal(t, "a", string(cut([]byte("a😀"), 2)))
}

func TestASkippedUpdateStillStandsForItsSnapshotRow(t *testing.T) {
	f, c := newFormat(t, Config{Skip: []pgsource.Op{pgsource.OpUpdate}}), narrowInsert()
	c.Op = pgsource.OpUpdate
	assert.Empty(t, encodeAll(t, f.Encode, c))
	c.InSnapshot = true
	assert.Contains(t, string(encodeAll(t, f.Encode, c)[0].Value), `"op":"r"`)
}

func TestEachEventHasItsOwnCommit(t *testing.T) {
	f, c := newFormat(t, Config{}), narrowInsert()
	for want, change := range map[string]func(){
		`"txId":8,`: func() { c.XID++ }, `"ts_us":1700000000000002,`: func() { c.Time = c.Time.Add(1000) }, `"origin":"o"`: func() { c.Origin = "o" },
	} {
		assert.NotContains(t, string(encodeAll(t, f.Encode, c)[0].Value), want)
		change()
		assert.Contains(t, string(encodeAll(t, f.Encode, c)[0].Value), want)
	}
}

func TestTheShortCutsChangeNoByte(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	for range 20000 {
		text := []byte(strconv.FormatFloat(random.NormFloat64()*float64(random.Int64N(1<<random.IntN(30))), 'f', random.IntN(12), 64))
		for _, bits := range []int{32, 64} {
			f, _ := strconv.ParseFloat(string(text), bits)
			require.Equal(t, string(appendJavaFloat(nil, f, bits)), string(javaFloat(bits)(nil, text)))
		}
	}
	for c := range rune(256) {
		for at := range 17 {
			pad := "abcdefghijklmnop"
			alone := quote(string(c))
			require.Equal(t, `"`+pad[:at]+alone[1:len(alone)-1]+pad[at:]+`"`, quote(pad[:at]+string(c)+pad[at:]))
		}
	}
}

func TestANullBecomesTheDefaultOnlyIfAsked(t *testing.T) {
	insert := func(standard string) *pgsource.Change {
		return insertOf(append(values("1"), pgsource.Value{}), pgsource.Column{Name: "id"}, pgsource.Column{Name: "n", Type: builtin("int4", -1), Default: standard})
	}
	for want, c := range map[string]Config{
		`"n":null},`: {}, `"n":5},`: {Value: Converter{DefaultForNull: true}},
		`"n":null}$`:       steps(Flatten{DefaultForNull: true}.Step()),
		`"n":5,"__deleted`: steps(Flatten{Deletes: DeletesRewritten, DefaultForNull: true}.Step()),
		`^5$`:              steps(ExtractField{Path: []string{"after", "n"}, DefaultForNull: true}.Step()),
	} {
		f := newFormat(t, c)
		assert.Regexp(t, want, string(encodeAll(t, f.Encode, insert("5"))[0].Value))
		five, _ := f.Route(insert("5").Table)
		six, _ := f.Route(insert("6").Table)
		assert.Equal(t, strings.Contains(want, "null"), five == six, "another default sends the table again if it changes its records")
	}
}
