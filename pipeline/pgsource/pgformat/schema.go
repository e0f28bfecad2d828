package pgformat

import (
	"fmt"
	"strings"
	"unicode/utf16"
)

// schema is a type of Kafka Connect.
type schema struct {
	kind string
	// inner is the JSON for a struct's fields, an array's items or a map's values, with a comma before it.
	inner      string
	name       string
	version    int
	doc        string
	parameters []string // each as "name":"value"
}

var (
	textSchema  = schema{kind: "string"}
	int64Schema = schema{kind: "int64"}
)

func named(kind, name string, parameters ...string) schema {
	return schema{kind: kind, name: name, version: 1, parameters: parameters}
}

func fieldList(fields ...string) string { return `,"fields":[` + strings.Join(fields, ",") + "]" }

func mapSchema(optionalValues bool) schema {
	return schema{kind: "map", inner: `,"keys":` + field("string", false, "") + `,"values":` + field("string", optionalValues, "")}
}

// json returns the schema as Connect writes it. A field has a name, and may have a default in JSON.
func (s schema) json(optional bool, defaultValue, name string) string {
	text := fmt.Sprintf(`{"type":%q%s,"optional":%t`, s.kind, s.inner, optional)
	if s.name != "" {
		text += `,"name":` + quote(s.name)
	}
	if s.version != 0 {
		text += fmt.Sprintf(`,"version":%d`, s.version)
	}
	if s.doc != "" {
		text += `,"doc":` + quote(s.doc)
	}
	if len(s.parameters) > 0 {
		text += `,"parameters":{` + strings.Join(s.parameters, ",") + "}"
	}
	if defaultValue != "" {
		text += `,"default":` + defaultValue
	}
	if name != "" {
		text += `,"field":` + quote(name)
	}
	return text + "}"
}

func field(kind string, optional bool, name string) string {
	return schema{kind: kind}.json(optional, "", name)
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
