package pgsource

import (
	"context"
	"fmt"
	"math/rand/v2"
	"os/exec"
	"reflect"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/pawl/pawl/classify"
	"github.com/pawl/pawl/pipeline/pgsource/internal/merge"
	"github.com/pawl/pawl/pipeline/pgsource/internal/notice"
	"github.com/pawl/pawl/pipeline/pgsource/internal/wal"
	"github.com/pawl/pawl/producer"
)

// The tests that need a server are in e2e/cdc.
func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestOnlyThePublicAPIIsUsed(t *testing.T) {
	imports, err := exec.CommandContext(t.Context(), "go", "list", "-f", `{{join .Imports "\n"}}`, "./...").Output()
	require.NoError(t, err)
	assert.Contains(t, string(imports), "pawl/pipeline\n")
	assert.NotContains(t, string(imports), "pawl/internal/")
}

func TestAPositionOfVersion1Opens(t *testing.T) {
	const stored = `1/A0 {"v":1,"system":"77","timeline":2,"publication":9,"partial":{"commit":5,"lsn":4,"index":3},` +
		`"known":"1-3,5,7-8,4294967295","pending":"2","excluded":{"t.c":{"2":"7-8"}},"round":6,"cursor":{"member":2,"order":"ab","after":["MTA=",""]}}`
	p, err := parsePosition(stored)
	require.NoError(t, err)
	assert.Equal(t, position{
		LSN: 1<<32 | 0xa0, Version: 2, System: "77", Timeline: 2, Publication: 9, Partial: merge.Place{Commit: 5, LSN: 4, Index: 3},
		secrets: secrets{Excluded: map[string]columnSet{"t.c": {2: {7, 8}}}}, Cursor: cursor{Member: 2, Order: "ab", After: [][]byte{[]byte("10"), {}}},
		first: &firstVersion{Known: idSet{1, 2, 3, 5, 7, 8, 1<<32 - 1}, Pending: idSet{2}, Round: 6},
	}, p)
}

const storedPosition = `1/A0 {"v":2,"system":"77","timeline":2,"publication":9,"partial":{"commit":5,"lsn":4,"index":3},"named":1,` +
	`"excluded":{"t.c":{"2":"7-8"}},"doubted":{"3":"9"},"seen":"7-9","looked":100,"horizon":700,` +
	`"pending":{"public.t":{"read":true,"parts":[8],"sweep":true,"why":"w","lsn":90,"topic":"p.t","boundary":[4,5],"mends":true}},` +
	`"notes":{"public.t":{"fault":{"code":"c","reason":"r"},"accepted":["no_key"],"due":{"compare":true},"floor":[1,2],"archived":true}},` +
	`"cursor":{"member":2,"order":"ab","after":["MTA=",""]},` +
	`"tables":{"public.t":{"oid":7,"member":2,"key":["id"],"highest":3,"sums":[1,2,3,4],"dropped":[2],"width":2,"names":5,` +
	`"leaves":[{"oid":8,"file":18,"bound":6,"attached":650}],"departed":[11],"topic":13,"partitions":2}}}`

func TestThePositionsStoredFormat(t *testing.T) {
	p, err := parsePosition(storedPosition)
	require.NoError(t, err)
	assert.Equal(t, storedPosition, p.String())
	assert.Equal(t, []int64{4, 5}, p.book().Pending["public.t"].Boundary)

	for _, bad := range []string{"42", "0/10", `0/0 {"v":1}`, `0/10 {"v":3}`, `0/10 {"v":1,"known":"9-1"}`, `0/10 {"v":1,"known":"1-4000000000"}`,
		`0/10 {"v":2,"tables":"AAAA"}`, `0/10 {"v":2,"notes":{"t":null}}`} {
		_, err := parsePosition(bad)
		assert.Equal(t, classify.Fatal, classify.Classify(err).Disposition, bad)
	}
}

func TestAPositionHoldsFifteenThousandTables(t *testing.T) {
	random, facts, pending := rand.New(rand.NewPCG(1, 0)), map[string]*notice.Facts{}, map[string]*notice.Repair{}
	for i := range uint32(15_000) {
		name, oid := fmt.Sprintf("tenant_%d.table_%d", i/50, i%50), 20_000+7*i
		facts[name] = &notice.Facts{
			OID: oid, Member: 900_000 + i, Key: []string{"id"}, Highest: 12, Width: 12, Names: i % 50, Leaves: []notice.Leaf{{OID: oid, File: oid}},
			Sums: notice.Sums{random.Uint32(), i % 50, random.Uint32(), random.Uint32()}, TopicID: random.Uint32(), TopicPartitions: 6,
		}
		pending[name] = &notice.Repair{Need: notice.Need{Read: true, First: true}, LSN: 1 << 40, Topic: "shop." + name}
	}
	text := (&position{LSN: 8, Version: positionVersion, Tables: pack(facts), Pending: pack(pending)}).String()
	assert.Less(t, len(text), 1<<20)
	p, err := parsePosition(text)
	require.NoError(t, err)
	assert.True(t, reflect.DeepEqual(facts, p.Tables.byName))
}

