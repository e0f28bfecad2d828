package pgformat

import (
	"bytes"
	"cmp"
	"context"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/pawl/pawl/pipeline/pgsource"
	"github.com/pawl/pawl/producer"
)

// sourceVersion is the Debezium release whose events these are compared with, and pawl's name.
const sourceVersion = "3.7.1.Final-pawl"

// Debezium returns an encoder for the events of Debezium's PostgreSQL connector, as Kafka
// Connect writes them in JSON without schemas. prefix is its topic.prefix.
func Debezium(prefix string) pgsource.Encoder { return newDebezium(prefix, false).encode }

// DebeziumWithSchema is [Debezium] with Connect's schema around each key and value.
func DebeziumWithSchema(prefix string) pgsource.Encoder { return newDebezium(prefix, true).encode }

// DebeziumFormat is [Debezium], with what the source needs to repair and verify its topics.
func DebeziumFormat(prefix string) pgsource.Format { return newDebezium(prefix, false).format() }

// DebeziumWithSchemaFormat is the same for [DebeziumWithSchema].
func DebeziumWithSchemaFormat(prefix string) pgsource.Format {
	return newDebezium(prefix, true).format()
}

func (d *debezium) format() pgsource.Format {
	return pgsource.Format{
		Encode: d.encode, Parse: d.parse, Delete: d.delete,
		Route: func(t *pgsource.Table) (pgsource.Route, error) {
			// A key's bytes include its schema.
			l := d.layouts.of(t)
			return pgsource.Route{Topic: l.topic, Settings: "debezium" + l.keyHead}, nil
		},
		Key: func(_ context.Context, t *pgsource.Table, key []byte) ([][]byte, bool) {
			_, key = unwrap(key)
			return d.layouts.of(t).readKey(key)
		},
	}
}

func (d *debezium) parse(_ context.Context, r *producer.Record) (p pgsource.Parsed, _ error) {
	_, payload := unwrap(r.Value)
	rest, found := bytes.CutPrefix(payload, []byte(`{"before":`))
	if found {
		rest, found = bytes.CutPrefix(rest[valueEnd(rest):], []byte(`,"after":`))
	}
	if !found {
		return p, errForeignRecord
	}
	d.row = appendKnown(reusable(d.row), rest)
	if at := bytes.LastIndex(rest, []byte(`,"lsn":`)); at >= 0 {
		lsn, _ := leadingInt(rest[at+len(`,"lsn":`):])
		p.LSN = uint64(lsn)
	}
	p.Deleted, p.Row = !isObject(rest), d.row
	return p, nil
}

func (d *debezium) delete(_ context.Context, c *pgsource.Change, last *producer.Record, send func(producer.Record) error) error {
	l := d.layouts.of(c.Table)
	schema, key := unwrap(last.Key)
	before := slices.Repeat(pgsource.Row{{Kind: pgsource.Unknown}}, len(l.columns))
	if values, ok := l.readKey(key); ok {
		for i, column := range c.Table.Key {
			before[column] = pgsource.Value{Kind: pgsource.Present, Text: values[i]}
		}
	} else {
		// The key is not one of today's table, so the old row is the key's members alone.
		old := *l
		l, old.columns, before = &old, nil, pgsource.Row{}
		for label, value := range members(key) {
			old.columns = append(old.columns, column{label: string(label), append: appendVerbatim})
			before = append(before, pgsource.Value{Kind: pgsource.Present, Text: value})
		}
		if fields := member(schema, `"fields":`); d.withSchema && len(fields) > 1 {
			old.valueHead = `{"schema":` + envelopeSchema(l.topic, []string{string(fields[1 : len(fields)-1])}) + `,"payload":`
		} else if d.withSchema {
			return send(producer.Record{Topic: l.topic, Key: last.Key})
		}
	}
	return d.event(l, c, pgsource.OpDelete, last.Key, before, nil, nil, send)
}

