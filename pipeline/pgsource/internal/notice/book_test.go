package notice

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestTidyingKeepsEveryNoteThatSaysSomething(t *testing.T) {
	for _, n := range []Note{
		{Fault: Fault{Code: NoKey}}, {Due: Need{Read: true}}, {Archived: true}, {Strays: true}, {Emptied: []int64{1}},
		{Obstacles: []Fault{{}}, Accepted: []string{""}}, {Accepted: []string{""}, Floor: []int64{1}}, {Floor: []int64{1}, Sightings: []Sighting{{}}},
	} {
		b := Book{Notes: map[string]*Note{"t": &n, "blank": {}}}
		b.Tidy()
		assert.Equal(t, []string{"t"}, b.Names(), "%+v", n)
	}
}

func TestEachSightingIsKeptUntilALaterLook(t *testing.T) {
	var n Note
	n.Sight(50, []string{"id", "w"})
	n.Sight(55, []string{"id", "w"})
	n.Sight(60, []string{"id", "x"})
	n.Confirm(50, []string{"id"})
	assert.Len(t, n.Sightings, 2)
	assert.False(t, n.Due.Any())
	n.Confirm(61, []string{"id", "w"})
	assert.Empty(t, n.Sightings)
	assert.True(t, n.Due.Read)
}

func TestABookIsIdleOnlyWithNothingUnderWayOrDue(t *testing.T) {
	var b Book
	b.Begin("t", Need{Read: true}, Means{}, 1)
	assert.False(t, b.Idle())
	b.HasRead("t")
	assert.True(t, b.Idle())
	b.Note("t").Due = Need{Compare: true}
	assert.False(t, b.Idle())
}

func TestANeedWaitsOnlyForAReadingThatCanGoOn(t *testing.T) {
	for name, c := range map[string]struct {
		repair          *Repair
		due             Need
		reading, waited bool
	}{
		"nothing due":   {},
		"no repair":     {due: Need{Compare: true}, waited: true},
		"a whole read":  {due: Need{Read: true}},
		"being read":    {&Repair{Need: Need{Read: true}}, Need{Compare: true}, true, false},
		"compared":      {&Repair{Need: Need{Compare: true}}, Need{Compare: true}, true, false},
		"only swept":    {&Repair{Need: Need{Sweep: true}}, Need{Compare: true}, false, true},
		"not to be had": {&Repair{Need: Need{Read: true}, Stuck: Fault{Code: "not_readable"}}, Need{Compare: true}, false, true},
	} {
		b := Book{Pending: map[string]*Repair{"t": c.repair}, Notes: map[string]*Note{"t": {Due: c.due}}}
		assert.Equal(t, [2]bool{c.reading, c.waited}, [2]bool{b.Reading("t"), b.HasWaited("t")}, name)
		assert.False(t, b.HasWaited("other"))
	}
}

func TestAFaultIsNewsOnce(t *testing.T) {
	var b Book
	assert.True(t, b.Raise("t", Fault{Code: NoKey}))
	assert.False(t, b.Raise("t", Fault{Code: NoKey}))
	assert.True(t, b.Raise("t", Fault{Code: DeadLetter}))
}

func TestAnAcceptedObstacleIsRepairedWhenItGoes(t *testing.T) {
	var b Book
	obstacles := []Fault{{Code: "unlogged"}}
	b.Obstruct("t", obstacles)
	r := b.Begin("t", Need{Read: true}, Means{}, 1)
	b.Accept("t")
	assert.Same(t, r, b.Pending["t"], "a repair that can go on does")
	assert.Zero(t, b.Obstruct("t", obstacles))
	assert.Equal(t, [2]bool{true, true}, flags(b.Obstruct("t", nil)))
	assert.Empty(t, codes(&b))
	b.Obstruct("t", obstacles)
	assert.Equal(t, []string{"unlogged"}, codes(&b))
}

func TestEventsAreSentAtFirstForANewTableOrOnRequest(t *testing.T) {
	for _, need := range []Need{{Read: true, First: true}, {Read: true, Replaced: true}, {Read: true, Requested: true}} {
		r := new(Book).Begin("t", need, Means{Events: true, Limit: "l"}, 1)
		require.NotNil(t, r, "%+v", need)
		assert.Equal(t, [2]bool{true, false}, flags(r.Need))
	}
}

func TestOnlyTheSweepOfAnArchivesPartitionIsSkipped(t *testing.T) {
	for _, c := range []struct {
		need    Need
		archive bool
		skipped bool
	}{
		{Need{Compare: true, Sweep: true}, true, true}, {Need{Compare: true, Sweep: true}, false, false},
		{Need{Compare: true}, true, false}, {Need{Read: true, Sweep: true}, true, false},
	} {
		var b Book
		r := b.Begin("t", c.need, Means{Archive: c.archive}, 1)
		assert.Equal(t, [2]bool{c.skipped, c.need.Sweep && !c.skipped}, [2]bool{b.Notes["t"].Archived, r.Sweep}, "%+v", c)
	}
}

