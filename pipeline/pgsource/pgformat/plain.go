package pgformat

import (
	"context"
	"slices"

	"github.com/pawl/pawl/pipeline/pgsource"
	"github.com/pawl/pawl/producer"
)

// HeaderOp names the header in which [Plain] gives the letter of a [pgsource.Op].
const HeaderOp = "pawl-op"

// Plain returns an encoder whose value is the new row as readable JSON, much as
// PostgreSQL's to_json gives it. Decimals are numbers with all their digits.
//
// A delete is a tombstone, and a change of key is a delete and an insert. In a table with no
// key, a delete has the old row as its value. A TRUNCATE has no key, and the value {}.
func Plain(prefix string) pgsource.Encoder { return PlainFormat(prefix).Encode }

// PlainFormat is [Plain], with what the source needs to repair and verify its topics.
func PlainFormat(prefix string) pgsource.Format {
	p := new(plain)
	p.layouts.build = func(t *pgsource.Table) *layout {
		l := &layout{table: t, topic: Topic(prefix, t.TableName)}
		for _, c := range t.Columns {
			write, read := plainMapping(c.Type)
			l.columns = append(l.columns, column{label: quote(c.Name) + ":", append: write, read: read, unchanged: quote(Unavailable)})
		}
		return l
	}
	return pgsource.Format{
		Encode: p.encode, Parse: p.parse,
		Route: func(t *pgsource.Table) (pgsource.Route, error) {
			return pgsource.Route{Topic: Topic(prefix, t.TableName), Settings: "plain"}, nil
		},
		Delete: func(_ context.Context, c *pgsource.Change, last *producer.Record, send func(producer.Record) error) error {
			r := p.record(p.layouts.of(c.Table), pgsource.OpDelete, nil)
			r.Key, r.Value = last.Key, nil
			return send(r)
		},
		Key: func(_ context.Context, t *pgsource.Table, key []byte) ([][]byte, bool) {
			return p.layouts.of(t).readKey(key)
		},
	}
}

func (p *plain) parse(_ context.Context, r *producer.Record) (pgsource.Parsed, error) {
	if !isObject(r.Value) {
		return pgsource.Parsed{}, errForeignRecord
	}
	p.row = appendKnown(reusable(p.row), r.Value)
	deleted := slices.ContainsFunc(r.Headers, func(h producer.Header) bool { return h.Key == HeaderOp && string(h.Value) == "d" })
	return pgsource.Parsed{Deleted: deleted, Row: p.row}, nil
}

type plain struct {
	layouts         layouts
	key, value, row []byte
	op              [1]byte
	header          [1]producer.Header
}

func (p *plain) encode(_ context.Context, c *pgsource.Change, send func(producer.Record) error) error {
	l := p.layouts.of(c.Table)
	switch {
	case c.Op == pgsource.OpTruncate:
		return send(p.record(l, c.Op, pgsource.Row{}))
	case c.Op == pgsource.OpDelete:
		return send(p.record(l, c.Op, c.Before))
	case !c.KeyChanged():
		return send(p.record(l, c.Op, c.After))
	}
	if err := send(p.record(l, pgsource.OpDelete, c.Before)); err != nil {
		return err
	}
	return send(p.record(l, pgsource.OpInsert, c.After))
}

func (p *plain) record(l *layout, op pgsource.Op, row pgsource.Row) producer.Record {
	p.op[0] = byte(op)
	p.header[0] = producer.Header{Key: HeaderOp, Value: p.op[:]}
	r := producer.Record{Topic: l.topic, Headers: p.header[:]}
	if len(l.table.Key) > 0 && len(row) > 0 {
		p.key = l.appendKey(p.key[:0], row)
		r.Key = p.key
	}
	if op != pgsource.OpDelete || r.Key == nil {
		r.Value = l.appendRow(p.value, row)
		p.value = reusable(r.Value)
	}
	return r
}
