package pgformat

import (
	"bytes"
	"cmp"
	"fmt"
	"math"
	"math/big"
	"regexp"
	"slices"
	"strings"

	"github.com/pawl/pawl/pipeline/pgsource"
)

// Unavailable stands for a large value that an update left alone, and that the log omits.
const Unavailable = "__debezium_unavailable_value"

// mapping is how a format sends one type.
type mapping struct {
	schema
	append appender
	read   reader
	// check, if set, describes a value that the type cannot hold, and returns "" for any other.
	check func(text []byte) string
	// zero is the JSON for a NOT NULL column of which the log says nothing, and unavailable
	// that for an unchanged large value.
	zero, unavailable string
	// generated is the text that stands for a default that is a function's call.
	generated string
	// optional makes the schema allow a null even in a NOT NULL column.
	optional bool
}

func stringMapping(f appender, name string, parameters ...string) mapping {
	m := mapping{schema: textSchema, append: f, read: textOf, zero: `""`, unavailable: quote(Unavailable)}
	if name != "" {
		m.schema = named("string", name, parameters...)
	}
	return m
}

func integerMapping(f appender, s schema) mapping {
	return mapping{schema: s, append: f, read: readInteger, zero: "0", generated: "0"}
}

func floatMapping(f appender, kind string) mapping {
	return mapping{schema: schema{kind: kind}, append: f, read: readNumber, zero: "0.0", generated: "0"}
}

var unavailableBytes = string(appendBase64(nil, []byte(Unavailable)))

func bytesMapping(f appender, s schema, zero string) mapping {
	return mapping{schema: s, append: f, zero: zero, unavailable: unavailableBytes}
}

func structMapping(f appender, name, doc, zeroText string, fields ...*node) mapping {
	return mapping{schema: schema{kind: "struct", fields: fields, name: name, version: "1", doc: doc}, append: f, zero: string(f(nil, []byte(zeroText)))}
}

// firstUserOID is where the ids of what initdb makes end.
const firstUserOID = 16384

// builtinName keeps a user's type that is named like a built-in one from passing for it.
func builtinName(t pgsource.Type) string {
	if t.OID >= firstUserOID && (t.Labels != nil || t.Name != "hstore" && t.Name != "ltree" && t.Name != "citext") {
		return ""
	}
	return t.Name
}

// characterTypes are those that JDBC takes for strings.
var characterTypes = []string{"text", "varchar", "bpchar", "char", "name"}

// otherTextTypes are the rest of those that Debezium sends as PostgreSQL's text.
var otherTextTypes = []string{
	"citext", "inet", "cidr", "macaddr", "macaddr8", "int4range", "int8range", "numrange", "daterange", "tsrange", "tstzrange",
}

// unlikeDebezium reports whether Debezium has a form of its own for an extension's type, which pawl sends as text.
func unlikeDebezium(t pgsource.Type) bool {
	return slices.Contains([]string{"geometry", "geography", "vector", "halfvec", "sparsevec"}, cmp.Or(t.Element, &t).Name)
}

