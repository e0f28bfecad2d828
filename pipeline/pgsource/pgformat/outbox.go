package pgformat

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"regexp"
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
	// Headers are more columns to send. With any Fields, the value is a struct of "payload" and those.
	Headers, Fields []Placed
	// SkipMissing passes over those of them that the table lacks.
	SkipMissing bool
	// EmptyAsTombstone sends a tombstone for a payload that is null or blank.
	EmptyAsTombstone bool
	// Expand writes a payload that is a JSON object as that object, and not as a string. It needs
	// JSON without schemas. Members that are null or empty arrays are left out, unless they are kept.
	Expand, KeepNulls, KeepEmptyArrays bool
	// StopOnUpdate makes an update an error.
	StopOnUpdate bool
}

// Placed is a column of an outbox, and its name as a header or field.
type Placed struct{ Column, As string }

// Step returns the step.
func (o EventRouter) Step() Step {
	o.ID, o.TopicFrom, o.Key, o.Payload = cmp.Or(o.ID, "id"), cmp.Or(o.TopicFrom, "aggregatetype"), cmp.Or(o.Key, "aggregateid"), cmp.Or(o.Payload, "payload")
	if o.Topic.Pattern == nil {
		o.Topic = Rename{regexp.MustCompile(`(?s).*`), "outbox.event.$0"}
	}
	route := RouteTopic(o.Topic)
	return Step{func(l *layout, r *record) error {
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
	row := r.value.get("after")
	column := func(name, as string) *node {
		n := row.get(name)
		if n == nil {
			err = cmp.Or(err, fmt.Errorf("the outbox needs the column %s; rename one, or run: ALTER TABLE %s ADD %s text;",
				name, sqlname.Quote(l.table.Schema, l.table.Name), sqlname.Display(name)))
			n = &node{}
		}
		return n.as(as)
	}
	placed := func(list []Placed) (nodes []*node) {
		for _, p := range list {
			if !o.SkipMissing || row.get(p.Column) != nil {
				nodes = append(nodes, column(p.Column, p.As))
			}
		}
		return nodes
	}
	r.headers = append([]*node{column(o.ID, "id")}, placed(o.Headers)...)
	r.envelope, r.topic, r.topicFrom, r.key = false, "", column(o.TopicFrom, ""), column(o.Key, o.Key)
	payload, fields := column(o.Payload, "payload"), placed(o.Fields)
	if o.Timestamp != "" {
		r.timestamp = column(o.Timestamp, "")
	}
	switch {
	case err != nil:
		return err
	case r.topicFrom.kind != "string":
		return fmt.Errorf("the column %s chooses the topic, so it must be text", o.TopicFrom)
	case r.timestamp != nil && !strings.HasPrefix(builtinName(l.table.Columns[r.timestamp.column.index].Type), "timestamp"):
		return fmt.Errorf("the column %s has the record's time, so it must be a timestamp", o.Timestamp)
	case o.Expand && l.config.Value.form != formJSON:
		return errors.New("an expanded payload needs JSON without schemas")
	case o.Expand && payload.kind == "string":
		payload.write = o.expanded(payload.with(func(*node) {}).compile())
	}
	if r.value = payload; len(o.Fields) > 0 {
		r.value = structOf(strings.TrimSuffix(row.name, "Value")+routedMark+".Value", append([]*node{payload}, fields...)...)
	}
	if o.EmptyAsTombstone {
		r.isTombstone = func(e *event) bool { return len(bytes.TrimSpace(e.rows[after][payload.column.index].Text)) == 0 }
	}
	return nil
}

func (o EventRouter) expanded(write writer) writer {
	var text []byte
	var compact bytes.Buffer
	return func(to []byte, e *event) []byte {
		written := write(to, e)
		text, compact = jsonscan.AppendText(reusable(text), written[len(to):]), *bytes.NewBuffer(reusable(compact.Bytes()))
		if !jsonscan.IsObject(text) || json.Compact(&compact, text) != nil {
			return written
		}
		return o.appendExpanded(written[:len(to)], compact.Bytes())
	}
}

func (o EventRouter) appendExpanded(to, value []byte) []byte {
	switch value[0] {
	case '{':
		to = append(to, '{')
		for label, member := range jsonscan.Members(value) {
			if (o.KeepNulls || !jsonscan.IsNull(member)) && (o.KeepEmptyArrays || string(member) != "[]") {
				to = append(o.appendExpanded(append(to, label...), member), ',')
			}
		}
		return closeWith(to, '}')
	case '[':
		to = append(to, '[')
		for element := range jsonscan.Elements(value) {
			to = append(o.appendExpanded(to, element), ',')
		}
		return closeWith(to, ']')
	}
	return append(to, value...)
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
