package pgformat

import (
	"bytes"
	"cmp"
	"encoding/json"
	"strconv"

	"github.com/pawl/pawl/pipeline/pgsource/internal/jsonscan"
)

// shape is the type of the JSON values at one place in an outbox's payload. The objects of an
// array share one, so each gets the members of all.
type shape struct {
	kind string // is empty while there have only been nulls
	// parts has an object's members, or an array's items under the name "".
	parts  []*shape
	byName map[string]*shape
	name   string
	// value is the member's in the object that is being written.
	value []byte
}

func (s *shape) part(name []byte) *shape {
	if s.byName[string(name)] == nil {
		if s.byName == nil {
			s.byName = map[string]*shape{}
		}
		p := &shape{name: string(name)}
		s.byName[p.name], s.parts = p, append(s.parts, p)
	}
	return s.byName[string(name)]
}

var kindByFirstByte = [256]string{'{': "struct", '[': "array", '"': "string", 't': "boolean", 'f': "boolean"}

// add reports false for a value that Connect's types cannot hold together with the earlier ones.
func (s *shape) add(value []byte) bool {
	kind := kindByFirstByte[value[0]]
	switch {
	case jsonscan.IsNull(value):
		return true
	case kind != "":
	case bytes.ContainsAny(value, ".eE"):
		kind = "double"
	default:
		n, err := strconv.ParseInt(string(value), 10, 64)
		if kind = "int64"; err != nil {
			return false
		} else if n == int64(int32(n)) {
			kind = "int32"
		}
	}
	s.kind = cmp.Or(s.kind, kind)
	fits := s.kind == kind
	for label, member := range jsonscan.Members(value) {
		fits = fits && s.part(textOf(label)).add(member)
	}
	for element := range jsonscan.Elements(value) {
		fits = fits && s.part(nil).add(element)
	}
	return fits
}

// describe returns nil for a member that is left out. It reports false if an array's items have no type.
func (o *EventRouter) describe(s *shape, path string) (n *node, ok bool) {
	n = field(cmp.Or(s.kind, "bytes"), true, s.name)
	switch {
	case s.kind == "" && !o.KeepNulls, s.kind == "array" && s.parts == nil && !o.KeepEmptyArrays:
		return nil, true
	case s.kind == "array" && s.parts == nil:
		n.schema = collection("array", textSchema, true)
	case s.kind == "array":
		items, ok := o.describe(s.parts[0], path)
		n.fields = []*node{items}
		return n, ok && items != nil
	case s.kind == "struct":
		n.name = path
		for _, p := range s.parts {
			member, ok := o.describe(p, path+"."+p.name)
			if !ok {
				return nil, false
			} else if member != nil {
				n.fields = append(n.fields, member)
			}
		}
	}
	return n, true
}

// append writes a value of this shape, with the members that n has.
func (s *shape) append(to, value []byte, n *node) []byte {
	switch {
	case value == nil:
		return append(to, "null"...)
	case value[0] == '{':
		for label, member := range jsonscan.Members(value) {
			s.part(textOf(label)).value = member
		}
		to = append(to, '{')
		for _, f := range n.fields {
			p := s.byName[f.field]
			to = append(p.append(append(appendString(to, []byte(f.field)), ':'), p.value, f), ',')
			p.value = nil
		}
		return jsonscan.Close(to, '}')
	case value[0] == '[':
		to = append(to, '[')
		for element := range jsonscan.Elements(value) {
			to = append(s.parts[0].append(to, element, n.fields[0]), ',')
		}
		return jsonscan.Close(to, ']')
	}
	return append(to, value...)
}

// expanded returns a payload that is written as the object that it holds. As in Debezium, any other stays a string.
func (o *EventRouter) expanded(payload *node) *node {
	var text []byte
	write, last := payload.compile(), payload
	return payload.with(func(n *node) {
		n.vary = func(*event) *node { return last }
		n.write = func(to []byte, e *event) []byte {
			written, root := write(to, e), &shape{name: payload.field}
			var compact bytes.Buffer
			text, last = jsonscan.AppendText(reusable(text), written[len(to):]), payload
			if !jsonscan.IsObject(text) || json.Compact(&compact, text) != nil || !root.add(compact.Bytes()) {
				return written
			}
			described, ok := o.describe(root, o.Payload)
			if !ok {
				return written
			}
			last = described
			return root.append(written[:len(to)], compact.Bytes(), described)
		}
	})
}
