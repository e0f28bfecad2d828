package pgformat

import (
	"bytes"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/pawl/pawl/pipeline/pgsource"
	"github.com/pawl/pawl/pipeline/pgsource/internal/jsonscan"
	"github.com/pawl/pawl/producer"
)

// maxCached keeps tables and topics that come and go from filling memory.
const maxCached = 1 << 14

// chain is a format: it writes the records that its layouts describe.
type chain struct {
	config Config
	last   *layout
	byName map[pgsource.TableName]*layout
	// usual is how to read the first table's records, and unusual has the topics that differ.
	usual   *reading
	unusual map[string]*reading

	// boundary is nil without a transaction topic.
	boundary *record
	event    event
	// flaw is why the change in hand is a bad one.
	flaw error

	key, value          buffers
	scratch, headerText []byte
	headers             []producer.Header
	row                 []byte
}

func newChain(c Config) *chain {
	return &chain{config: c.withDefaults(), byName: map[pgsource.TableName]*layout{}, unusual: map[string]*reading{}}
}

func (ch *chain) format() pgsource.Format {
	return pgsource.Format{Encode: ch.encode, Route: ch.route, Parse: ch.parse, Delete: ch.delete, Key: ch.readKey}
}

func (ch *chain) layout(t *pgsource.Table) (l *layout, err error) {
	if ch.last != nil && ch.last.table == t {
		return ch.last, nil
	}
	if l = ch.byName[t.TableName]; l == nil || l.table != t {
		if l, err = ch.config.layout(t); err != nil {
			return l, err
		}
		if len(ch.byName) >= maxCached {
			clear(ch.byName)
		}
		ch.byName[t.TableName] = l
		ch.remember(l)
	}
	ch.last = l
	return l, nil
}

func (ch *chain) route(t *pgsource.Table) (pgsource.Route, error) {
	l, err := ch.layout(t)
	return l.route, err
}

func (ch *chain) encode(ctx context.Context, c *pgsource.Change, send func(producer.Record) error) error {
	l, err := ch.layout(c.Table)
	if err != nil {
		return err
	}
	if c.First {
		ch.event.transaction.reset()
	}
	op, old := c.Op, c.Before
	if ch.flaw = nil; l.checked != nil {
		old, ch.flaw = l.screen(c)
	}
	switch {
	case op == pgsource.OpDelete && l.sendsDeletes() && slices.ContainsFunc(l.key, func(i int) bool { return old[i].Kind == pgsource.Unknown }):
		ch.flaw = errors.New("the log lacks a column of the deleted row's key; give the table and its partitions REPLICA IDENTITY FULL")
	case op != pgsource.OpUpdate:
	case l.onUpdate != nil:
		if err := l.onUpdate(); err != nil {
			return err
		}
	case l.keyChanged(c):
		if err := ch.emit(ctx, l, c, pgsource.OpDelete, [sides]pgsource.Row{before: old, otherKey: c.After}, nil, send); err != nil {
			return err
		}
		return ch.emit(ctx, l, c, pgsource.OpInsert, [sides]pgsource.Row{after: c.After, otherKey: old}, nil, send)
	case c.InSnapshot && l.record(op).dropped:
		op, old = pgsource.OpRead, nil
	}
	return ch.emit(ctx, l, c, op, [sides]pgsource.Row{before: old, after: c.After}, nil, send)
}

func (l *layout) keyChanged(c *pgsource.Change) bool {
	return c.Before != nil && slices.ContainsFunc(l.key, func(i int) bool {
		old, now := c.Before[i], c.After[i]
		return old.Kind <= pgsource.Present && now.Kind <= pgsource.Present && (old.Kind != now.Kind || !bytes.Equal(old.Text, now.Text))
	})
}