type debezium struct {
	prefix     string
	withSchema bool
	layouts    layouts
	sourceHead string

	key, otherKey, value, row []byte
	header                    [1]producer.Header
	committed, now            stamps
	previous                  number
	xid                       number
	lsn                       number
}

func newDebezium(prefix string, withSchema bool) *debezium {
	d := &debezium{prefix: prefix, withSchema: withSchema}
	d.sourceHead = `,"source":{"version":"` + sourceVersion + `","connector":"postgresql","name":` + quote(prefix) + `,"ts_ms":`
	d.layouts.build = d.layout
	return d
}

func (d *debezium) layout(t *pgsource.Table) *layout {
	l := &layout{
		table: t, topic: Topic(d.prefix, t.TableName),
		database: `,"db":` + quote(t.Database) + `,"sequence":"[\"`,
		names:    `,"schema":` + quote(t.Schema) + `,"table":` + quote(t.Name) + `,"txId":`,
	}
	var fields, keyFields []string
	for i, c := range t.Columns {
		m := debeziumMapping(c.Type)
		defaultValue, unknown := m.defaultOf(c), "null"
		if c.NotNull {
			unknown = cmp.Or(defaultValue, m.zero)
		}
		if d.withSchema && c.Type.Element != nil {
			m.check = checkFlat(m.check)
		}
		if m.check != nil {
			l.checked = append(l.checked, i)
		}
		l.columns = append(l.columns, column{quote(c.Name) + ":", m.append, m.read, m.check, cmp.Or(m.unavailable, m.zero), unknown})
		fields = append(fields, m.schema(!c.NotNull || m.optional, defaultValue, c.Name))
	}
	if d.withSchema {
		for _, i := range t.Key {
			keyFields = append(keyFields, fields[i])
		}
		l.keyHead = `{"schema":` + structOf(`,"name":`+quote(l.topic+".Key"), keyFields...).schema(false, "", "") + `,"payload":`
		l.valueHead = `{"schema":` + envelopeSchema(l.topic, fields) + `,"payload":`
	}
	return l
}

func (d *debezium) encode(_ context.Context, c *pgsource.Change, send func(producer.Record) error) error {
	l := d.layouts.of(c.Table)
	before := l.screen(c)
	if !c.KeyChanged() {
		return d.event(l, c, c.Op, nil, before, c.After, nil, send)
	}
	d.otherKey = l.appendKey(d.otherKey[:0], c.After)
	d.header[0] = producer.Header{Key: "__debezium.newkey", Value: d.otherKey}
	if err := d.event(l, c, pgsource.OpDelete, nil, before, nil, d.header[:], send); err != nil {
		return err
	}
	d.otherKey = l.appendKey(d.otherKey[:0], c.Before)
	d.header[0] = producer.Header{Key: "__debezium.oldkey", Value: d.otherKey}
	return d.event(l, c, pgsource.OpInsert, nil, nil, c.After, d.header[:], send)
}

// event sends one event and, after a delete, its tombstone. A nil key means that of the row.
func (d *debezium) event(l *layout, c *pgsource.Change, op pgsource.Op, key []byte, before, after pgsource.Row, headers []producer.Header, send func(producer.Record) error) error {
	r := producer.Record{Topic: l.topic, Key: key, Headers: headers}
	keyed := after
	if keyed == nil {
		keyed = before
	}
	if key == nil && keyed != nil && len(l.table.Key) > 0 {
		d.key = d.closeWrapper(l.appendKey(append(d.key[:0], l.keyHead...), keyed))
		r.Key = d.key
	}
	r.Timestamp = time.Now()
	v := l.appendRow(append(append(d.value, l.valueHead...), `{"before":`...), before)
	v = d.appendSource(l.appendRow(append(v, `,"after":`...), after), l, c)
	d.now.set(r.Timestamp)
	v = append(append(v, `,"transaction":null,"op":"`...), byte(op))
	v = append(append(v, `","ts_ms":`...), d.now.millis...)
	r.Value = d.closeWrapper(append(d.now.appendFiner(v), '}'))
	d.value = reusable(r.Value)
	if err := send(r); err != nil || op != pgsource.OpDelete {
		return err
	}
	r.Value = nil
	return send(r)
}

