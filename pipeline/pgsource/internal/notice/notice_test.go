package notice

import (
	"encoding/json"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func plainTable() *Table {
	return &Table{
		OID: 10, Member: 20, Key: []string{"id"}, Highest: 2, Leaves: []Leaf{{OID: 10, File: 10}}, TopicID: 1, TopicPartitions: 3,
		Columns: []Column{{Number: 1, Name: "id", Logged: "id", Type: "int"}, {Number: 2, Name: "v", Logged: "v", Type: "mood", Labels: []Label{{OID: 30, Text: "sad"}}}},
	}
}

func partition(t *Table) {
	t.Partitioned, t.Leaves = true, []Leaf{{OID: 11, File: 11, Bound: 1}, {OID: 12, File: 12, Bound: 2}}
}

func addColumn(filled bool) func(*Table) {
	return func(t *Table) {
		t.Highest, t.Columns = 3, append(t.Columns, Column{Number: 3, Name: "w", Filled: filled})
	}
}

// stored returns facts as a checkpoint gives them back.
func stored(t *testing.T, f *Facts) (again *Facts) {
	text, err := json.Marshal(f)
	require.NoError(t, err)
	require.NoError(t, json.Unmarshal(text, &again))
	return again
}

func TestWhatEachMigrationNeeds(t *testing.T) {
	type edits = []func(*Table)
	rewrite := func(t *Table) { t.Leaves[0].File = 99 }
	alter := func(column int) func(*Table) { return func(t *Table) { t.Columns[column].Version++ } }
	arrive := func(l Leaf) func(*Table) { return func(t *Table) { t.Leaves = append(t.Leaves, l) } }
	depart := func(t *Table) { t.Leaves = t.Leaves[1:] }
	label := func(writer uint32) func(*Table) {
		return func(t *Table) { t.Horizon, t.Columns[2].Labels = 100, []Label{{OID: 40, Writer: writer}} }
	}
	read, replace := Need{Read: true}, Need{Read: true, Sweep: true}
	for name, c := range map[string]struct {
		before, change edits
		oldRows        bool
		want           Need
		grown          bool
	}{
		"nothing":                  {},
		"VACUUM FULL":              {change: edits{rewrite}},
		"SET NOT NULL":             {change: edits{alter(1)}},
		"both":                     {change: edits{rewrite, alter(1)}, oldRows: true},
		"the same type, USING":     {change: edits{rewrite, alter(1)}, want: Need{Compare: true}},
		"the key's type, USING":    {change: edits{rewrite, alter(0)}, want: Need{Compare: true, Sweep: true}},
		"a nullable column":        {change: edits{addColumn(false)}},
		"that and VACUUM FULL":     {change: edits{addColumn(false), rewrite}, oldRows: true},
		"a volatile default":       {change: edits{addColumn(false), rewrite}, want: Need{Compare: true}},
		"a default":                {change: edits{addColumn(true)}, want: read},
		"a column that has gone":   {change: edits{func(t *Table) { t.Highest, t.Dropped = 3, []int16{3} }}, want: read},
		"a renamed column":         {change: edits{func(t *Table) { t.Columns[1].Name = "w" }}, want: read},
		"a new label":              {change: edits{func(t *Table) { t.Columns[1].Labels = []Label{{OID: 31, Text: "glad"}, {OID: 30, Text: "sad"}} }}},
		"a renamed label":          {change: edits{func(t *Table) { t.Columns[1].Labels[0].Text = "blue" }}, want: read},
		"a new column's old enum":  {change: edits{addColumn(false), label(99)}},
		"its label is newer":       {change: edits{addColumn(false), label(100)}, want: Need{Compare: true}},
		"another type of key":      {change: edits{func(t *Table) { t.Columns[0].Type = "bigint" }}, want: Need{Read: true, Sweep: true, Whole: true}},
		"the same key, made again": {before: edits{func(t *Table) { t.Constraint = 7 }}, change: edits{func(t *Table) { t.Constraint++ }}, want: Need{Compare: true}},
		"another format":           {change: edits{func(t *Table) { t.Route = "avro" }}, want: Need{Read: true, Sweep: true, Whole: true}},
		"another table":            {change: edits{func(t *Table) { t.OID++ }}, want: Need{Read: true, Sweep: true, Replaced: true}},
		"published again":          {change: edits{func(t *Table) { t.Member++ }}, want: replace},
		"another topic":            {change: edits{func(t *Table) { t.TopicID++ }}, want: Need{Read: true, Whole: true}},
		"Kafka does not answer":    {change: edits{func(t *Table) { t.TopicID = 0 }}},
		"an unpublished TRUNCATE":  {before: edits{func(t *Table) { t.Opaque = true }}, change: edits{rewrite}, want: Need{Compare: true, Sweep: true}},
		"a truncated partition":    {before: edits{partition}, change: edits{rewrite}, want: Need{Compare: true, Sweep: true}},
		"a vacuumed partition":     {before: edits{partition}, change: edits{rewrite}, oldRows: true},
		"a dropped partition":      {before: edits{partition}, change: edits{depart}},
		"a new partition":          {grown: true, before: edits{partition}, change: edits{arrive(Leaf{OID: 13, File: 13, Bound: 3, Born: true})}},
		"a new one, truncated":     {grown: true, before: edits{partition}, change: edits{arrive(Leaf{OID: 13, File: 14, Bound: 3, Born: true})}, want: Need{Compare: true, Sweep: true}},
		"an attached partition":    {grown: true, before: edits{partition}, change: edits{arrive(Leaf{OID: 13, File: 13, Bound: 3})}, want: Need{Read: true, Parts: []uint32{13}}},
		"a partition in its place": {grown: true, before: edits{partition}, change: edits{depart, arrive(Leaf{OID: 13, File: 13, Bound: 1})}, want: Need{Read: true, Parts: []uint32{13}, Sweep: true, Compare: true, Whole: true}},
	} {
		table, proof := plainTable(), func(Leaf, []string) bool { return c.oldRows }
		for _, edit := range c.before {
			edit(table)
		}
		old, found := Look(nil, table, proof)
		found.Why = ""
		require.Equal(t, Need{Read: true, Sweep: true, First: true}, found.Need)
		old = stored(t, old)
		for _, edit := range c.change {
			edit(table)
		}
		now, found := Look(old, table, proof)
		found.Why = ""
		assert.Equal(t, Finding{Grown: c.grown, Need: c.want}, found, name)
		_, found = Look(stored(t, now), table, proof)
		assert.Zero(t, found, "%s is found once", name)
	}
}

func TestUnpublishedWritesAreFoundUnlessTheCountWasReset(t *testing.T) {
	table := plainTable()
	facts, _ := Look(nil, table, nil)
	for _, step := range []struct {
		count int64
		want  bool
	}{{5, true}, {5, false}, {0, false}, {2, true}} {
		table.Leaves = []Leaf{{OID: 10, File: 10, Unpublished: step.count}}
		var found Finding
		facts, found = Look(facts, table, nil)
		assert.Equal(t, step.want, found.Unpublished, step)
	}
}

func TestTheLogShowsWhatWasChangedBack(t *testing.T) {
	facts, _ := Look(nil, plainTable(), nil)
	key := []string{"id"}
	assert.Zero(t, facts.Logged(10, []string{"id", "v", "new"}, key))
	assert.Equal(t, [2]bool{true, false}, flags(facts.Logged(10, []string{"id", "w"}, key)))
	assert.Equal(t, [2]bool{true, true}, flags(facts.Logged(11, []string{"id", "v"}, key)))
	assert.Equal(t, [2]bool{true, true}, flags(facts.Logged(10, []string{"id", "v"}, nil)))
}

func flags(n Need) [2]bool { return [2]bool{n.Read, n.Sweep} }

func codes(b *Book) (all []string) {
	for _, f := range b.Faults("t") {
		all = append(all, f.Code)
	}
	return all
}

func TestASweepWithoutAWholeReadComparesFirst(t *testing.T) {
	var b Book
	require.Equal(t, Need{Sweep: true, Default: true, Why: "it has been truncated"}, b.Truncate("t", Means{}, 1).Need)
	assert.True(t, b.Begin("t", Need{Read: true, Parts: []uint32{7}}, Means{}, 2).Compare, "its boundary moves past rows that are not sent again")
	r := b.Begin("t", Need{Read: true}, Means{}, 3)
	assert.Equal(t, [2]bool{true, true}, flags(r.Need))
	assert.False(t, r.Compare)
	assert.Empty(t, r.Parts)
}

func TestASweepDoesNotEndALaterTruncatesSweep(t *testing.T) {
	var b Book
	b.Truncate("t", Means{}, 1)
	b.Truncate("t", Means{}, 2)
	b.HasSwept("t", 1, []int64{5}, false)
	assert.Equal(t, []int64{5}, b.Notes["t"].Floor)
	require.Len(t, b.Pending, 1)
	b.HasSwept("t", 2, []int64{9}, false)
	assert.Empty(t, b.Pending)

	b.Begin("t", Need{Compare: true, Whole: true}, Means{}, 3)
	assert.Empty(t, b.Notes["t"].Floor)
	b.HasSwept("t", 3, nil, true)
	assert.Equal(t, [2]bool{true, false}, flags(b.Pending["t"].Need), "a comparison that finds stale rows has them sent")
}

func TestWhatCannotBeRepairedIsOutOfSync(t *testing.T) {
	replace := Need{Read: true, Sweep: true}
	for name, c := range map[string]struct {
		need  Need
		means Means
		want  [2]bool
		code  string
	}{
		"the default":            {replace, Means{}, [2]bool{true, true}, ""},
		"no key":                 {replace, Means{Keyless: true}, [2]bool{true, false}, NoKey},
		"no key, more rows":      {Need{Read: true, Parts: []uint32{1}}, Means{Keyless: true}, [2]bool{true, false}, ""},
		"no reader":              {replace, Means{Limit: "l"}, [2]bool{true, false}, "cannot_delete"},
		"no reader, rewritten":   {Need{Compare: true}, Means{Limit: "l"}, [2]bool{true, false}, ""},
		"no reader, at first":    {Need{Read: true, Sweep: true, First: true}, Means{Limit: "l"}, [2]bool{true, false}, ""},
		"manual":                 {replace, Means{Manual: true}, [2]bool{}, "manual_repair"},
		"manual, on request":     {Need{Read: true, Requested: true}, Means{Manual: true}, [2]bool{true, false}, ""},
		"an archive's partition": {Need{Compare: true, Sweep: true}, Means{Archive: true}, [2]bool{}, ""},
		"events":                 {replace, Means{Events: true, Limit: "l"}, [2]bool{}, ""},
	} {
		var b Book
		var got [2]bool
		if r := b.Begin("t", c.need, c.means, 1); r != nil {
			got = flags(r.Need)
		}
		assert.Equal(t, c.want, got, name)
		assert.Equal(t, c.code, append(codes(&b), "")[0], name)
	}
}

func TestAnArchiveIsNeverSweptUnasked(t *testing.T) {
	var b Book
	assert.Nil(t, b.Truncate("t", Means{Archive: true}, 1))
	assert.Empty(t, codes(&b))
	b.Begin("t", Need{Read: true, Sweep: true}, Means{Archive: true}, 2)
	assert.Equal(t, "cannot_delete", b.Spares("t", false).Code)
}

func TestAFaultLastsUntilItsRepairHasEnded(t *testing.T) {
	var b Book
	assert.Zero(t, b.Obstruct("t", []Fault{{"unlogged", "r"}}))
	b.Begin("t", b.Obstruct("t", nil), Means{}, 1)
	b.HasRead("t")
	assert.Equal(t, []string{"unlogged"}, codes(&b))
	b.HasSwept("t", 1, nil, false)
	assert.Empty(t, codes(&b))

	b.Raise("t", Fault{DeferrableKey, "r"})
	b.Begin("t", Need{Read: true, Requested: true}, Means{}, 2)
	b.Raise("t", Fault{DeferrableKey, "r"})
	b.HasRead("t")
	b.HasSwept("t", 2, nil, false)
	assert.Equal(t, []string{DeferrableKey}, codes(&b), "it has happened again since the repair began")
}

func TestOnlyALastingCauseStaysAccepted(t *testing.T) {
	for _, code := range []string{NoKey, "manual_repair"} {
		var b Book
		b.Raise("t", Fault{code, "r"})
		b.Accept("t")
		assert.Empty(t, codes(&b))
		b.Raise("t", Fault{code, "r"})
		assert.Equal(t, code != NoKey, slices.Contains(codes(&b), code))
	}
}

func TestAColumnThatWasRenamedBeforeAnyLookSawIt(t *testing.T) {
	var n Note
	n.Sight(50, []string{"id", "w"})
	n.Confirm(40, []string{"id"})
	assert.False(t, n.Due.Any(), "that look was older than the column")
	n.Confirm(60, []string{"id", "w", "x"})
	assert.True(t, n.empty(), "it has kept its name")

	n.Sight(70, []string{"id", "w", "x", "y"})
	n.Confirm(80, []string{"id", "w", "x", "z"})
	assert.True(t, n.Due.Read)
}

func TestAFaultEndsThoughItsRepairIsBegunAgainHalfWay(t *testing.T) {
	var b Book
	b.Raise("t", Fault{Code: NoIdentity})
	b.Begin("t", Need{Read: true}, Means{}, 1)
	b.HasRead("t")
	b.Begin("t", Need{Compare: true}, Means{}, 2)
	assert.NotEmpty(t, b.Faults("t"))
	b.HasSwept("t", 2, nil, false)
	assert.Empty(t, b.Faults("t"))
}

func TestASweepAfterADeadLetterComparesAndSendsNothingAgain(t *testing.T) {
	var b Book
	r := b.Begin("t", Need{Read: true, Sweep: true}, Means{}, 1)
	b.HasRead("t")
	assert.True(t, b.DeadLettered("t"))
	assert.True(t, r.Compare, "or it would delete the row's earlier record")
	assert.False(t, b.DeadLettered("t"), "a sweep that compares can go on")
	b.HasSwept("t", 1, nil, true)
	assert.True(t, b.Idle())
	assert.Equal(t, DeadLetter, b.Faults("t")[0].Code)

	b.Truncate("t", Means{}, 2)
	assert.False(t, b.DeadLettered("t"), "after a TRUNCATE, no earlier record is the row's")
}
