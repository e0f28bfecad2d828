package pgformat

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/pawl/pawl/pipeline/pgsource"
	"github.com/pawl/pawl/pipeline/pgsource/internal/jsonscan"
	"github.com/pawl/pawl/pipeline/pgsource/internal/sqlname"
	"github.com/pawl/pawl/producer"
)

// EventRouter has the settings of Debezium's outbox router. It sends each row that is inserted
// as an event. Deletes are dropped, and so are updates, with a warning.
type EventRouter struct {
	// These name columns. The defaults are id, aggregatetype, aggregateid and payload. The id goes
	// in the header "id".
	ID, TopicFrom, Key, Payload string
	// Topic makes the topic of the column TopicFrom. The default puts "outbox.event." before it.
	Topic Rename
	// Timestamp, if set, names the column that has the record's time.
	Timestamp string
	// Partition, if set, names the column that has the record's partition. Every other record of the
	// format then has the Partition -1, and the sender needs a partitioner that places those by their keys.
	Partition string
	// SchemaVersion, if set, names the column that has the version of the schema of a value with Fields.
	SchemaVersion string
	// Headers are more columns to send. With any Fields, the value is a struct of "payload" and those.
	Headers, Fields []Placed
	// SkipMissing passes over those of them that the table lacks.
	SkipMissing bool
	// EmptyAsTombstone sends a tombstone for a payload that is null or blank.
	EmptyAsTombstone bool
	// Expand writes a payload that is a JSON object as that object, and not as a string. Its schema is
	// inferred from each payload. Members that are null or empty arrays are left out, unless they are kept.
	Expand, KeepNulls, KeepEmptyArrays bool
	// StopOnUpdate makes an update an error.
	StopOnUpdate bool
}

// Placed is a column of an outbox, and its name as a header or field.
type Placed struct{ Column, As string }

// Step returns the step.
func (o EventRouter) Step() Step {
	o.ID, o.TopicFrom, o.Key, o.Payload = cmp.Or(o.ID, "id"), cmp.Or(o.TopicFrom, "aggregatetype"), cmp.Or(o.Key, "aggregateid"), cmp.Or(o.Payload, "payload")
	if len(o.Fields) == 0 {
		o.SchemaVersion = ""
	}
	if o.Topic.Pattern == nil {
		o.Topic = Rename{regexp.MustCompile(`(?s).*`), "outbox.event.$0"}
	}
	route := RouteTopic(o.Topic)
	return Step{places: o.Partition != "", apply: func(l *layout, r *record) error {
		if r.dropped = r.op == opTombstone || r.envelope && r.op != pgsource.OpRead && r.op != pgsource.OpInsert; r.dropped || !r.envelope {
			return nil
		}
		l.route.Events, l.route.Limit, l.onUpdate = true, "its rows are events", o.onUpdate(l)
		if err := o.apply(l, r); err != nil {
			return err
		}
		return route.apply(l, r)
	}}
}

func (o EventRouter) onUpdate(l *layout) func() error {
	var warnedAt time.Time
	return func() error {
		if o.StopOnUpdate {
			return l.refuse(errors.New("a row of the outbox was updated, and the stream is set to stop at that"))
		}
		if time.Since(warnedAt) > time.Minute {
			warnedAt = time.Now()
			l.config.Logger.Warn("a row of the outbox was updated; only inserts are sent", "table", sqlname.Display(l.table.Schema, l.table.Name))
		}
		return nil
	}
}

