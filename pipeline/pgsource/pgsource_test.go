package pgsource

import (
	"context"
	"os/exec"
	"strings"
	"testing"

	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/pawl/pawl/classify"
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

func TestThePositionsStoredFormat(t *testing.T) {
	const stored = `1/A0 {"v":1,"system":"77","timeline":2,"publication":9,"partial":{"commit":5,"lsn":4,"index":3},` +
		`"known":"1-3,5,7-8,4294967295","pending":"2","excluded":{"t.c":{"2":"7-8"}},"round":6,"cursor":{"member":2,"order":"ab","after":["MTA=",""]}}`
	p, err := parsePosition(stored)
	require.NoError(t, err)
	assert.Equal(t, position{
		LSN: 1<<32 | 0xa0, Version: 1, System: "77", Timeline: 2, Publication: 9, Partial: place{5, 4, 3},
		Known: idSet{1, 2, 3, 5, 7, 8, 1<<32 - 1}, Pending: idSet{2}, Excluded: exclusions{"t.c": {2: {7, 8}}}, Round: 6,
		Cursor: cursor{Member: 2, Order: "ab", After: [][]byte{[]byte("10"), {}}},
	}, p)
	assert.Equal(t, stored, p.String())

	for _, bad := range []string{"42", "0/10", `0/0 {"v":1}`, `0/10 {"v":2}`, `0/10 {"v":1,"known":"9-1"}`, `0/10 {"v":1,"known":"1-4000000000"}`} {
		_, err := parsePosition(bad)
		assert.Equal(t, classify.Fatal, classify.Classify(err).Disposition, bad)
	}
}

func TestAPlaceCoversOnlyEarlierChangesOfItsTransaction(t *testing.T) {
	sent := place{Commit: 100, LSN: 50, Index: 2}
	for other, want := range map[place]bool{
		{100, 40, 9}: true, {100, 50, 2}: true, {100, 50, 3}: false, {100, 60, 0}: false, {200, 10, 0}: false,
	} {
		assert.Equal(t, want, sent.covers(other), other)
	}
}

func TestASlotMustNotBeAheadOfTheCheckpoint(t *testing.T) {
	facts, from := serverFacts{database: "shop", unused: 1}, position{LSN: 100}
	slot := slotState{exists: true, database: "shop", plugin: "pgoutput", confirmed: 100}
	assert.NoError(t, slot.check("s", from, facts))
	slot.confirmed++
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
	assert.Equal(t, pglogrepl.LSN(1<<32), lsn)
	_, found = timelineEnd(history, 2)
	assert.False(t, found)
}

func TestVisibilityAcrossAWraparound(t *testing.T) {
	v, err := parseVisibility("4294967290:4294967301:4294967294,4294967299") // xmax is 5 in the next epoch
	require.NoError(t, err)
	for xid, want := range map[uint32]bool{4294967200: true, 4294967294: false, 4294967295: true, 3: false, 4: true, 5: false, 900: false} {
		assert.Equal(t, want, v.sees(xid), xid)
	}
}

func row(texts ...string) (r Row) {
	for _, text := range texts {
		if text == "?" {
			r = append(r, Value{Kind: Unchanged})
		} else {
			r = append(r, Value{Present, []byte(text)})
		}
	}
	return r
}

func TestAChunkKeepsOnlyTheRowsThatTheStreamHasNotOvertaken(t *testing.T) {
	table := &Table{Columns: make([]Column, 3), Key: []int{0}}
	c := &chunk{table: table, visibility: visibility{xmax: 20, open: []uint32{11}}}
	for _, key := range strings.Fields("seen updated deleted moved partial untouched") {
		c.add([][]byte{[]byte(key), []byte("old"), []byte("large")})
	}
	var o overlap
	for _, change := range []Change{
		{XID: 10, Op: OpUpdate, After: row("seen", "old", "large")},
		{XID: 11, Op: OpUpdate, After: row("updated", "new", "other")},
		{XID: 20, Op: OpDelete, Before: row("deleted", "", "")},
		{XID: 21, Op: OpUpdate, Before: row("moved", "", ""), After: row("elsewhere", "old", "large")},
		{XID: 22, Op: OpUpdate, After: row("partial", "new", "?")},
		{XID: 23, Op: OpUpdate, After: row("partial", "newer", "?")},
	} {
		change.Table = table
		o.add(&change)
	}
	missed, sameShape := o.missedBy(c)
	require.True(t, sameShape)
	var sent []Row
	for key, r := range c.rows() {
		if newer, found := missed[string(key)]; !found || catchUp(r, newer) {
			kept, _ := r.clone()
			sent = append(sent, kept)
		}
	}
	assert.Equal(t, []Row{row("seen", "old", "large"), row("partial", "newer", "large"), row("untouched", "old", "large")}, sent)
	assert.Equal(t, [][]byte{[]byte("untouched")}, c.lastKey())
}

func TestKeysThatOutgrowTheOverlapVoidOnlyTheChunksThatMissedThem(t *testing.T) {
	table := &Table{Columns: make([]Column, 1), Key: []int{0}}
	wide := row(strings.Repeat("k", maxOverlapBytes/4))
	for name, xids := range map[string][]uint32{"one transaction": {11, 11, 11, 11, 11, 11}, "several": {11, 10, 13, 12}} {
		var o overlap
		for _, xid := range xids {
			o.add(&Change{XID: xid, Op: OpInsert, Table: table, After: wide})
		}
		assert.Empty(t, o.touches, name)
		o.add(&Change{XID: 20, Op: OpInsert, Table: table, After: row("later")})

		_, conclusive := o.missedBy(&chunk{table: table, visibility: visibility{xmax: 20, open: []uint32{11}}})
		assert.False(t, conclusive, name)
		missed, conclusive := o.missedBy(&chunk{table: table, visibility: visibility{xmax: 20, open: []uint32{9}}})
		assert.True(t, conclusive, name)
		assert.Equal(t, map[string][]Row{"later\x00": {nil}}, missed, name)
	}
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