func (d *debezium) closeWrapper(to []byte) []byte {
	if d.withSchema {
		return append(to, '}')
	}
	return to
}

func (d *debezium) appendSource(v []byte, l *layout, c *pgsource.Change) []byte {
	d.committed.set(c.Time)
	v = append(append(v, d.sourceHead...), d.committed.millis...)
	if c.Op == pgsource.OpRead {
		v = append(v, `,"snapshot":"true"`...)
	} else {
		v = append(v, `,"snapshot":"false"`...)
	}
	lsn := d.lsn.text(c.LSN)
	v = append(append(v, l.database...), d.previous.text(c.PreviousLSN)...)
	v = append(append(append(v, `\",\"`...), lsn...), `\"]"`...)
	v = append(append(d.committed.appendFiner(v), l.names...), d.xid.text(uint64(c.XID))...)
	v = append(append(v, `,"lsn":`...), lsn...)
	if c.Origin == "" {
		return append(v, `,"xmin":null,"origin":null,"origin_lsn":null}`...)
	}
	v = appendString(append(v, `,"xmin":null,"origin":`...), []byte(c.Origin))
	return append(strconv.AppendUint(append(v, `,"origin_lsn":`...), c.OriginLSN, 10), '}')
}

// number keeps the digits of a number that seldom changes from one event to the next.
type number struct {
	value  uint64
	digits []byte
}

func (n *number) text(value uint64) []byte {
	if n.value != value || n.digits == nil {
		n.value, n.digits = value, strconv.AppendUint(n.digits[:0], value, 10)
	}
	return n.digits
}

// stamps is a time since 1970 in three units, which share their leading digits.
type stamps struct {
	whole  number
	millis []byte
	finer  [6]byte
}

func (s *stamps) set(t time.Time) {
	s.millis = s.whole.text(uint64(max(1, t.UnixMilli())))
	for i, nanos := 5, t.Nanosecond(); i >= 0; i, nanos = i-1, nanos/10 {
		s.finer[i] = '0' + byte(nanos%10)
	}
}

func (s *stamps) appendFiner(to []byte) []byte {
	to = append(append(append(to, `,"ts_us":`...), s.millis...), s.finer[:3]...)
	return append(append(append(to, `,"ts_ns":`...), s.millis...), s.finer[:]...)
}

func structOf(details string, fields ...string) mapping {
	return mapping{kind: `"struct","fields":[` + strings.Join(fields, ",") + "]", details: details}
}

func envelopeSchema(topic string, columns []string) string {
	row := structOf(`,"name":`+quote(topic+".Value"), columns...)
	snapshot := stringMapping(nil, named("io.debezium.data.Enum",
		`"allowed":"true,first,first_in_data_collection,last_in_data_collection,last,false,incremental"`))
	source := structOf(named("io.debezium.connector.postgresql.Source"),
		field("string", false, "version"), field("string", false, "connector"), field("string", false, "name"), field("int64", false, "ts_ms"),
		snapshot.schema(true, `"false"`, "snapshot"), field("string", false, "db"), field("string", true, "sequence"),
		field("int64", true, "ts_us"), field("int64", true, "ts_ns"), field("string", false, "schema"), field("string", false, "table"),
		field("int64", true, "txId"), field("int64", true, "lsn"), field("int64", true, "xmin"),
		field("string", true, "origin"), field("int64", true, "origin_lsn"))
	transaction := structOf(named("event.block"),
		field("string", false, "id"), field("int64", false, "total_order"), field("int64", false, "data_collection_order"))
	return structOf(`,"name":`+quote(topic+".Envelope")+`,"version":2`,
		row.schema(true, "", "before"), row.schema(true, "", "after"), source.schema(false, "", "source"), transaction.schema(true, "", "transaction"),
		field("string", false, "op"), field("int64", true, "ts_ms"), field("int64", true, "ts_us"), field("int64", true, "ts_ns"),
	).schema(false, "", "")
}
