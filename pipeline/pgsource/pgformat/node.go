package pgformat

import (
	"cmp"
	"slices"

	"github.com/pawl/pawl/pipeline/pgsource"
)

// writer appends the JSON for one part of an event's record.
type writer func(to []byte, e *event) []byte

// node describes a key, a value, a header or one of their fields. It is a struct, a column, a
// constant or something that write makes. A node is never modified once it is in a tree.
type node struct {
	schema
	field        string // its name in a struct
	optional     bool
	defaultValue string
	// rawSchema, if set, is a field's schema as it was read from a record.
	rawSchema string

	fields   []*node
	column   *column
	constant string
	write    writer
	// side says which row a column is in.
	side side
	// absent, if set, reports that the value is null in an event.
	absent func(e *event) bool
	// ofRow says that the value depends on nothing but the row, and ofCommit on nothing but the event's commit.
	ofRow, ofCommit bool
}

// column has all that can be worked out once for a column, so that its value is only appended.
type column struct {
	index  int
	append appender
	read   reader
	check  func(text []byte) string
	// The JSON for a value that is Null, Unchanged or Unknown. A column with no unknown is left out.
	null, unchanged, unknown string
}

func (c *column) appendValue(to []byte, v *pgsource.Value) []byte {
	switch v.Kind {
	case pgsource.Present:
		return c.append(to, v.Text)
	case pgsource.Null:
		return append(to, c.null...)
	case pgsource.Unchanged:
		return append(to, c.unchanged...)
	}
	return append(to, cmp.Or(c.unknown, "null")...)
}

func constant(field string, optional bool, text string) *node {
	return &node{schema: textSchema, field: field, optional: optional, constant: quote(text)}
}

func structOf(name string, fields ...*node) *node {
	return &node{schema: schema{kind: "struct", name: name}, fields: fields}
}

// with returns a changed copy of n.
func (n *node) with(change func(n *node)) *node {
	changed := *n
	changed.fields = slices.Clone(n.fields)
	change(&changed)
	return &changed
}

func (n *node) as(field string) *node { return n.with(func(n *node) { n.field = field }) }

// get returns a struct's field, which is null whenever the struct is, or nil.
func (n *node) get(field string) *node {
	for _, f := range n.fields {
		if f.field == field {
			return f.with(func(f *node) {
				if f.constant = cmp.Or(n.constant, f.constant); n.absent != nil {
					f.absent = n.absent
				}
			})
		}
	}
	return nil
}

// walk visits n, which may be nil, and all beneath it.
func (n *node) walk(visit func(*node)) {
	if n != nil {
		visit(n)
		for _, f := range n.fields {
			f.walk(visit)
		}
	}
}

// schemaJSON returns Connect's schema. field is the name to give it, if any.
func (n *node) schemaJSON(field string) string {
	s := n.schema
	if n.kind == "struct" && n.inner == "" {
		var fields []string
		for _, f := range n.fields {
			fields = append(fields, cmp.Or(f.rawSchema, f.schemaJSON(f.field)))
		}
		s.inner = fieldList(fields...)
	}
	return s.json(n.optional, n.defaultValue, field)
}

func (n *node) compile() writer {
	write := n.write
	switch {
	case n.constant != "":
		return func(to []byte, _ *event) []byte { return append(to, n.constant...) }
	case write != nil:
	case n.column != nil:
		write = func(to []byte, e *event) []byte { return n.column.appendValue(to, &e.rows[n.side][n.column.index]) }
	default:
		write = compileStruct(n.fields)
	}
	if n.absent == nil {
		return write
	}
	return func(to []byte, e *event) []byte {
		if n.absent(e) {
			return append(to, "null"...)
		}
		return write(to, e)
	}
}

// piece is some fixed text of a struct, with a comma before each label, and what follows that.
type piece struct {
	text   string
	column *column
	side   side
	write  writer
	// steady pieces come before text. They were last written for the commit numbered cachedFor, as cached.
	steady    []piece
	cached    []byte
	cachedFor uint64
}

// compileStruct joins constants to the label that follows them, calls no writer for a column,
// and writes what is the same for a whole transaction only once.
func compileStruct(fields []*node) writer {
	var pieces []piece
	var next piece
	for _, f := range fields {
		switch next.text += "," + quote(f.field) + ":"; {
		case f.constant != "":
			next.text += f.constant
			continue
		case f.ofCommit:
			next.steady, next.text = append(next.steady, piece{text: next.text, write: f.compile()}), ""
			continue
		case f.column != nil && f.write == nil && f.absent == nil && next.steady == nil:
			next.column, next.side = f.column, f.side
		default:
			next.write = f.compile()
		}
		pieces, next = append(pieces, next), piece{}
	}
	next.text += "}"
	pieces = append(pieces, next)
	return func(to []byte, e *event) []byte {
		start := len(to)
		for i := range pieces {
			p := &pieces[i]
			switch {
			case p.steady != nil:
				if p.cachedFor != e.commits {
					p.refresh(e)
				}
				if to = append(to, p.cached...); p.write != nil {
					to = p.write(to, e)
				}
			case p.write != nil:
				to = p.write(append(to, p.text...), e)
			case p.column == nil:
				to = append(to, p.text...)
			default:
				if v := &e.rows[p.side][p.column.index]; v.Kind == pgsource.Present {
					to = p.column.append(append(to, p.text...), v.Text)
				} else if v.Kind != pgsource.Unknown || p.column.unknown != "" {
					to = p.column.appendValue(append(to, p.text...), v)
				}
			}
		}
		if to[start] == '}' {
			to = append(to, '}')
		}
		to[start] = '{'
		return to
	}
}

func (p *piece) refresh(e *event) {
	p.cached, p.cachedFor = p.cached[:0], e.commits
	for _, s := range p.steady {
		p.cached = s.write(append(p.cached, s.text...), e)
	}
	p.cached = append(p.cached, p.text...)
}
