package pgformat

import (
	"bytes"
	"context"
	"errors"
	"reflect"
	"slices"

	"github.com/pawl/pawl/pipeline/pgsource"
	"github.com/pawl/pawl/pipeline/pgsource/internal/jsonscan"
	"github.com/pawl/pawl/producer"
)

// reading says where the row is in a table's records.
type reading struct {
	envelope bool
	// added has the quoted names of the fields that are not columns, of which lsn may be one.
	added []string
	lsn   string
	// deletedBy names the header that tells a delete with a value.
	deletedBy string
}

const deletedField = "__deleted"

func (ch *chain) noteReading(l *layout) {
	r := l.reading
	if ch.usual == nil {
		ch.usual = &r
	} else if !reflect.DeepEqual(*ch.usual, r) {
		ch.unusual[l.route.Topic] = &r
	}
}

func (ch *chain) parse(ctx context.Context, r *producer.Record) (p pgsource.Parsed, _ error) {
	how := ch.unusual[r.Topic]
	if how == nil {
		if how = ch.usual; how == nil {
			how = &reading{envelope: len(ch.config.Steps) == 0}
		}
	}
	row, err := ch.value.read(ctx, r.Value)
	switch {
	case err != nil || ch.value.isText():
		return pgsource.Parsed{Row: row}, err
	case how.envelope:
		var found bool
		if row, found = bytes.CutPrefix(row, []byte(`{"before":`)); found {
			row, found = bytes.CutPrefix(row[jsonscan.End(row):], []byte(`,"after":`))
		}
		if !found {
			return p, ErrForeignRecord
		}
		if at := bytes.LastIndex(row, []byte(`,"lsn":`)); at >= 0 {
			p.LSN = readLSN(row[at+len(`,"lsn":`):])
		}
	case !jsonscan.IsObject(row) && how.deletedBy != "":
		return p, ErrForeignRecord
	case !jsonscan.IsObject(row):
		return pgsource.Parsed{Deleted: jsonscan.IsNull(row), Row: row}, nil
	}
	p.Deleted = !jsonscan.IsObject(row) || how.deletedBy != "" &&
		slices.ContainsFunc(r.Headers, func(h producer.Header) bool { return h.Key == how.deletedBy && string(h.Value) == "d" })
	ch.row = reusable(ch.row)
	for label, value := range jsonscan.Members(row) {
		switch {
		case slices.ContainsFunc(how.added, func(added string) bool { return added == string(label) }):
			if string(label) == how.lsn {
				p.LSN = readLSN(value)
			}
			p.Deleted = p.Deleted || string(label) == `"`+deletedField+`"` && string(value) == `"true"`
		case !jsonscan.IsNull(value):
			ch.row = append(append(append(append(ch.row, label...), ':'), value...), ',')
		}
	}
	p.Row = ch.row
	return p, nil
}

func readLSN(value []byte) uint64 {
	lsn, _ := leadingInt(value)
	return uint64(lsn)
}

func (ch *chain) readKey(ctx context.Context, t *pgsource.Table, key []byte) (values [][]byte, ok bool) {
	l, err := ch.layout(t)
	if err != nil {
		return nil, false
	}
	row := ch.keyRow(ctx, l, key)
	for _, i := range t.Key {
		if row == nil || row[i].Kind != pgsource.Present {
			return nil, false
		}
		values = append(values, row[i].Text)
	}
	return values, len(values) > 0
}

// keyRow returns the row that has nothing known but a key's columns, or nil if the table could not have made the key.
func (ch *chain) keyRow(ctx context.Context, l *layout, key []byte) pgsource.Row {
	root := &l.record(pgsource.OpRead).writers().key
	key, err := ch.key.read(ctx, key)
	if root.write == nil || err != nil {
		return nil
	}
	row := slices.Repeat(pgsource.Row{{Kind: pgsource.Unknown}}, len(l.table.Columns))
	for n := range root.node.all {
		if n.column == nil {
			continue
		}
		var text []byte
		if n.column.read != nil {
			text = n.column.read(ch.keyValue(key, n, n == root.node))
		}
		if text == nil {
			return nil
		}
		row[n.column.index] = pgsource.Value{Kind: pgsource.Present, Text: bytes.Clone(text)}
	}
	again := root.write(nil, &event{rows: [sides]pgsource.Row{after: row}})
	if ch.key.isText() {
		again = appendJavaText(nil, again)
	}
	if !bytes.Equal(again, key) {
		return nil
	}
	return row
}

// keyValue returns the JSON that a key has for a column. Java's text for a struct tells that only if it has one field.
func (ch *chain) keyValue(key []byte, n *node, whole bool) []byte {
	switch {
	case whole:
	case ch.key.isText():
		key = bytes.TrimPrefix(bytes.TrimSuffix(key, []byte("}")), []byte("Struct{"+n.field+"="))
	default:
		return jsonscan.Member(key, quote(n.field))
	}
	if ch.key.isText() && n.kind == "string" {
		return appendString(nil, key)
	}
	return key
}

func (ch *chain) delete(ctx context.Context, c *pgsource.Change, last *producer.Record, send func(producer.Record) error) error {
	l, err := ch.layout(c.Table)
	if err != nil {
		return err
	}
	topic, row := l.route.Topic, ch.keyRow(ctx, l, last.Key)
	if row == nil {
		if l, row, err = ch.layoutOfKey(ctx, c.Table, last.Key); err != nil {
			return err
		}
	}
	if row == nil {
		return send(producer.Record{Topic: topic, Key: last.Key, Partition: ch.unplaced})
	}
	ch.flaw = nil
	return ch.emit(ctx, l, c, pgsource.OpDelete, [sides]pgsource.Row{before: row}, last.Key, send)
}

// layoutOfKey is for a key that today's table could not have made. It describes a table that
// has only the key's fields, and returns its row, or nil if the key does not say enough.
func (ch *chain) layoutOfKey(ctx context.Context, t *pgsource.Table, key []byte) (l *layout, row pgsource.Row, _ error) {
	schema, _ := unwrap(key)
	key, err := ch.key.read(ctx, key)
	if err != nil && !errors.Is(err, ErrForeignRecord) {
		return nil, nil, err
	}
	schemas := slices.Collect(jsonscan.Elements(jsonscan.Member(schema, `"fields"`)))
	l = &layout{config: &ch.config, table: t}
	for label, value := range jsonscan.Members(key) {
		n := &node{field: string(textOf(label)), column: &column{len(row), mapping{append: appendVerbatim}}}
		if len(row) < len(schemas) {
			n.rawSchema = string(schemas[len(row)])
		}
		l.key, l.keyFields = append(l.key, len(row)), append(l.keyFields, n)
		row = append(row, pgsource.Value{Kind: pgsource.Present, Text: bytes.Clone(value)})
	}
	if l.valueFields = l.keyFields; ch.value.Prepare != nil && (ch.value.Name != JSON(true).Name || len(schemas) != len(row)) || l.describeRecords() != nil {
		return nil, nil, nil //nolint:nilerr // a step that needs other columns leaves the tombstone
	}
	return l, row, nil
}
