package pgformat

import (
	"cmp"
	"context"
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

type debezium struct {
	prefix     string
	withSchema bool
	layouts    layouts
	sourceHead string

	key, otherKey, value []byte
	header               [1]producer.Header
	committed, now       stamps
	previous             number
	xid                  number
	lsn                  number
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
	for _, c := range t.Columns {
		m := debeziumMapping(c.Type)
		defaultValue, unknown := m.defaultOf(c), "null"
		if c.NotNull {
			unknown = cmp.Or(defaultValue, m.zero)
		}
		l.columns = append(l.columns, column{quote(c.Name) + ":", m.append, cmp.Or(m.unavailable, quote(Unavailable)), unknown})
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
	if !c.KeyChanged() {
		return d.event(l, c, c.Op, c.Before, c.After, nil, send)
	}
	d.otherKey = l.appendKey(d.otherKey[:0], c.After)
	d.header[0] = producer.Header{Key: "__debezium.newkey", Value: d.otherKey}
	if err := d.event(l, c, pgsource.OpDelete, c.Before, nil, d.header[:], send); err != nil {
		return err
	}
	d.otherKey = l.appendKey(d.otherKey[:0], c.Before)
	d.header[0] = producer.Header{Key: "__debezium.oldkey", Value: d.otherKey}
	return d.event(l, c, pgsource.OpInsert, nil, c.After, d.header[:], send)
}

// event sends one event and, after a delete, its tombstone.
func (d *debezium) event(l *layout, c *pgsource.Change, op pgsource.Op, before, after pgsource.Row, headers []producer.Header, send func(producer.Record) error) error {
	r := producer.Record{Topic: l.topic, Headers: headers}
	keyed := after
	if keyed == nil {
		keyed = before
	}
	if keyed != nil && len(l.table.Key) > 0 {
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
