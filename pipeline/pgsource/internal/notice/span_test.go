package notice

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestWhichNewPartitionsMayCoverADroppedOne(t *testing.T) {
	for _, c := range []struct {
		keyType, dropped, created string
		want                      bool
	}{
		{"int4", "FROM (0) TO (10)", "FROM (10) TO (20)", false},
		{"int4", "FROM (0) TO (10)", "FROM (9) TO (20)", true},
		{"int8", "FROM ('90') TO ('900')", "FROM ('1000') TO (MAXVALUE)", false},
		{"int4", "FROM ('-20') TO ('-3')", "FROM ('-3') TO (5)", false},
		{"int4", "FROM ('-20') TO ('-3')", "FROM (MINVALUE) TO ('-19')", true},
		{"int4", "FROM (0) TO (10)", "FROM (MINVALUE) TO (0)", false},
		{"date", "FROM ('2024-01-01') TO ('2024-02-01')", "FROM ('2024-03-01') TO ('infinity')", false},
		{"date", "FROM ('2024-01-01') TO ('2024-02-01')", "FROM ('3000-01-01 BC') TO ('3000-01-01')", true},
		{"date", "FROM ('2024-01-01') TO ('2024-02-01')", "FROM ('2000-01-01') TO ('10000-01-01')", true},
		{"timestamptz", "FROM (MINVALUE) TO ('2024-01-01 00:00:00.5+00')", "FROM ('2024-01-01 00:00:00+00') TO (MAXVALUE)", true},
		{"text", "FROM ('a') TO ('b')", "FROM ('B') TO ('C')", true},
		{"", "FROM (0, 0) TO (1, 0)", "FROM (2, 0) TO (3, 0)", true},
		{"int4", "IN (1, 2)", "IN (3)", false},
		{"int4", "IN (1, 2)", "IN (2, 3)", true},
		{"int4", "IN (NULL)", "IN (3, NULL)", true},
		{"text", "IN ('a')", "IN ('b')", false},
		{"text", "IN ('a, b')", "IN ('c', 'a, b')", true},
		{"numeric", "IN (1.0)", "IN (1.00, 2)", true},
		{"int4", "WITH (modulus 2, remainder 0)", "WITH (modulus 4, remainder 0)", true},
	} {
		leaf := func(bound string) Leaf { return Leaf{Spans: []Span{SpanOf(1, c.keyType, "FOR VALUES "+bound)}} }
		vacated := (&Table{OID: 1}).vacate(nil, []Leaf{leaf(c.dropped)})
		assert.Equal(t, c.want, leaf(c.created).mayCover(vacated), c)
	}
}

func TestADroppedPartitionCountsUnderItsLowestAncestorThatStays(t *testing.T) {
	leaf := func(oid, parent uint32, from, to string) Leaf {
		return Leaf{OID: oid, File: oid, Bound: oid, Born: true, Spans: []Span{{parent, from, to}, {10, "a", "b"}}}
	}
	table := plainTable()
	var facts *Facts
	for i, step := range []struct {
		leaves []Leaf
		want   bool
	}{
		{[]Leaf{leaf(21, 20, "1", "2"), leaf(22, 20, "2", "3")}, false},
		{[]Leaf{leaf(22, 20, "2", "3"), leaf(23, 20, "3", "4")}, false},
		{[]Leaf{leaf(23, 20, "3", "4")}, false},
		{[]Leaf{leaf(23, 20, "3", "4"), leaf(24, 20, "0", "15")}, true},
		{[]Leaf{leaf(31, 30, "8", "9")}, true},
	} {
		var found Finding
		table.Partitioned, table.Leaves = true, step.leaves
		facts, found = Look(facts, table, nil)
		facts = stored(t, facts)
		assert.Equal(t, step.want, found.Compare, i)
	}
}

func TestWhichChangesOfNamedObjectsNeedAComparison(t *testing.T) {
	for name, c := range map[string]struct {
		now            []Object
		compares, want bool
	}{
		"none":                        {[]Object{{5, "a"}, {6, "b"}}, true, false},
		"a rename":                    {[]Object{{5, "a"}, {6, "c"}}, false, true},
		"a swap":                      {[]Object{{5, "b"}, {6, "a"}}, false, true},
		"a drop":                      {[]Object{{5, "a"}}, false, true},
		"a new one":                   {[]Object{{5, "a"}, {6, "b"}, {7, "c"}}, true, true},
		"that, where it would be bad": {[]Object{{5, "a"}, {6, "b"}, {7, "c"}}, false, false},
	} {
		for column, inKey := range []bool{true, false} {
			table := plainTable()
			table.Comparable, table.Columns[column].Objects = c.compares, []Object{{5, "a"}, {6, "b"}}
			facts, _ := Look(nil, table, nil)
			table.Columns[column].Objects = c.now
			facts, found := Look(stored(t, facts), table, nil)
			assert.Equal(t, [3]bool{c.want, c.want, c.want && inKey}, [3]bool{found.Renamed, found.Compare, found.Sweep}, name)
			_, found = Look(stored(t, facts), table, nil)
			assert.Zero(t, found, "%s is found once", name)
		}
	}
}
