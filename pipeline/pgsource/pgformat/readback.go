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

// ErrForeignRecord is what Parse returns for a record that its format could not have made.
var ErrForeignRecord = errors.New("the record is not in the stream's format")

// reading says where the row is in a table's records.
type reading struct {
	envelope bool
	// added has the labels of the fields that are not columns, of which lsn may be one.
	added []string
	lsn   string
	// deletedBy names the header that tells a delete with a value.
	deletedBy string
}

const deletedField = "__deleted"

func (ch *chain) remember(l *layout) {
	r := l.reading
	if ch.usual == nil {
		ch.usual = &r
	} else if !reflect.DeepEqual(*ch.usual, r) {
		ch.unusual[l.route.Topic] = &r
	}
}

// unwrap splits what Connect writes with schemas. Other JSON is all payload.
func unwrap(data []byte) (schema, payload []byte) {
	if rest, wrapped := bytes.CutPrefix(data, []byte(`{"schema":{"type":`)); wrapped {
		// No string has a bare quote, and a schema has no member of this name.
		if end := bytes.Index(rest, []byte(`},"payload":`)); end >= 0 && data[len(data)-1] == '}' {
			end += len(data) - len(rest) + 1
			return data[len(`{"schema":`):end], data[end+len(`,"payload":`) : len(data)-1]
		}
	}
	return nil, data
}

// read returns the JSON of a key or a value, and its schema if the bytes have it. Text stays as it is.
func (c *Converter) read(ctx context.Context, b *buffers, data []byte) (schema, payload []byte, err error) {
	switch c.form {
	case formCodec:
		b.json, err = c.codec.Read(ctx, reusable(b.json), data)
		return nil, b.json, err
	case formJSONWithSchema:
		if schema, data = unwrap(data); schema == nil {
			err = ErrForeignRecord
		}
	}
	return schema, data, err
}

func (ch *chain) parse(ctx context.Context, r *producer.Record) (p pgsource.Parsed, _ error) {
	how := ch.unusual[r.Topic]
	if how == nil {
		if how = ch.usual; how == nil {
			how = &reading{envelope: len(ch.config.Steps) == 0}
		}
	}
	_, row, err := ch.config.Value.read(ctx, &ch.value, r.Value)
	switch text := ch.config.Value.form == formText || ch.config.Value.form == formBytes; {
	case err != nil || text:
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
			p.Deleted = p.Deleted || string(label) == `"`+deletedField+`":` && string(value) == `"true"`
		case !jsonscan.IsNull(value):
			ch.row = append(append(append(ch.row, label...), value...), ',')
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
	root := l.record(pgsource.OpRead).key
	_, key, err := ch.config.Key.read(ctx, &ch.key, key)
	if root == nil || err != nil {
		return nil
	}
	fields, values := []*node{root}, [][]byte{key}
	if text := ch.config.Key.form == formText; root.column == nil {
		if text {
			key = structJSON(key, root)
		}
		fields, values = root.fields, nil
		for label, value := range jsonscan.Members(key) {
			if len(values) == len(fields) || string(label) != quote(fields[len(values)].field)+":" {
				return nil
			}
			values = append(values, value)
		}
	} else if text && root.kind == "string" {
		values[0] = appendString(nil, key)
	}
	row := slices.Repeat(pgsource.Row{{Kind: pgsource.Unknown}}, len(l.table.Columns))
	for i, f := range fields {
		if i >= len(values) || f.column == nil || f.column.read == nil {
			return nil
		}
		text := f.column.read(values[i])
		if text == nil || !bytes.Equal(f.column.append(nil, text), values[i]) {
			return nil
		}
		row[f.column.index] = pgsource.Value{Kind: pgsource.Present, Text: bytes.Clone(text)}
	}
	return row
}

// structJSON is the reverse of appendJavaText for a struct with one field. With more, the text is ambiguous.
func structJSON(text []byte, root *node) []byte {
	f := root.fields[0]
	value, found := bytes.CutPrefix(bytes.TrimSuffix(text, []byte("}")), []byte("Struct{"+f.field+"="))
	if !found || len(root.fields) > 1 {
		return nil
	}
	if f.kind == "string" {
		value = appendString(nil, value)
	}
	return slices.Concat([]byte("{"+quote(f.field)+":"), value, []byte("}"))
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
		return send(producer.Record{Topic: topic, Key: last.Key})
	}
	ch.flaw = nil
	return ch.emit(ctx, l, c, pgsource.OpDelete, [sides]pgsource.Row{before: row}, last.Key, send)
}

// layoutOfKey is for a key that today's table could not have made. It describes a table that
// has only the key's fields, and returns its row, or nil if the key does not say enough.
func (ch *chain) layoutOfKey(ctx context.Context, t *pgsource.Table, key []byte) (l *layout, row pgsource.Row, _ error) {
	schema, key, err := ch.config.Key.read(ctx, &ch.key, key)
	if err != nil && !errors.Is(err, ErrForeignRecord) {
		return nil, nil, err
	}
	schemas := slices.Collect(jsonscan.Elements(jsonscan.Member(schema, `"fields":`)))
	l = &layout{config: &ch.config, table: t}
	for label, value := range jsonscan.Members(key) {
		n := &node{field: string(textOf(label[:len(label)-1])), column: &column{index: len(row), append: appendVerbatim}}
		if len(row) < len(schemas) {
			n.rawSchema = string(schemas[len(row)])
		}
		l.key, l.keyFields = append(l.key, len(row)), append(l.keyFields, n)
		row = append(row, pgsource.Value{Kind: pgsource.Present, Text: bytes.Clone(value)})
	}
	value := ch.config.Value.form
	if l.valueFields = l.keyFields; value != formJSON && (value != formJSONWithSchema || len(schemas) != len(row)) || l.describeRecords() != nil {
		return nil, nil, nil //nolint:nilerr // a step that needs other columns leaves the tombstone
	}
	return l, row, nil
}
