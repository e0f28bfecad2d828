package pgformat

import (
	"fmt"
	"strconv"
	"strings"
	"unicode/utf16"

	"github.com/pawl/pawl/pipeline/pgsource/internal/jsonscan"
)

// schema is a type of Kafka Connect.
type schema struct {
	kind, name, version, doc string
	parameters               []string // each as "name":"value"
	// fields has a struct's fields, or the one type of an array's items or of a map's values.
	fields []*node
}

var (
	textSchema  = schema{kind: "string"}
	int64Schema = schema{kind: "int64"}
)

func named(kind, name string, parameters ...string) schema {
	return schema{kind: kind, name: name, version: "1", parameters: parameters}
}

func collection(kind string, of schema, optional bool) schema {
	return schema{kind: kind, fields: []*node{{schema: of, optional: optional}}}
}

// appendSchema appends the schema as Connect writes it, which the bytes of a key depend on. Without
// an event, one that varies is given as it was described. A field's schema has the field's name.
func (n *node) appendSchema(to []byte, e *event, isField bool) []byte {
	if n.rawSchema != "" {
		return append(to, n.rawSchema...)
	}
	if n.vary != nil && e != nil {
		n = n.vary(e)
	}
	text := func(label, value string) {
		if value != "" {
			to = appendString(append(to, label...), []byte(value))
		}
	}
	switch text(`{"type":`, n.kind); n.kind {
	case "struct":
		to = append(to, `,"fields":[`...)
		for _, f := range n.fields {
			to = append(f.appendSchema(to, e, true), ',')
		}
		to = jsonscan.Close(to, ']')
	case "array":
		to = n.fields[0].appendSchema(append(to, `,"items":`...), e, false)
	case "map":
		to = n.fields[0].appendSchema(append(to, `,"keys":{"type":"string","optional":false},"values":`...), e, false)
	}
	to = strconv.AppendBool(append(to, `,"optional":`...), n.optional)
	if text(`,"name":`, n.name); n.version != "" {
		to = append(to, `,"version":`+n.version...)
	}
	if text(`,"doc":`, n.doc); len(n.parameters) > 0 {
		to = append(to, `,"parameters":{`+strings.Join(n.parameters, ",")+"}"...)
	}
	if n.defaultValue != "" {
		to = append(to, `,"default":`+n.defaultValue...)
	}
	if isField {
		to = appendString(append(to, `,"field":`...), []byte(n.field))
	}
	return append(to, '}')
}

// ofConnect reports whether s is one of Connect's own logical types, which its converters know.
func (s schema) ofConnect() bool { return strings.HasPrefix(s.name, "org.apache.kafka.") }

// Names says how names are made fit for Avro.
type Names string

// The values of Debezium's schema.name.adjustment.mode and field.name.adjustment.mode.
const (
	NamesAsTheyAre   Names = ""
	NamesAvro        Names = "avro"         // _ for each character that Avro does not allow
	NamesAvroUnicode Names = "avro_unicode" // _uXXXX for each of those, and for _
)

func isLetter(c uint16) bool { return c|0x20-'a' < 26 }
func isDigit(c uint16) bool  { return c-'0' <= 9 }

// adjust takes the name of a field, or that of a schema, which may have dots.
func (n Names) adjust(name string, dots bool) string {
	if n == NamesAsTheyAre {
		return name
	}
	var adjusted []byte
	for i, c := range utf16.Encode([]rune(name)) {
		switch {
		case isLetter(c), i > 0 && (isDigit(c) || dots && c == '.'):
			adjusted = append(adjusted, byte(c))
		case n == NamesAvroUnicode:
			adjusted = fmt.Appendf(adjusted, "_u%04x", c)
		case isDigit(c):
			adjusted = append(adjusted, '_', byte(c))
		default:
			adjusted = append(adjusted, '_')
		}
	}
	return string(adjusted)
}