func TestASlotMustNotBeAheadOfTheCheckpoint(t *testing.T) {
	facts, from := serverFacts{database: "shop", unused: 1}, position{LSN: 96}
	slot := slotState{exists: true, database: "shop", plugin: "pgoutput", confirmed: 96}
	assert.NoError(t, slot.check("s", from, facts))
	slot.confirmed = signed(200)
	assert.NoError(t, slot.check("s", from, facts), "the stream has confirmed it, and the store has lost that write")
	slot.confirmed = 104
	assert.ErrorIs(t, slot.check("s", from, facts), ErrGap)
	assert.NoError(t, slot.check("s", position{}, facts), "a new stream starts where its slot is")
	assert.ErrorIs(t, slotState{}.check("s", from, facts), ErrGap)
}

func TestWhichStandbyNamesIncludeUs(t *testing.T) {
	for names, want := range map[standbyNames]bool{
		"": false, "db2": false, `"pawl, *"`: false, "pawl2": false, "*": true, "ANY 1(db2,*)": true, `FIRST 1 ("Pawl")`: true,
	} {
		assert.Equal(t, want, names.include("pawl"), names)
	}
}

func TestTimelineEnd(t *testing.T) {
	const history = "1\t0/3000158\tno recovery target specified\n\n# note\n11\t1/0\tat restore point\n"
	lsn, found := timelineEnd(history, 11)
	assert.True(t, found)
	assert.Equal(t, wal.LSN(1<<32), lsn)
	_, found = timelineEnd(history, 2)
	assert.False(t, found)
}

func TestNewRefusesBadOptions(t *testing.T) {
	config, err := pgx.ParseConfig("postgres://app:secret@127.0.0.1/shop")
	require.NoError(t, err)
	encode := func(context.Context, *Change, func(producer.Record) error) error { return nil }
	source, err := New(config, encode)
	require.NoError(t, err)
	assert.Equal(t, "postgres shop/pawl", source.Kind+" "+source.Identity, "a stored format")
	for want, option := range map[string]Option{
		"slot's name":  WithSlot("a'b"),
		"longer than":  WithPublication(strings.Repeat("p", 56)),
		"SCHEMA.TABLE": WithTables("a.b.c"),
		"TABLE.COLUMN": WithoutColumns("password"),
		"WithLogger":   WithLogger(nil),
	} {
		_, err := New(config, encode, option)
		assert.ErrorContains(t, err, want)
	}
}

func TestKeyChanged(t *testing.T) {
	row := func(key, other string) Row { return Row{{Present, []byte(other)}, {Present, []byte(key)}} }
	table := &Table{Key: []int{1}}
	for name, c := range map[string]struct {
		Change
		want bool
	}{
		"another key":     {Change{Op: OpUpdate, Before: row("1", "a"), After: row("2", "a")}, true},
		"another column":  {Change{Op: OpUpdate, Before: row("1", "a"), After: row("1", "b")}, false},
		"no old row":      {Change{Op: OpUpdate, After: row("2", "a")}, false},
		"unknown old key": {Change{Op: OpUpdate, Before: Row{{}, {Kind: Unknown}}, After: row("2", "a")}, false},
		"a delete":        {Change{Op: OpDelete, Before: row("1", "a")}, false},
	} {
		c.Table = table
		assert.Equal(t, c.want, c.KeyChanged(), name)
	}
}

func TestScanRefusesAValueThatTheLogDoesNotHave(t *testing.T) {
	column, text := &Column{Type: Type{OID: pgtype.TextOID}}, new("kept")
	require.ErrorIs(t, column.Scan(Value{Kind: Unchanged}, &text), ErrNoValue)
	require.ErrorIs(t, column.Scan(Value{Kind: Unknown}, &text), ErrNoValue)
	require.NoError(t, column.Scan(Value{Kind: Null}, &text))
	assert.Nil(t, text)
}