func (o EventRouter) apply(l *layout, r *record) (err error) {
	row := r.value.get("after").withDefaults() // as Debezium reads them, whatever the converter's settings
	column := func(name, as string) *node {
		n := row.get(name)
		if n == nil && name != "" {
			err = cmp.Or(err, fmt.Errorf("the outbox needs the column %s; rename one, or run: ALTER TABLE %s ADD %s text;",
				name, sqlname.Quote(l.table.Schema, l.table.Name), sqlname.Display(name)))
		}
		return cmp.Or(n, &node{schema: schema{kind: "int32"}, constant: "null"}).as(as)
	}
	placed := func(list ...Placed) (nodes []*node) {
		for _, p := range list {
			if !o.SkipMissing || row.get(p.Column) != nil {
				nodes = append(nodes, column(p.Column, p.As))
			}
		}
		return nodes
	}
	r.headers = slices.Concat(r.headers, []*node{column(o.ID, "id")}, placed(o.Headers...))
	r.envelope, r.topic, r.topicFrom, r.key = false, "", column(o.TopicFrom, ""), column(o.Key, o.Key)
	payload, fields, timestamp, version := column(o.Payload, "payload"), placed(o.Fields...), column(o.Timestamp, ""), column(o.SchemaVersion, "")
	partition := append(placed(Placed{Column: o.Partition}), column("", ""))[0]
	switch {
	case err != nil:
		return err
	case r.topicFrom.kind != "string":
		return fmt.Errorf("the column %s chooses the topic, so it must be text", o.TopicFrom)
	case o.Timestamp != "" && !strings.HasPrefix(builtinName(l.table.Columns[timestamp.column.index].Type), "timestamp"):
		return fmt.Errorf("the column %s has the record's time, so it must be a timestamp", o.Timestamp)
	case partition.kind != "int32":
		return fmt.Errorf("the column %s has the partition, so it must be an integer of four bytes", o.Partition)
	case version.kind != "int32":
		return fmt.Errorf("the column %s has the schema's version, so it must be an integer of four bytes", o.SchemaVersion)
	case o.Expand && l.config.Value.isText():
		return errors.New("an expanded payload needs JSON or Avro")
	case o.Expand && payload.kind == "string":
		payload = o.expanded(payload)
	}
	if r.value, r.fill = payload, o.fill(payload, timestamp, partition); len(o.Fields) > 0 {
		r.value = o.envelope(row.name, r.topicFrom, version, append([]*node{payload}, fields...))
	}
	return nil
}

// envelope describes a value with more than the payload. Its schema has each event's own route and version.
func (o EventRouter) envelope(row string, route, version *node, fields []*node) *node {
	envelope := structOf(row, fields...)
	routeOf, versionOf := route.compile(), version.compile()
	envelope.vary = func(e *event) *node {
		own := structOf(strings.TrimSuffix(row, "Value")+string(textOf(routeOf(nil, e)))+".Value", fields...)
		own.version = string(bytes.TrimPrefix(versionOf(nil, e), []byte("null")))
		return own
	}
	return envelope
}

func (o EventRouter) fill(payload, timestamp, partition *node) func(*producer.Record, *event) bool {
	var text []byte
	partitionOf := partition.compile()
	return func(out *producer.Record, e *event) bool {
		if o.Timestamp != "" {
			if v := e.rows[after][timestamp.column.index]; v.Kind == pgsource.Present && !isInfinite(v.Text) {
				out.Timestamp = time.UnixMilli(count(v.Text, time.Millisecond))
			}
		}
		if text = partitionOf(text[:0], e); !jsonscan.IsNull(text) {
			n, _ := leadingInt(text)
			if out.Partition = int32(n); n < 0 {
				e.change.Reject(fmt.Errorf("the column %s has the partition, so it cannot be negative", o.Partition))
			}
		}
		v := e.rows[after][payload.column.index]
		return !o.EmptyAsTombstone || len(bytes.TrimSpace(v.Text)) > 0 || v.Kind == pgsource.Null && len(payload.defaultValue) > len(`""`)
	}
}

// OutboxFormat routes the rows of one table, named as for [pgsource.WithTables], with the defaults
// of [EventRouter]. A key, value or header is its column's text, or the bytes of a bytea. Other
// tables get the format others; if that is nil, every table counts as an outbox. A nil logger
// means slog.Default.
func OutboxFormat(table string, others *pgsource.Format, logger *slog.Logger) (pgsource.Format, error) {
	name, err := sqlname.Table(table)
	if err != nil {
		return pgsource.Format{}, err
	}
	outbox := newChain(Config{name: "outbox", mapping: rawMapping, Key: Bytes(), Value: Bytes(), Steps: []Step{EventRouter{}.Step()}, Logger: logger}).format()
	if others == nil {
		return outbox, nil
	}
	var last *pgsource.Table
	var chosen *pgsource.Format
	formatOf := func(t *pgsource.Table) *pgsource.Format {
		if t != last {
			if last, chosen = t, others; name.Matches(t.Schema, t.Name) {
				chosen = &outbox
			}
		}
		return chosen
	}
	both := *others
	both.Route = func(t *pgsource.Table) (pgsource.Route, error) { return formatOf(t).Route(t) }
	both.Encode = func(ctx context.Context, c *pgsource.Change, send func(producer.Record) error) error {
		return formatOf(c.Table).Encode(ctx, c, send)
	}
	return both, nil
}