// emit sends one event and, after a delete, its tombstone. A nil key means that of the row.
func (ch *chain) emit(ctx context.Context, l *layout, c *pgsource.Change, op pgsource.Op, rows [sides]pgsource.Row, key []byte, send func(producer.Record) error) error {
	if ch.event.set(c, rows); ch.boundary != nil && op != pgsource.OpRead && key == nil && !slices.Contains(ch.config.Skip, op) {
		if err := ch.count(ctx, send); err != nil {
			return err
		}
	}
	if ch.flaw != nil {
		c.Reject(ch.flaw)
	}
	if err := ch.send(ctx, l.record(op), key, send); err != nil || op != pgsource.OpDelete {
		return err
	}
	return ch.send(ctx, l.record(opTombstone), key, send)
}

func (ch *chain) send(ctx context.Context, r *record, key []byte, send func(producer.Record) error) (err error) {
	if r.dropped {
		return nil
	}
	if !r.compiled {
		r.compile()
	}
	e, d := &ch.event, ch.destination(r)
	bad := ch.flaw != nil && r.op != opBoundary || d.topic == ""
	out := producer.Record{Topic: d.topic, Key: key, Timestamp: e.now.at, Headers: ch.makeHeaders(r)}
	if key == nil {
		if out.Key, err = d.key.make(ctx, &ch.key, e, bad); err != nil {
			return err
		}
	}
	if r.isTombstone == nil || !r.isTombstone(e) {
		if out.Value, err = d.value.make(ctx, &ch.value, e, bad); err != nil {
			return err
		}
	}
	if r.timestamp != nil {
		if v := e.rows[after][r.timestamp.column.index]; v.Kind == pgsource.Present && !isInfinite(v.Text) {
			out.Timestamp = time.UnixMilli(countTimestamp(1000)(v.Text))
		}
	}
	return send(out)
}

func (r *record) compile() {
	if r.compiled = true; r.topicFrom != nil {
		r.writeTopic, r.byRow = r.topicFrom.compile(), map[string]*destination{}
	}
	for _, h := range r.headers {
		r.writeHeaders = append(r.writeHeaders, h.compile())
	}
}

func (ch *chain) destination(r *record) *destination {
	var chosenBy []byte
	if r.writeTopic != nil {
		ch.scratch = r.writeTopic(reusable(ch.scratch), &ch.event)
		chosenBy = ch.scratch
	}
	if r.last != nil && r.last.chosenBy == string(chosenBy) {
		return r.last
	}
	if r.last = r.byRow[string(chosenBy)]; r.last != nil {
		return r.last
	}
	d := &destination{chosenBy: string(chosenBy), topic: r.topic}
	if text := bytes.TrimSpace(textOf(chosenBy)); len(text) > 0 && !jsonscan.IsNull(chosenBy) {
		d.topic = string(textOf(chosenBy))
	}
	for _, rename := range r.renames {
		if d.topic != "" { // which makes it a bad record
			d.topic = rename(d.topic)
		}
	}
	d.key, d.value = ch.config.Key.part(r.key, d, true), ch.config.Value.part(r.value, d, false)
	if r.last = d; r.byRow != nil {
		if len(r.byRow) >= maxCached {
			clear(r.byRow)
		}
		r.byRow[d.chosenBy] = d
	}
	return d
}

// makeHeaders writes them as Connect's SimpleHeaderConverter does.
func (ch *chain) makeHeaders(r *record) []producer.Header {
	if len(r.headers) == 0 || len(r.headers) == 1 && r.headers[0].side == otherKey && ch.event.rows[otherKey] == nil {
		return nil
	}
	ch.headers, ch.headerText = ch.headers[:0], reusable(ch.headerText)
	for i, h := range r.headers {
		if h.side == otherKey && ch.event.rows[otherKey] == nil {
			continue
		}
		header := producer.Header{Key: h.field}
		if ch.scratch = r.writeHeaders[i](reusable(ch.scratch), &ch.event); !jsonscan.IsNull(ch.scratch) {
			start := len(ch.headerText)
			if h.kind == "bytes" && ch.config.mapping != nil {
				ch.headerText = append(ch.headerText, bytesOf(ch.scratch)...)
			} else {
				ch.headerText = jsonscan.AppendText(slices.Grow(ch.headerText, 1), ch.scratch)
			}
			header.Value = ch.headerText[start:]
		}
		ch.headers = append(ch.headers, header)
	}
	return ch.headers
}
