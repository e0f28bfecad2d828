package pgformat

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"log/slog"
	"slices"

	"github.com/pawl/pawl/pipeline/pgsource"
	"github.com/pawl/pawl/pipeline/pgsource/internal/jsonscan"
	"github.com/pawl/pawl/producer"
)

// remember adds to a cache, which may be nil. It keeps tables, topics and schemas that come and go from filling memory.
func remember[K comparable, V any](cache map[K]V, key K, value V) map[K]V {
	if cache == nil || len(cache) >= 1<<14 {
		cache = map[K]V{}
	}
	cache[key] = value
	return cache
}

// chain is a format: it writes the records that its layouts describe.
type chain struct {
	config     Config
	key, value converting
	last       *layout
	byName     map[pgsource.TableName]*layout
	// usual is how to read the first table's records, and unusual has the topics that differ.
	usual   *reading
	unusual map[string]*reading
	// boundary is nil without a transaction topic.
	boundary *record
	// unplaced is the Partition of a record that no step has placed.
	unplaced int32

	event event
	// flaw is why the change in hand is a bad one.
	flaw                     error
	out                      producer.Record
	scratch, headerText, row []byte
}

func newChain(c Config) *chain {
	c.Logger, c.name = cmp.Or(c.Logger, slog.Default()), cmp.Or(c.name, "debezium")
	ch := &chain{config: c, key: converting{Converter: c.Key, isKey: true}, value: converting{Converter: c.Value}, unusual: map[string]*reading{}}
	if slices.ContainsFunc(c.Steps, func(s Step) bool { return s.places }) {
		ch.unplaced = -1
	}
	return ch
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
		ch.byName = remember(ch.byName, t.TableName, l)
		ch.noteReading(l)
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
		ch.event.rejected = true
	}
	if err := ch.send(ctx, l.record(op), key, send); err != nil || op != pgsource.OpDelete {
		return err
	}
	return ch.send(ctx, l.record(opTombstone), key, send)
}

// output has a record's writers, which are made when they are first needed.
type output struct {
	key, value part
	topic      writer
	topics     map[string]string // by what topic writes
	headers    []header
}

// header has a Value that never changes, or else a writer.
type header struct {
	producer.Header
	write writer
	*node
}

func (r *record) writers() *output {
	if r.output != nil {
		return r.output
	}
	o := &output{key: newPart(r.key), value: newPart(r.value)}
	if r.topicFrom != nil {
		o.topic = r.topicFrom.compile()
	}
	for _, n := range r.headers {
		h := header{Header: producer.Header{Key: n.field}, node: n}
		if n.constant == "" {
			h.write = n.compile()
		} else if n.constant != "null" {
			h.Value = textOf([]byte(n.constant))
		}
		o.headers = append(o.headers, h)
	}
	r.output = o
	return o
}

func (ch *chain) send(ctx context.Context, r *record, key []byte, send func(producer.Record) error) (err error) {
	if r.dropped {
		return nil
	}
	e, out, o := &ch.event, &ch.out, r.writers()
	out.Topic, out.Key, out.Value, out.Timestamp, out.Partition = ch.topic(r), key, nil, e.now.at, ch.unplaced
	ch.makeHeaders(o.headers)
	if key == nil {
		if out.Key, err = ch.key.make(ctx, &o.key, out.Topic, e); err != nil {
			return err
		}
	}
	if r.fill == nil || r.fill(out, e) {
		if out.Value, err = ch.value.make(ctx, &o.value, out.Topic, e); err != nil {
			return err
		}
	}
	return send(*out)
}

// topic returns "" for a row that chooses none, which makes it a bad record.
func (ch *chain) topic(r *record) string {
	o := r.output
	if o.topic == nil {
		return r.topic
	}
	ch.scratch = o.topic(reusable(ch.scratch), &ch.event)
	topic, known := o.topics[string(ch.scratch)]
	if known {
		return topic
	}
	if topic = string(textOf(ch.scratch)); len(bytes.TrimSpace([]byte(topic))) == 0 || jsonscan.IsNull(ch.scratch) {
		topic = r.topic
	}
	for _, rename := range r.renames {
		if topic != "" {
			topic, _ = rename(topic)
		}
	}
	o.topics = remember(o.topics, string(ch.scratch), topic)
	return topic
}

// makeHeaders writes them as Connect's SimpleHeaderConverter does.
func (ch *chain) makeHeaders(headers []header) {
	ch.out.Headers, ch.headerText = ch.out.Headers[:0], reusable(ch.headerText)
	for i := range headers {
		h := &headers[i]
		if h.side == otherKey && ch.event.rows[otherKey] == nil {
			continue
		}
		value := h.Value
		if h.write != nil {
			start := len(ch.headerText)
			switch ch.scratch = h.write(reusable(ch.scratch), &ch.event); {
			case jsonscan.IsNull(ch.scratch):
			case h.kind == "bytes" && ch.config.mapping != nil:
				value = append([]byte{}, bytesOf(ch.scratch)...)
			default:
				ch.headerText = jsonscan.AppendText(slices.Grow(ch.headerText, 1), ch.scratch)
				value = ch.headerText[start:]
			}
		}
		ch.out.Headers = append(ch.out.Headers, producer.Header{Key: h.Key, Value: value})
	}
}