// mapping returns how Debezium sends a type. It reports false for one that is left out.
func (ts Types) mapping(t pgsource.Type) (mapping, bool) {
	name := builtinName(t)
	switch {
	case t.Element != nil:
		return ts.arrayMapping(t)
	case t.Labels != nil:
		return stringMapping(appendString, "io.debezium.data.Enum", `"allowed":`+quote(strings.Join(t.Labels, ","))), true
	case name == "bool", name == "bit" && t.Modifier == 1:
		return mapping{schema: schema{kind: "boolean"}, append: appendBool, read: readBool, zero: "false"}, true
	}
	for _, family := range []func(name string, modifier int32) (mapping, bool){ts.numericMapping, ts.temporalMapping, geometricMapping} {
		if m, found := family(name, t.Modifier); found {
			return m, true
		}
	}
	switch name {
	case "bytea":
		return ts.binaryMapping(), true
	case "bit", "varbit":
		length := t.Modifier
		if length < 0 {
			length = math.MaxInt32
		}
		return bytesMapping(appendBits, named("bytes", "io.debezium.data.Bits", fmt.Sprintf(`"length":"%d"`, length)), `""`), true
	case "hstore":
		if ts.HstoreMaps {
			return mapping{schema: collection("map", textSchema, true), append: appendHstore, zero: "{}", unavailable: "{" + quote(Unavailable) + ":" + quote(Unavailable) + "}"}, true
		}
		m := stringMapping(func(to, text []byte) []byte { return appendString(to, appendHstore(nil, text)) }, "io.debezium.data.Json")
		m.zero, m.read = `"{}"`, nil
		return m, true
	case "uuid":
		m := stringMapping(appendString, "io.debezium.data.Uuid")
		m.generated = "00000000-0000-0000-0000-000000000000"
		return m, true
	case "json", "jsonb":
		return stringMapping(appendString, "io.debezium.data.Json"), true
	case "xml", "ltree", "tsvector":
		return stringMapping(appendString, "io.debezium.data."+capitalized(t.Name)), true
	}
	if ts.Unknown == UnknownAsText || slices.Contains(characterTypes, name) || slices.Contains(otherTextTypes, name) || t.Name == "isbn" || unlikeDebezium(t) {
		return stringMapping(appendString, ""), true
	}
	m := ts.binaryMapping()
	binary := m.append
	m.append, m.read = func(to, text []byte) []byte { return binary(to, fmt.Appendf(nil, "%x", text)) }, nil
	return m, ts.Unknown == UnknownAsBinary
}

func capitalized(name string) string { return strings.ToUpper(name[:1]) + name[1:] }

func (ts Types) binaryMapping() (m mapping) {
	switch ts.Binary {
	case BinaryBytes:
		m = bytesMapping(appendBytea, schema{kind: "bytes"}, `""`)
	case BinaryBase64:
		m = stringMapping(appendBytea, "")
	case BinaryURLSafe:
		m = stringMapping(appendURLSafe, "")
	case BinaryHex:
		m = stringMapping(appendHex, "")
		m.read = func(value []byte) []byte { return append([]byte(`\x`), textOf(value)...) }
		return m
	}
	m.read = readBytea
	return m
}

// arraysUnknownToDebezium has the element types that Debezium knows only by themselves.
var arraysUnknownToDebezium = []string{"xml", "money", "name", "point", "interval", "varbit"}

func (ts Types) arrayMapping(t pgsource.Type) (mapping, bool) {
	element, known := ts.mapping(*t.Element)
	m := mapping{
		schema: collection("array", element.schema, true),
		append: arrayOf(element.append, t.Delimiter), check: element.check, zero: "[]",
	}
	if m.unavailable = "[" + cmp.Or(element.unavailable, "null") + "]"; element.zero == "0" || element.zero == "0.0" {
		m.unavailable = strings.ReplaceAll(fmt.Sprint([]byte(Unavailable)), " ", ",") //nolint:staticcheck // the numbers are wanted
	}
	return m, known && (ts.Unknown == UnknownAsText || !slices.Contains(arraysUnknownToDebezium, builtinName(*t.Element)))
}

func (ts Types) numericMapping(name string, modifier int32) (m mapping, found bool) {
	switch name {
	case "int2":
		return integerMapping(appendVerbatim, schema{kind: "int16"}), true
	case "int4":
		return integerMapping(appendVerbatim, schema{kind: "int32"}), true
	case "int8", "oid":
		return integerMapping(appendVerbatim, int64Schema), true
	case "float4":
		return floatMapping(javaFloat(32), "float"), true
	case "float8":
		return floatMapping(javaFloat(64), "double"), true
	case "money", "numeric":
		m = ts.decimalMapping(name == "money", modifier)
		m.generated = "0"
		return m, true
	}
	return m, false
}

