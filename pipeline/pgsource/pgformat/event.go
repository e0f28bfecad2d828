package pgformat

import (
	"strconv"
	"time"

	"github.com/google/uuid"

	"github.com/pawl/pawl/pipeline/pgsource"
)

// sourceVersion is the Debezium release whose events these are compared with, and pawl's name.
const sourceVersion = "3.7.1.Final-pawl"

// side names one of an event's rows.
type side byte

const (
	before side = iota
	after
	otherKey // in the two events for a change of key, the row with the other one's key
	sides
)

// event is what a record is written from. A change of key makes two.
type event struct {
	change   *pgsource.Change
	rows     [sides]pgsource.Row
	rejected bool

	committed, now     stamps
	previous, xid, lsn number
	transaction        transaction
}

func (e *event) set(c *pgsource.Change, rows [sides]pgsource.Row) {
	e.change, e.rows, e.rejected, e.transaction.ofTable = c, rows, false, 0
	e.committed.set(c.Time)
	e.now.set(time.Now())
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
	at     time.Time
	whole  number
	millis []byte
	finer  [6]byte
}

func (s *stamps) set(t time.Time) {
	if t == s.at && s.millis != nil { //nolint:staticcheck // it only saves work
		return
	}
	s.at, s.millis = t, s.whole.text(uint64(max(1, t.UnixMilli())))
	for i, nanos := 5, uint32(t.Nanosecond()); i >= 0; i, nanos = i-1, nanos/10 {
		s.finer[i] = '0' + byte(nanos%10)
	}
}

func integer(field string, optional bool, write writer) *node {
	return &node{schema: int64Schema, field: field, optional: optional, write: write}
}

// committedAt and madeAt describe a time with so many digits beyond the millisecond.
func committedAt(field string, digits int) *node {
	return integer(field, digits > 0, func(to []byte, e *event) []byte {
		return append(append(to, e.committed.millis...), e.committed.finer[:digits]...)
	})
}

func madeAt(field string, digits int) *node {
	return integer(field, true, func(to []byte, e *event) []byte {
		return append(append(to, e.now.millis...), e.now.finer[:digits]...)
	})
}

func appendLSN(to []byte, e *event) []byte { return append(to, e.lsn.text(e.change.LSN)...) }
func appendXID(to []byte, e *event) []byte { return append(to, e.xid.text(uint64(e.change.XID))...) }

// sourceBlock describes the "source" of Debezium's envelope.
func sourceBlock(prefix string, t *pgsource.Table, op pgsource.Op) *node {
	local := func(e *event) bool { return e.change.Origin == "" }
	snapshot := constant("snapshot", true, strconv.FormatBool(op == pgsource.OpRead))
	snapshot.defaultValue = `"false"`
	snapshot.schema = named("string", "io.debezium.data.Enum", `"allowed":"true,first,first_in_data_collection,last_in_data_collection,last,false,incremental"`)
	source := &node{schema: named("struct", "io.debezium.connector.postgresql.Source"), field: "source"}
	source.fields = []*node{
		constant("version", false, sourceVersion), constant("connector", false, "postgresql"), constant("name", false, prefix),
		committedAt("ts_ms", 0), snapshot, constant("db", false, t.Database),
		{schema: textSchema, field: "sequence", optional: true, write: func(to []byte, e *event) []byte {
			to = append(append(to, `"[\"`...), e.previous.text(e.change.PreviousLSN)...)
			return append(appendLSN(append(to, `\",\"`...), e), `\"]"`...)
		}},
		committedAt("ts_us", 3), committedAt("ts_ns", 6), constant("schema", false, t.Schema), constant("table", false, t.Name),
		integer("txId", true, appendXID), integer("lsn", true, appendLSN), {schema: int64Schema, field: "xmin", optional: true, constant: "null"},
		{schema: textSchema, field: "origin", optional: true, absent: local, write: func(to []byte, e *event) []byte {
			return appendString(to, []byte(e.change.Origin))
		}},
		{schema: int64Schema, field: "origin_lsn", optional: true, absent: local, write: func(to []byte, e *event) []byte {
			return strconv.AppendUint(to, e.change.OriginLSN, 10)
		}},
	}
	return source
}

// contextHeaders describes those of Debezium's extended.headers.enabled, for one run.
func contextHeaders(prefix string) []*node {
	const name = "__debezium.context."
	return []*node{
		constant(name+"connectorLogicalName", false, prefix), constant(name+"taskId", false, "0"),
		constant(name+"connectorName", false, "postgresql"), constant(name+"runId", false, uuid.NewString()),
	}
}
