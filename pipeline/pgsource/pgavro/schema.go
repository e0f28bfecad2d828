package pgavro

import (
	"cmp"
	"encoding/json"
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"github.com/twmb/avro"

	"github.com/pawl/pawl/pipeline/pgsource/internal/jsonscan"
)

// connectSchema is a schema as Connect's JsonConverter writes it.
type connectSchema struct {
	Type, Name, Doc, Field       string
	Optional                     bool
	Version, Parameters, Default json.RawMessage
	Fields                       []*connectSchema
	Items, Values                *connectSchema
}

var (
	primitives   = map[string]string{"int8": "int", "int16": "int", "int32": "int", "int64": "long"}
	logicalTypes = map[string]string{
		"org.apache.kafka.connect.data.Date":      "date",
		"org.apache.kafka.connect.data.Time":      "time-millis",
		"org.apache.kafka.connect.data.Timestamp": "timestamp-millis",
	}
	validName = regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_]*$`)
)

const (
	decimalName = "org.apache.kafka.connect.data.Decimal"
	// defaultPrecision is what Connect's converters give a decimal that has none.
	defaultPrecision = 64
)

// translate returns the Avro schema that Connect's Avro converters derive from one of Connect's.
// Its members come in their order too, since a registry may give other text another id.
func translate(connect []byte) (string, *avro.Schema, error) {
	var root connectSchema
	if err := json.Unmarshal(connect, &root); err != nil {
		return "", nil, err
	}
	t := translator{defined: map[string]bool{}}
	text := t.union(&root, "")
	if t.err != nil {
		return "", nil, t.err
	}
	parsed, err := parse(text)
	return text, parsed, err
}

// parse leaves it to the registry whether a namespace may have a hyphen, as a topic often does.
func parse(text string) (*avro.Schema, error) {
	return avro.Parse(text, avro.WithLaxNames(func(string) error { return nil }))
}

type translator struct {
	defined map[string]bool
	err     error
}

func quote(text string) string { return string(jsonscan.AppendString(nil, []byte(text))) }

// union puts first the branch that the default is of, as Avro requires.
func (t *translator) union(s *connectSchema, namespace string) string {
	switch base := t.base(s, namespace); {
	case !s.Optional:
		return base
	case s.Default != nil:
		return "[" + base + `,"null"]`
	default:
		return `["null",` + base + "]"
	}
}

func (t *translator) base(s *connectSchema, enclosing string) string {
	text, logical := `{"type":`+quote(cmp.Or(primitives[s.Type], s.Type)), logicalTypes[s.Name]
	switch {
	case s.Type == "struct":
		dot := strings.LastIndexByte(s.Name, '.')
		namespace, name := s.Name[:max(0, dot)], s.Name[dot+1:]
		if t.defined[s.Name] {
			return quote(strings.TrimPrefix(s.Name, enclosing+"."))
		}
		t.defined[s.Name] = true
		if text = `{"type":"record","name":` + quote(name); namespace != enclosing {
			text += `,"namespace":` + quote(namespace)
		}
		text += `,"fields":[` + t.fields(s, namespace) + "]"
	case s.Type == "array":
		text += `,"items":` + t.union(s.Items, enclosing)
	case s.Type == "map":
		text += `,"values":` + t.union(s.Values, enclosing)
	case s.Name == decimalName:
		number := func(label string) int {
			n, _ := strconv.Atoi(string(jsonscan.AppendText(nil, jsonscan.Member(s.Parameters, label)))) // 0 if it is missing
			return n
		}
		scale, precision := number(`"scale"`), cmp.Or(number(`"connect.decimal.precision"`), defaultPrecision)
		if text += fmt.Sprintf(`,"scale":%d,"precision":%d`, scale, precision); scale >= 0 && scale <= precision {
			logical = "decimal"
		}
	}
	properties := ""
	add := func(present bool, name, value string) {
		if present {
			properties += `,"` + name + `":` + value
		}
	}
	add(s.Doc != "", "connect.doc", quote(s.Doc))
	add(s.Version != nil, "connect.version", string(s.Version))
	add(s.Parameters != nil, "connect.parameters", string(s.Parameters))
	add(s.Default != nil, "connect.default", defaultOf(s))
	add(s.Name != "", "connect.name", quote(s.Name))
	add(s.Type == "int8" || s.Type == "int16", "connect.type", quote(s.Type))
	add(logical != "", "logicalType", quote(logical))
	if properties == "" && s.Items == nil && s.Values == nil && s.Type != "struct" {
		return text[len(`{"type":`):]
	}
	return text + properties + "}"
}

func (t *translator) fields(s *connectSchema, namespace string) string {
	var fields []string
	for _, f := range s.Fields {
		if !validName.MatchString(f.Field) {
			t.err = cmp.Or(t.err, fmt.Errorf("%q cannot be the name of a field in Avro; set field.name.adjustment.mode to avro", f.Field))
		}
		text := `{"name":` + quote(f.Field) + `,"type":` + t.union(f, namespace)
		if f.Default != nil || f.Optional {
			text += `,"default":` + cmp.Or(defaultOf(f), "null")
		}
		fields = append(fields, text+"}")
	}
	return strings.Join(fields, ",")
}

// braces escapes them within a string. Apicurio Registry 2 takes the quotes off one that has a brace at its edge, such as "{}".
var braces = strings.NewReplacer("{", `\u007B`, "}", `\u007D`)

// defaultOf writes bytes as Avro does, with a character for each.
func defaultOf(s *connectSchema) string {
	var data []byte
	if s.Type != "bytes" || s.Default == nil || json.Unmarshal(s.Default, &data) != nil {
		return braces.Replace(string(s.Default))
	}
	characters := make([]rune, len(data))
	for i, b := range data {
		characters[i] = rune(b)
	}
	return braces.Replace(quote(string(characters)))
}