func (ts Types) decimalMapping(money bool, modifier int32) (m mapping) {
	const decimal = "org.apache.kafka.connect.data.Decimal"
	precision, scale := decimalModifier(modifier)
	number := paddedDecimal(scale)
	if money {
		number = moneyNumber(moneyScale(modifier))
	} else if modifier < 0 {
		number = paddedDecimal(0)
	}
	switch {
	case ts.Decimals == DecimalsDouble:
		m = floatMapping(decimalDouble(number), "double")
		m.read = nil // two decimals can have one double
	case ts.Decimals == DecimalsString:
		m = stringMapping(decimalString(number), "")
		m.zero, m.read = string(m.append(nil, []byte("0"))), readNumber
	case money:
		m = bytesMapping(fixedDecimal(2), named("bytes", decimal, fmt.Sprintf(`"scale":"%d"`, moneyScale(modifier))), `"AA=="`)
	case modifier >= 0:
		m = bytesMapping(fixedDecimal(scale), named("bytes", decimal, fmt.Sprintf(`"scale":"%d","connect.decimal.precision":"%d"`, scale, precision)), `"AA=="`)
		m.read, m.check = readDecimal(scale), checkFinite
	default:
		m = structMapping(appendVariableDecimal, "io.debezium.data.VariableScaleDecimal", "Variable scaled decimal", "0",
			field("int32", false, "scale"), field("bytes", false, "value"))
		m.read, m.check, m.unavailable = readVariableDecimal, checkFinite, `{"scale":0,"value":`+unavailableBytes+"}"
	}
	if m.ofConnect() && ts.decimalNumbers {
		m.append, m.read, m.zero = number, readNumber, string(number(nil, []byte("0")))
	}
	if money {
		m.read = nil
	}
	return m
}

var (
	// A constant is a number or a boolean, or quoted text with one cast.
	constantDefault = regexp.MustCompile(`^(?:(\d+(?:\.\d+)?|true|false)|'((?s:[^']|'')*)'::([^():|']+)(?:\([\d,]+\)[a-z ]*)?)$`)
	functionDefault = regexp.MustCompile(`(?s)^(?:[\w."]+\(.*\)|CURRENT_[A-Z]+|LOCALTIME[A-Z]*)$`)
	decimalText     = regexp.MustCompile(`^-?\d+(\.\d+)?$`)
)

// defaultOf returns the JSON for a column's default, or "" if there is none or it is an expression.
func (m mapping) defaultOf(c pgsource.Column) string {
	if m.fields != nil {
		return "" // Connect has no default for these
	}
	match := constantDefault.FindStringSubmatch(c.Default)
	switch {
	case match != nil:
		text := match[1] + strings.ReplaceAll(match[2], "''", "'")
		if m.generated == "0" && (!decimalText.MatchString(text) || strings.HasPrefix(m.kind, "int") && strings.Contains(text, ".")) {
			return "" // the column's type would round or convert it
		}
		if builtinName(c.Type) == "money" {
			cents, _ := new(big.Rat).SetString(fmt.Sprintf("%se%d", text, moneyScale(c.Type.Modifier)-2))
			text = cents.FloatString(2)
		}
		return string(m.append(nil, []byte(text)))
	case !functionDefault.MatchString(c.Default):
		return ""
	case m.generated != "":
		return string(m.append(nil, []byte(m.generated)))
	}
	return m.zero
}

// plainMapping follows PostgreSQL's to_json.
func plainMapping(t pgsource.Type) mapping {
	m := stringMapping(appendString, "")
	if t.Element != nil {
		m.append, m.read = arrayOf(plainMapping(*t.Element).append, t.Delimiter), nil
	}
	switch builtinName(t) {
	case "bool":
		m.append, m.read = appendBool, readBool
	case "int2", "int4", "int8":
		m.append, m.read = appendVerbatim, readInteger
	case "json", "jsonb":
		m.append, m.read = appendVerbatim, bytes.Clone
	case "float4", "float8", "numeric":
		m.append, m.read = appendNumber, readNumber
	case "money":
		m.append, m.read = moneyNumber(moneyScale(t.Modifier)), nil
	case "timestamp", "timestamptz":
		m.append, m.read = appendISOTimestamp, readISO(t.Name)
	case "hstore":
		m.append, m.read = appendHstore, nil
	}
	return m
}

// rawMapping keeps PostgreSQL's text, and the bytes of a bytea.
func rawMapping(t pgsource.Type) mapping {
	if builtinName(t) == "bytea" {
		return Types{}.binaryMapping()
	}
	return stringMapping(appendString, "")
}
