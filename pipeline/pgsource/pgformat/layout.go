package pgformat

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode/utf16"

	"github.com/pawl/pawl/classify"
	"github.com/pawl/pawl/pipeline/pgsource"
	"github.com/pawl/pawl/pipeline/pgsource/internal/sqlname"
	"github.com/pawl/pawl/producer"
)

// topicOf returns a table's topic, PREFIX.SCHEMA.TABLE, with _ for each character that a
// topic's name cannot have.
func topicOf(prefix string, table pgsource.TableName) string {
	var topic strings.Builder
	for _, c := range utf16.Encode([]rune(prefix + "." + table.Schema + "." + table.Name)) {
		if c != '.' && c != '-' && !isDigit(c) && !isLetter(c) {
			c = '_'
		}
		topic.WriteByte(byte(c))
	}
	return topic.String()
}

// opTombstone stands for the record that follows a delete.
const opTombstone pgsource.Op = 'x'

// ops are the kinds of record that a table has.
var ops = [...]pgsource.Op{pgsource.OpRead, pgsource.OpInsert, pgsource.OpUpdate, pgsource.OpDelete, opTombstone, pgsource.OpTruncate}

// record describes one kind of a table's records. It is what a step rewrites.
type record struct {
	op      pgsource.Op
	dropped bool
	// topic is the topic. If the row chooses it, topicFrom is that column, topic is for a row that
	// has no value there, and renames turn either into the topic.
	topic     string
	topicFrom *node
	renames   []renamer
	// key and value are nil if the record has neither the thing nor a schema for it.
	key, value *node
	// A header with the other key is left out unless the key has changed.
	headers []*node
	// fill, if set, gives a record what else its row says of it. It reports false if the record has no value after all.
	fill func(out *producer.Record, e *event) bool
	// envelope says that the value is still Debezium's envelope.
	envelope bool

	output *output
}

// layout describes a table's records.
type layout struct {
	config *Config
	table  *pgsource.Table
	// key has the columns of Debezium's key, before any step.
	key                    []int
	keyFields, valueFields []*node
	rows                   [otherKey]*node
	records                [len(ops)]record
	checked                []*column
	secrets                []*column // those of keyFields that a mask hides in the value
	route                  pgsource.Route
	reading                reading
	onUpdate               func() error // is called for an update that is dropped

	leftOut, masked, defaultForNull []string // for Describe
}

func (l *layout) record(op pgsource.Op) *record { return &l.records[slices.Index(ops[:], op)] }

func (l *layout) columnName(i int) string {
	return sqlname.Display(l.table.Schema, l.table.Name, l.table.Columns[i].Name)
}

func (l *layout) refuse(err error) error {
	err = fmt.Errorf("%w: table %s: %w", pgsource.ErrSetup, sqlname.Display(l.table.Schema, l.table.Name), err)
	return classify.WithVerdict(err, classify.Verdict{Disposition: classify.Fatal, Code: "postgres_setup"})
}

// layout returns what it has worked out even with an error.
func (c *Config) layout(t *pgsource.Table) (*layout, error) {
	l := &layout{config: c, table: t, key: t.Key, route: pgsource.Route{Settings: c.name}}
	for _, stage := range []func() error{l.describeColumns, l.describeRecords, l.checkKey} {
		if err := stage(); err != nil {
			return l, l.refuse(err)
		}
	}
	l.describeRoute()
	return l, nil
}

func (l *layout) describeColumns() (err error) {
	if l.config.KeyColumns != nil {
		if l.key, err = l.config.KeyColumns(l.table); err != nil {
			return err
		}
	}
	for _, i := range l.key {
		if i < 0 {
			return errors.New("a column of its key is left out, so its key would not have Debezium's bytes")
		}
		n := l.describeColumn(i, l.config.Key)
		if n == nil || l.config.KeyColumns != nil && unlikeDebezium(l.table.Columns[i].Type) {
			return fmt.Errorf("its key would not have Debezium's bytes, because of the type of %s", l.columnName(i))
		}
		l.keyFields = append(l.keyFields, n)
	}
	for i, c := range l.table.Columns {
		n := l.describeColumn(i, l.config.Value)
		if n == nil {
			l.leftOut = append(l.leftOut, c.Name)
			continue
		}
		if other := slices.IndexFunc(l.valueFields, func(f *node) bool { return f.field == n.field }); other >= 0 {
			return fmt.Errorf("the columns %s and %s would both be the field %s", l.columnName(l.valueFields[other].column.index), l.columnName(i), n.field)
		}
		if err := l.mask(n); err != nil {
			return err
		}
		l.valueFields = append(l.valueFields, n)
	}
	return nil
}

