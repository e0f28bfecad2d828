package pgformat

import (
	"cmp"
	"context"
	"encoding/hex"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"github.com/pawl/pawl/classify"
	"github.com/pawl/pawl/pipeline/pgsource"
	"github.com/pawl/pawl/pipeline/pgsource/internal/sqlname"
	"github.com/pawl/pawl/producer"
)

var outboxColumns = [...]string{"id", "aggregatetype", "aggregateid", "payload"}

// Outbox routes the rows of one table by the conventions of Debezium's outbox router. A row
// goes to the topic outbox.event.AGGREGATETYPE, with its aggregateid as the key, its
// payload as the value, and its id in the header "id". Each is the column's text, or the
// bytes of a bytea. Deletes are dropped, and so are updates, with a warning. Only during
// the table's snapshot is an updated row sent, since the snapshot may leave it out.
type Outbox struct {
	name   sqlname.Name
	others pgsource.Encoder
	logger *slog.Logger

	table    *pgsource.Table // the last one seen, which the next two describe
	isOutbox bool
	columns  [len(outboxColumns)]int

	topic    string
	header   [1]producer.Header
	warnedAt time.Time
}

// NewOutbox returns the router for a table, named as for [pgsource.WithTables]. The changes
// of any other table go to others; if that is nil, every table counts as an outbox. A nil
// logger means slog.Default.
func NewOutbox(table string, others pgsource.Encoder, logger *slog.Logger) (*Outbox, error) {
	name, err := sqlname.Table(table)
	if err != nil {
		return nil, err
	}
	return &Outbox{name: name, others: others, logger: cmp.Or(logger, slog.Default())}, nil
}

// OutboxFormat is [NewOutbox] for formats. If others is nil, every table counts as an outbox.
func OutboxFormat(table string, others *pgsource.Format, logger *slog.Logger) (pgsource.Format, error) {
	var f pgsource.Format
	if others != nil {
		f = *others
	}
	o, err := NewOutbox(table, f.Encode, logger)
	if err != nil {
		return pgsource.Format{}, err
	}
	route := f.Route
	f.Encode, f.Route = o.Encode, func(t *pgsource.Table) (pgsource.Route, error) {
		if isOutbox, err := o.Routes(t); isOutbox {
			return pgsource.Route{Events: true, Limit: "its rows are events", Settings: "outbox"}, err
		}
		return route(t)
	}
	return f, nil
}

// Routes reports whether t is the outbox. Its error, which is FATAL and matches
// [pgsource.ErrSetup], says that the outbox lacks a column. Call it from a
// [pgsource.WithStartHook] to learn of that before the first row.
func (o *Outbox) Routes(t *pgsource.Table) (bool, error) {
	if t == o.table {
		return o.isOutbox, nil
	}
	o.table, o.isOutbox = nil, o.others == nil || o.name.Matches(t.Schema, t.Name)
	for i, name := range outboxColumns {
		o.columns[i] = slices.IndexFunc(t.Columns, func(c pgsource.Column) bool { return c.Name == name })
		if o.isOutbox && o.columns[i] < 0 {
			return true, setupError{fmt.Errorf("%w: the outbox needs the columns %v; rename one, or run: ALTER TABLE %s ADD %s text;",
				pgsource.ErrSetup, outboxColumns, sqlname.Quote(t.Schema, t.Name), name)}
		}
	}
	o.table = t
	return o.isOutbox, nil
}

// Encode is a [pgsource.Encoder].
func (o *Outbox) Encode(ctx context.Context, c *pgsource.Change, send func(producer.Record) error) error {
	switch isOutbox, err := o.Routes(c.Table); {
	case err != nil:
		return err
	case !isOutbox:
		return o.others(ctx, c, send)
	case c.Op == pgsource.OpUpdate && !c.InSnapshot:
		if time.Since(o.warnedAt) > time.Minute {
			o.warnedAt = time.Now()
			o.logger.Warn("a row of the outbox was updated; only inserts are sent", "table", sqlname.Display(c.Table.Schema, c.Table.Name))
		}
		return nil
	case c.Op == pgsource.OpDelete || c.Op == pgsource.OpTruncate:
		return nil
	}
	var values [len(outboxColumns)][]byte
	for i, column := range o.columns {
		if c.After[column].Kind == pgsource.Unchanged {
			return nil // the snapshot sends a row whose updates lack a large value
		}
		if values[i] = c.After[column].Text; values[i] != nil && builtinName(c.Table.Columns[column].Type) == "bytea" {
			values[i], _ = hex.AppendDecode([]byte{}, values[i][2:]) // the server wrote it
		}
	}
	const topicPrefix = "outbox.event."
	if aggregate := values[1]; len(aggregate) == 0 {
		o.topic = "" // which makes it a bad record
	} else if o.topic == "" || o.topic[len(topicPrefix):] != string(aggregate) {
		o.topic = topicPrefix + string(aggregate)
	}
	o.header[0] = producer.Header{Key: "id", Value: values[0]}
	return send(producer.Record{Topic: o.topic, Key: values[2], Value: values[3], Headers: o.header[:]})
}

type setupError struct{ error }

func (e setupError) Unwrap() error { return e.error }

func (e setupError) Verdict() classify.Verdict {
	return classify.Verdict{Disposition: classify.Fatal, Code: "postgres_setup", Err: e.error}
}