func TestAnArchiveIsSweptOnlyOnRequestOnceItIsNoneAnyMore(t *testing.T) {
	replace, asked := Need{Read: true, Sweep: true}, Need{Read: true, Sweep: true, Requested: true}
	for _, c := range []struct {
		need                     Need
		archive, sweep, archived bool
	}{{replace, false, true, true}, {Need{Read: true, Requested: true}, false, false, true}, {asked, true, false, true}, {asked, false, true, false}} {
		b := Book{Notes: map[string]*Note{"t": {Archived: true}}}
		r := b.Begin("t", c.need, Means{Archive: c.archive}, 1)
		assert.Equal(t, [2]bool{c.sweep, c.archived}, [2]bool{r.Sweep, b.Notes["t"].Archived}, "%+v", c)
	}
}

func TestASweepSparesKeysOnlyWhereAPersonMustDecide(t *testing.T) {
	var b Book
	b.Truncate("t", Means{}, 1)
	assert.Zero(t, b.Spares("t", false))
	assert.Equal(t, "manual_repair", b.Spares("t", true).Code)
	b.Begin("t", Need{Read: true, Requested: true}, Means{}, 2)
	assert.Zero(t, b.Spares("t", true))
}

func TestAFaultBelowTheFloorHasTheWholeTopicRead(t *testing.T) {
	for code, whole := range map[string]bool{TopicExpired: true, LSNWentBack: true, DeadLetter: false} {
		var b Book
		b.Raise("t", Fault{Code: code})
		assert.Equal(t, whole, b.Begin("t", Need{Read: true}, Means{}, 1).Whole, code)
	}
}

func TestAKeylessTableIsSentAgainWithoutAFaultOnlyOnRequest(t *testing.T) {
	for _, requested := range []bool{true, false} {
		var b Book
		b.Begin("t", Need{Read: true, Requested: requested}, Means{Keyless: true}, 1)
		assert.Equal(t, requested, codes(&b) == nil)
	}
}

func TestADeadLetterMakesASweepCompareWhileTheRowsAreStillRead(t *testing.T) {
	for _, sweep := range []bool{true, false} {
		var b Book
		r := b.Begin("t", Need{Read: true, Sweep: sweep}, Means{}, 1)
		assert.Equal(t, [2]bool{sweep, sweep}, [2]bool{b.DeadLettered("t"), r.Compare})
	}
}

func TestOnlyTheDeletesOfATruncateOutlastATable(t *testing.T) {
	for _, need := range []Need{{Read: true}, {Compare: true}, {Sweep: true}} {
		b := Book{Pending: map[string]*Repair{"t": {Need: need}}, Notes: map[string]*Note{"t": {Archived: true, Floor: []int64{5}}}}
		b.Vanish("t")
		b.Vanish("other")
		assert.Equal(t, need.Sweep, b.Pending["t"] != nil)
		assert.Equal(t, &Note{Archived: true}, b.Notes["t"])
	}
}

func TestMergedNeedsKeepWhatEitherAsksFor(t *testing.T) {
	n := Need{Read: true, Default: true, Requested: true}
	n.Merge(Need{Read: true, First: true})
	assert.Equal(t, Need{Read: true, Default: true, Requested: true}, n)
}

// A checkpoint holds these, so other sums would have every table sent again after an upgrade.
func TestTheSumsOfATableNeverChange(t *testing.T) {
	table := plainTable()
	table.Columns = append(table.Columns, Column{Number: 3, Name: "w", Version: 9})
	table.Highest, table.Columns[1].Version, table.Columns[1].Labels[0].Writer = 3, 8, 7
	assert.Equal(t, Sums{0xe482fa7b, 0xc8aeaa45, 0, 257}, table.facts().Sums)
}

func TestPartitionsGoUnwatchedOnlyWhileTheirTableIsGone(t *testing.T) {
	for _, c := range []struct{ partitioned, gone bool }{{true, true}, {true, false}, {false, true}} {
		table := plainTable()
		table.Partitioned = c.partitioned
		old, _ := Look(nil, table, nil)
		if table.Member++; c.gone {
			old.Gone = 5
		}
		_, found := Look(old, table, nil)
		assert.Equal(t, c.partitioned && c.gone, found.Unwatched, c)
	}
}

func TestATableThatWasAPartitionMeanwhileIsCompared(t *testing.T) {
	table := plainTable()
	old, _ := Look(nil, table, nil)
	table.Columns[0].Version, table.Columns[1].Version = 5, 5
	_, found := Look(old, table, nil)
	assert.Equal(t, [2]bool{true, true}, [2]bool{found.Compare, found.Sweep})
}

func TestAReplacedPartitionLeavesTheOtherDepartedOnesKnown(t *testing.T) {
	table := plainTable()
	partition(table)
	old, _ := Look(nil, table, nil)
	table.Leaves = []Leaf{{OID: 13, File: 13, Bound: 1, Born: true}}
	now, _ := Look(old, table, nil)
	assert.Equal(t, []uint32{2}, now.Departed)
}