// describeColumn returns nil for a column that is left out.
func (l *layout) describeColumn(i int, converter Converter) *node {
	c, types := l.table.Columns[i], l.config.Types
	types.decimalNumbers = converter.DecimalNumbers
	n := &node{field: l.config.FieldNames.adjust(c.Name, false), ofRow: true}
	m, known := types.mapping(c.Type)
	switch {
	case l.config.mapping != nil:
		m = l.config.mapping(c.Type)
	case !known:
		return nil
	default:
		if n.defaultValue, n.otherwise[pgsource.Unknown] = m.defaultOf(c), "null"; c.NotNull {
			n.otherwise[pgsource.Unknown] = cmp.Or(n.defaultValue, m.zero)
		}
	}
	if converter.hasSchemas() && m.kind == "array" {
		m.check = checkFlat(m.check)
	}
	n.schema, n.optional, n.column = m.schema, !c.NotNull || m.optional, &column{i, m}
	n.otherwise[pgsource.Null], n.otherwise[pgsource.Unchanged] = "null", cmp.Or(m.unavailable, m.zero)
	return n
}

func rowOf(name string, s side, columns []*node) *node {
	row := structOf(name)
	for _, c := range columns {
		row.fields = append(row.fields, c.with(func(c *node) { c.side = s }))
	}
	row.side, row.ofRow = s, true
	return row
}

// describeRecords describes what Debezium makes, and applies the steps to that.
func (l *layout) describeRecords() error {
	c := l.config
	topic := topicOf(c.Prefix, l.table.TableName)
	name := func(suffix string) string { return c.SchemaNames.adjust(topic+suffix, true) }
	var keys [sides]*node
	for s := range sides {
		if s != otherKey {
			row := rowOf(name(".Value"), s, l.valueFields)
			row.field, row.optional, row.absent = [...]string{"before", "after"}[s], true, func(e *event) bool { return e.rows[s] == nil }
			l.rows[s] = row
		}
		if len(l.key) > 0 {
			keys[s] = rowOf(name(".Key"), s, l.keyFields)
		}
	}
	for i, op := range ops {
		r := &l.records[i]
		*r = record{op: op, topic: topic, dropped: slices.Contains(c.Skip, op)}
		other := ""
		switch op {
		case opTombstone:
			r.dropped = c.NoTombstones || slices.Contains(c.Skip, pgsource.OpDelete)
			fallthrough
		case pgsource.OpDelete:
			r.key, other = keys[before], "__debezium.newkey"
		case pgsource.OpInsert:
			r.key, other = keys[after], "__debezium.oldkey"
		case pgsource.OpRead, pgsource.OpUpdate:
			r.key = keys[after]
		}
		if other != "" && r.key != nil {
			r.headers = []*node{keys[otherKey].as(other)}
		}
		r.headers = append(r.headers, c.context...)
		if r.envelope = op != opTombstone; r.envelope {
			r.value = l.envelope(op)
		}
		if err := l.applySteps(r); err != nil {
			return err
		}
	}
	return nil
}

func (l *layout) envelope(op pgsource.Op) *node {
	c := l.config
	envelope := structOf(c.SchemaNames.adjust(topicOf(c.Prefix, l.table.TableName)+".Envelope", true),
		l.rows[before], l.rows[after], sourceBlock(c.Prefix, l.table, op), transactionBlock(c.Transactions != ""),
		constant("op", false, string(op)), madeAt("ts_ms", 0), madeAt("ts_us", 3), madeAt("ts_ns", 6))
	envelope.version = "2"
	for s, null := range [...]bool{before: op != pgsource.OpUpdate && op != pgsource.OpDelete, after: op == pgsource.OpDelete} {
		if null {
			envelope.fields[s] = envelope.fields[s].with(func(n *node) { n.constant = "null" })
		}
	}
	return envelope
}

func (l *layout) applySteps(r *record) error {
	for _, step := range l.config.Steps {
		if r.dropped {
			return nil
		}
		if err := step.apply(l, r); err != nil {
			return err
		}
	}
	if r.dropped {
		return nil
	}
	c := l.config
	if c.Key.DefaultForNull {
		r.key = r.key.withDefaults()
	}
	if c.Value.DefaultForNull {
		r.value = r.value.withDefaults()
	}
	for n := range r.tree().all {
		if slices.Contains(l.secrets, n.column) {
			return fmt.Errorf("the column %s is masked, but the key would show it; choose another key, or take the mask off", l.columnName(n.column.index))
		}
		if n.column != nil && n.column.check != nil && !slices.Contains(l.checked, n.column) {
			l.checked = append(l.checked, n.column)
		}
	}
	for _, h := range r.headers {
		if h.ofConnect() || h.column != nil && h.fields != nil {
			return fmt.Errorf("the header %s cannot be written as Connect would, because of its type", h.field)
		}
	}
	if r.op != pgsource.OpRead && r.op != opBoundary {
		return nil // the others have no other fields, and a converter's check may be costly
	}
	return cmp.Or(c.Key.check(r.key), c.Value.check(r.value))
}

