package pgformat

import (
	"slices"
	"strings"

	"github.com/pawl/pawl/pipeline/pgsource"
)

// Description says what becomes of a table, for a person to check.
type Description struct {
	pgsource.Route
	// TopicFrom names the column that chooses the topic, if one does.
	TopicFrom string
	// Key, LeftOut and Masked have columns. LeftOut does not know those that the source leaves out.
	Key, LeftOut, Masked []string
	// DefaultForNull has the columns whose nulls are sent as their defaults.
	DefaultForNull []string
	// Differences has a sentence for each way in which the table's columns make its records differ from Debezium's.
	Differences []string
}

// Describe returns the error for which [pgsource.Format.Route] would refuse the table, if it would.
func Describe(c Config, t *pgsource.Table) (Description, error) {
	l, err := newChain(c).layout(t)
	if err != nil {
		return Description{}, err
	}
	d := Description{Route: l.route, LeftOut: l.leftOut, Masked: l.masked, DefaultForNull: l.defaultForNull}
	if from := l.record(pgsource.OpRead).topicFrom; from != nil {
		d.TopicFrom = t.Columns[from.column.index].Name
	}
	for _, i := range l.keyColumns() {
		d.Key = append(d.Key, t.Columns[i].Name)
	}
	if theirs, _ := DebeziumKey(t); c.KeyColumns == nil && !slices.Equal(theirs, l.key) {
		d.Differences = append(d.Differences, "the key, since Debezium takes the primary key or else the first unique index")
	}
	for _, rule := range []struct {
		what    string
		applies func(n *node, of pgsource.Type) bool
	}{
		{"PostgreSQL's text, where Debezium has a struct or an array", func(_ *node, of pgsource.Type) bool { return unlikeDebezium(of) }},
		{"the currency's decimals, where Debezium has two", func(_ *node, of pgsource.Type) bool {
			return builtinName(of) == "money" && moneyScale(of.Modifier) != 2
		}},
		{"the keys in PostgreSQL's order", func(_ *node, of pgsource.Type) bool { return builtinName(of) == "hstore" }},
		{"the negative scale, where Debezium has one near 2048", func(n *node, _ pgsource.Type) bool {
			return slices.ContainsFunc(n.parameters, func(p string) bool { return strings.HasPrefix(p, `"scale":"-`) })
		}},
	} {
		var names []string
		for _, n := range l.valueFields {
			if c := t.Columns[n.column.index]; rule.applies(n, c.Type) {
				names = append(names, c.Name)
			}
		}
		if len(names) > 0 {
			d.Differences = append(d.Differences, strings.Join(names, ", ")+": "+rule.what)
		}
	}
	return d, nil
}
