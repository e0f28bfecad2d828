package pgformat

import (
	"cmp"
	"slices"

	"github.com/pawl/pawl/pipeline/pgsource"
)

// writer appends the JSON for one part of an event's record.
type writer func(to []byte, e *event) []byte

// node describes a key, a value, a header or one of their fields. It is a constant, something that
// write makes, a column, or else a struct of its fields. A node is never modified once it is in a tree.
type node struct {
	schema
	field        string // its name in a struct
	optional     bool
	defaultValue string
	// rawSchema, if set, is a field's schema as it was read from a record.
	rawSchema string
	// vary, if set, returns what has the schema of the value that has just been written for an event.
	vary func(e *event) *node

	constant string
	write    writer
	column   *column
	// side says which row a column is in.
	side side
	// otherwise has the JSON for each kind of a column's value that is not Present. A struct leaves out one that has none.
	otherwise [pgsource.Unknown + 1]string
	// absent, if set, reports that the value is null in an event.
	absent func(e *event) bool
	// ofRow says that the value depends on nothing but the row.
	ofRow bool
}

// column is a column's place in a row, and how its values are written.
type column struct {
	index int
	mapping
}

func field(kind string, optional bool, name string) *node {
	return &node{schema: schema{kind: kind}, optional: optional, field: name}
}

func constant(field string, optional bool, text string) *node {
	return &node{schema: textSchema, field: field, optional: optional, constant: quote(text)}
}

func structOf(name string, fields ...*node) *node {
	return &node{schema: schema{kind: "struct", name: name, fields: fields}}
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
	i := slices.IndexFunc(n.fields, func(f *node) bool { return f.field == field })
	if i < 0 || n.column != nil || n.write != nil {
		return nil
	}
	return n.fields[i].with(func(f *node) {
		if f.constant = cmp.Or(n.constant, f.constant); n.absent != nil {
			f.absent = n.absent
		}
	})
}

// withDefaults returns n, which may be nil, with each column's default in the place of its nulls.
func (n *node) withDefaults() *node {
	if n == nil {
		return nil
	}
	return n.with(func(n *node) {
		for kind, text := range n.otherwise {
			if text == "null" {
				n.otherwise[kind] = cmp.Or(n.defaultValue, text)
			}
		}
		for i, f := range n.fields {
			n.fields[i] = f.withDefaults()
		}
	})
}

// all yields n, which may be nil, and all beneath it.
func (n *node) all(yield func(*node) bool) { n.visit(yield) }

func (n *node) visit(yield func(*node) bool) bool {
	return n == nil || yield(n) && !slices.ContainsFunc(n.fields, func(f *node) bool { return !f.visit(yield) })
}

func (n *node) compile() writer {
	write := n.write
	switch {
	case n.constant != "":
		return func(to []byte, _ *event) []byte { return append(to, n.constant...) }
	case write != nil:
	case n.column != nil:
		write = func(to []byte, e *event) []byte {
			v := &e.rows[n.side][n.column.index]
			if v.Kind == pgsource.Present {
				return n.column.append(to, v.Text)
			}
			return append(to, cmp.Or(n.otherwise[v.Kind], "null")...)
		}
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

// compileStruct joins constants to the label that follows them, and calls no writer for a column.
func compileStruct(fields []*node) writer {
	type piece struct {
		text  string // with a comma before each label
		write writer
		*node
	}
	var pieces []piece
	text := ""
	for _, f := range fields {
		switch text += "," + quote(f.field) + ":"; {
		case f.constant != "":
			text += f.constant
		case f.column != nil && f.write == nil && f.absent == nil:
			pieces, text = append(pieces, piece{text: text, node: f}), ""
		default:
			pieces, text = append(pieces, piece{text: text, write: f.compile()}), ""
		}
	}
	return func(to []byte, e *event) []byte {
		start := len(to)
		for i := range pieces {
			p := &pieces[i]
			if p.write != nil {
				to = p.write(append(to, p.text...), e)
			} else if v := &e.rows[p.side][p.column.index]; v.Kind == pgsource.Present {
				to = p.column.append(append(to, p.text...), v.Text)
			} else if p.otherwise[v.Kind] != "" {
				to = append(append(to, p.text...), p.otherwise[v.Kind]...)
			}
		}
		if to = append(to, text...); len(to) == start {
			return append(to, "{}"...)
		}
		to[start] = '{'
		return append(to, '}')
	}
}