// tree has all that a record is made of.
func (r *record) tree() *node { return structOf("", append([]*node{r.key, r.value}, r.headers...)...) }

func subset(a, b []int) bool {
	return !slices.ContainsFunc(a, func(i int) bool { return !slices.Contains(b, i) })
}

// keyColumns returns the columns that are left in the key after the steps.
func (l *layout) keyColumns() (columns []int) {
	for n := range l.record(pgsource.OpRead).key.all {
		if n.column != nil {
			columns = append(columns, n.column.index)
		}
	}
	return columns
}

func (l *layout) sendsDeletes() bool {
	return !l.record(pgsource.OpDelete).dropped || !l.record(opTombstone).dropped
}

// checkKey refuses a key that the log does not have for a deleted row, since its delete would get another one.
func (l *layout) checkKey() error {
	if t := l.table; l.sendsDeletes() && len(t.Key) > 0 && !t.FullIdentity && !subset(l.key, t.Key) {
		return fmt.Errorf("its key has a column that is not in its replica identity, so a delete would get a wrong key; run: ALTER TABLE %s REPLICA IDENTITY FULL;",
			sqlname.Quote(t.Schema, t.Name))
	}
	return nil
}

// describeRoute says what repair and verification can make of the records.
func (l *layout) describeRoute() {
	c, read, key := l.config, l.record(pgsource.OpRead), l.keyColumns()
	limit := func(applies bool, why string) {
		if applies {
			l.route.Limit = cmp.Or(l.route.Limit, why)
		}
	}
	l.reading.envelope = read.envelope
	limit(read.topicFrom != nil, "each row chooses its topic")
	limit(!l.sendsDeletes(), "its deletes are not sent")
	limit(read.dropped || l.record(pgsource.OpInsert).dropped || l.record(pgsource.OpUpdate).dropped, "some of its changes are not sent")
	limit(!subset(key, l.table.Key) || !subset(l.table.Key, key), "its records' key is not the table's own")
	limit(!read.envelope && (read.value == nil || !read.value.ofRow || read.value.side != after), "its records' value is not the row")
	limit(read.value != nil && read.value.column != nil && read.value.optional, "its records' value is a column whose null looks like a delete")
	limit(c.Value.isText() && read.value != nil && read.value.kind == "struct", "the string converter's values cannot be read back")
	if read.topicFrom == nil {
		l.route.Topic = read.topic
	}
	// Nothing is added for the defaults, nor for a column by itself, since adding one alters no row.
	if c.Types != (Types{}) || c.FieldNames != "" || c.SchemaNames != "" || !slices.Equal(l.key, l.table.Key) {
		l.route.Settings += fmt.Sprint(c.Types, c.FieldNames, c.SchemaNames)
		for _, f := range l.keyFields {
			l.route.Settings += " " + f.field
		}
	}
	for _, converter := range []Converter{c.Key, c.Value} {
		if converter.Name != "" {
			l.route.Settings += " " + converter.Name
		}
		if converter.DecimalNumbers {
			l.route.Settings += " numbers"
		}
	}
	if c.Key.hasSchemas() && read.key != nil {
		l.route.Settings += string(read.key.appendSchema(nil, nil, false)) // a key's bytes depend on it
	}
	// Another default gives each row with a null another record.
	for n := range read.tree().all {
		if n.column != nil && n.optional && n.otherwise[pgsource.Null] == n.defaultValue {
			name := l.table.Columns[n.column.index].Name
			if !slices.Contains(l.defaultForNull, name) {
				l.defaultForNull, l.route.Settings = append(l.defaultForNull, name), l.route.Settings+" "+name+"="+n.defaultValue
			}
		}
	}
}

// screen returns a change's old row, and an error if it has a value that the format cannot hold. In
// the old row of a table with a key such a value is only unknown, or the row could never be corrected.
func (l *layout) screen(c *pgsource.Change) (old pgsource.Row, err error) {
	old = c.Before
	for _, column := range l.checked {
		i, flaw := column.index, ""
		if old != nil {
			if flaw = column.check(old[i].Text); flaw != "" && len(l.key) > 0 && !slices.Contains(l.key, i) {
				flaw, old = "", slices.Clone(old)
				old[i] = pgsource.Value{Kind: pgsource.Unknown}
			}
		}
		if c.After != nil && flaw == "" {
			flaw = column.check(c.After[i].Text)
		}
		if flaw != "" {
			err = fmt.Errorf("column %s has %s, which this format cannot hold; correct the row, leave the column out, or use the plain format", l.columnName(i), flaw)
		}
	}
	return old, err
}
