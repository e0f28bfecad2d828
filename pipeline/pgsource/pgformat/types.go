package pgformat

import (
	"bytes"
	"cmp"
	"fmt"
	"math"
	"regexp"
	"strings"

	"github.com/pawl/pawl/pipeline/pgsource"
)

// Unavailable stands for a large value that an update left alone, and that the log omits.
const Unavailable = "__debezium_unavailable_value"

// mapping is how Debezium sends one type.
type mapping struct {
	append appender
	read   reader
	// check, if set, describes a value that the type cannot hold, and returns "" for any other.
	check func(text []byte) string
	// kind is the Connect type and whatever its schema has before "optional", and details is
	// whatever comes after.
	kind, details string
	// zero is the JSON for a NOT NULL column of which the log says nothing, and unavailable
	// that for an unchanged large value.
	zero, unavailable string
	// generated is the text that stands for a default that is a function's call.
	generated string
	// optional makes the schema allow a null even in a NOT NULL column.
	optional bool
}

func named(name string, parameters ...string) string {
	details := fmt.Sprintf(`,"name":%q,"version":1`, name)
	if len(parameters) > 0 {
		details += `,"parameters":{` + strings.Join(parameters, ",") + "}"
	}
	return details
}

func stringMapping(f appender, details string) mapping {
	return mapping{append: f, read: textOf, kind: `"string"`, details: details, zero: `""`, unavailable: quote(Unavailable)}
}

func numberMapping(f appender, kind, details string) mapping {
	return mapping{append: f, read: readInteger, kind: quote(kind), details: details, zero: "0", generated: "0"}
}

var unavailableBytes = string(appendBase64(nil, []byte(Unavailable)))

func bytesMapping(f appender, details, zero string) mapping {
	return mapping{append: f, kind: `"bytes"`, details: details, zero: zero, unavailable: unavailableBytes}
}

func structMapping(f appender, fields, details, zeroText string) mapping {
	return mapping{append: f, kind: `"struct","fields":[` + fields + "]", details: details, zero: string(f(nil, []byte(zeroText)))}
}

// firstUserOID is where the ids of what initdb makes end.
const firstUserOID = 16384

// builtinName keeps a user's type that is named like a built-in one from passing for it.
func builtinName(t pgsource.Type) string {
	if t.OID >= firstUserOID && (t.Labels != nil || t.Name != "hstore" && t.Name != "ltree") {
		return ""
	}
	return t.Name
}

func debeziumMapping(t pgsource.Type) mapping {
	switch name := builtinName(t); {
	case t.Element != nil:
		return arrayMapping(t)
	case t.Labels != nil:
		return stringMapping(appendString, named("io.debezium.data.Enum", `"allowed":`+quote(strings.Join(t.Labels, ","))))
	case name == "bool", name == "bit" && t.Modifier == 1:
		return mapping{append: appendBool, read: readBool, kind: `"boolean"`, zero: "false"}
	}
	for _, family := range []func(name string, modifier int32) (mapping, bool){numericMapping, temporalMapping, geometricMapping} {
		if m, found := family(builtinName(t), t.Modifier); found {
			return m
		}
	}
	switch builtinName(t) {
	case "bytea":
		m := bytesMapping(appendBytea, "", `""`)
		m.read = readBytea
		return m
	case "bit", "varbit":
		length := t.Modifier
		if length < 0 {
			length = math.MaxInt32
		}
		return bytesMapping(appendBits, named("io.debezium.data.Bits", fmt.Sprintf(`"length":"%d"`, length)), `""`)
	case "hstore":
		m := stringMapping(func(to, text []byte) []byte { return appendString(to, appendHstore(nil, text)) }, named("io.debezium.data.Json"))
		m.zero, m.read = `"{}"`, nil
		return m
	case "uuid":
		m := stringMapping(appendString, named("io.debezium.data.Uuid"))
		m.generated = "00000000-0000-0000-0000-000000000000"
		return m
	case "json", "jsonb":
		return stringMapping(appendString, named("io.debezium.data.Json"))
	case "xml", "ltree", "tsvector":
		return stringMapping(appendString, named("io.debezium.data."+strings.ToUpper(t.Name[:1])+t.Name[1:]))
	}
	return stringMapping(appendString, "")
}

func arrayMapping(t pgsource.Type) mapping {
	element := debeziumMapping(*t.Element)
	m := mapping{append: arrayOf(element.append, t.Delimiter), check: element.check, kind: `"array","items":` + element.schema(true, "", ""), zero: "[]"}
	if m.unavailable = "[" + cmp.Or(element.unavailable, "null") + "]"; element.zero == "0" || element.zero == "0.0" {
		m.unavailable = strings.ReplaceAll(fmt.Sprint([]byte(Unavailable)), " ", ",") //nolint:staticcheck // the numbers are wanted
	}
	return m
}

func numericMapping(name string, modifier int32) (m mapping, found bool) {
	const decimal = "org.apache.kafka.connect.data.Decimal"
	switch {
	case name == "int2":
		m = numberMapping(appendVerbatim, "int16", "")
	case name == "int4":
		m = numberMapping(appendVerbatim, "int32", "")
	case name == "int8", name == "oid":
		m = numberMapping(appendVerbatim, "int64", "")
	case name == "float4":
		m = mapping{append: javaFloat(32), read: textOf, kind: `"float"`, zero: "0.0"}
	case name == "float8":
		m = mapping{append: javaFloat(64), read: textOf, kind: `"double"`, zero: "0.0"}
	case name == "money":
		m = bytesMapping(fixedDecimal(2), named(decimal, fmt.Sprintf(`"scale":"%d"`, moneyScale(modifier))), `"AA=="`)
	case name == "numeric" && modifier >= 0:
		precision, scale := decimalModifier(modifier)
		m = bytesMapping(fixedDecimal(scale), named(decimal, fmt.Sprintf(`"scale":"%d","connect.decimal.precision":"%d"`, scale, precision)), `"AA=="`)
		m.read, m.check = readDecimal(scale), checkFinite
	case name == "numeric":
		m = structMapping(appendVariableDecimal, field("int32", false, "scale")+","+field("bytes", false, "value"),
			named("io.debezium.data.VariableScaleDecimal")+`,"doc":"Variable scaled decimal"`, "0")
		m.unavailable = `{"scale":0,"value":` + unavailableBytes + "}"
		m.read, m.check = readVariableDecimal, checkFinite
	default:
		return m, false
	}
	m.generated = "0"
	return m, true
}

func temporalMapping(name string, digits int32) (m mapping, found bool) {
	if digits < 0 {
		digits = 6
	}
	count := func(kind, logical string, infinite infinities, f func([]byte) int64, unit int64, layout, epoch string) mapping {
		m := numberMapping(counter(infinite, f), kind, named("io.debezium.time."+logical))
		m.read, m.generated = readCount(infinite, unit, layout), epoch
		return m
	}
	switch {
	case name == "date":
		m = count("int32", "Date", infiniteDays, countDays, microsPerDay, dateLayout, "1970-01-01")
	case name == "time" && digits <= 3:
		m = count("int32", "Time", infinities{}, countClock(1000), 1000, "15:04:05.999999", "00:00:00")
	case name == "time":
		m = count("int64", "MicroTime", infinities{}, countClock(1), 1, "15:04:05.999999", "00:00:00")
	case name == "timestamp" && digits <= 3:
		m = count("int64", "Timestamp", infiniteMillis, countTimestamp(1000), 1000, timestampLayout, "1970-01-01 00:00:00")
	case name == "timestamp":
		m = count("int64", "MicroTimestamp", infiniteMicros, countTimestamp(1), 1, timestampLayout, "1970-01-01 00:00:00")
	case name == "interval":
		m = count("int64", "MicroDuration", infiniteMicros, countInterval, 1, "", "00:00:00")
		m.read = nil
	case name == "timestamptz":
		m = stringMapping(zonedTimestamp(int(digits)), named("io.debezium.time.ZonedTimestamp"))
		m.zero, m.generated = `"1970-01-01T00:00:00Z"`, "1970-01-01 00:00:00+00"
		m.read = readZonedTimestamp
	case name == "timetz":
		m = stringMapping(appendZonedTime, named("io.debezium.time.ZonedTime"))
		m.zero, m.generated, m.read = `"00:00:00Z"`, "00:00:00+00", nil
	default:
		return m, false
	}
	return m, true
}

func geometricMapping(name string, _ int32) (m mapping, found bool) {
	about := func(logical string) string {
		return named("io.debezium.data.geometry."+logical) + `,"doc":"Geometry (` + strings.ToUpper(logical) + `)"`
	}
	double := func(name string) string { return field("double", false, name) }
	srid := field("int32", true, "srid")
	point := func() mapping {
		return structMapping(appendPoint, double("x")+","+double("y")+","+field("bytes", true, "wkb")+","+srid, about("Point"), "")
	}
	switch name {
	case "point":
		return point(), true
	case "line":
		m = structMapping(appendLine, double("a")+","+double("b")+","+double("c"), about("Line"), "{0,1,0}")
	case "circle":
		m = structMapping(appendCircle, point().schema(false, "", "center")+","+double("radius"), about("Circle"), "")
	case "lseg", "path", "box", "polygon":
		const text = `{"type":"string","optional":false}`
		zero := map[string]string{"lseg": "0,0,1,0", "path": "0,0,1,0", "box": "0,0,1,1", "polygon": "0,0,1,0,0,1"}[name]
		m = structMapping(shape(name), field("bytes", false, "wkb")+","+srid+`,{"type":"map","keys":`+text+`,"values":`+text+`,"optional":true,"field":"extensions"}`,
			`,"name":"io.debezium.data.geometry.Geometry","version":2,"doc":"Geometry"`, zero)
		m.zero = strings.Replace(m.zero, `,"closed":"false"`, "", 1)
		m.unavailable = `{"wkb":` + unavailableBytes + `,"srid":null,"extensions":null}`
	default:
		return m, false
	}
	m.optional = true
	return m, true
}

// schema returns a Connect schema. A field has a name, and may have a default in JSON.
func (m mapping) schema(optional bool, defaultValue, name string) string {
	schema := fmt.Sprintf(`{"type":%s,"optional":%t%s`, m.kind, optional, m.details)
	if defaultValue != "" {
		schema += `,"default":` + defaultValue
	}
	if name != "" {
		schema += `,"field":` + quote(name)
	}
	return schema + "}"
}

func field(kind string, optional bool, name string) string {
	return mapping{kind: quote(kind)}.schema(optional, "", name)
}

var (
	// A constant is a number or a boolean, or quoted text with one cast.
	constantDefault = regexp.MustCompile(`^(?:(\d+(?:\.\d+)?|true|false)|'((?s:[^']|'')*)'::([^():|']+)(?:\([\d,]+\)[a-z ]*)?)$`)
	functionDefault = regexp.MustCompile(`(?s)^(?:[\w."]+\(.*\)|CURRENT_[A-Z]+|LOCALTIME[A-Z]*)$`)
	decimalText     = regexp.MustCompile(`^-?\d+(\.\d+)?$`)
)

// defaultOf returns the JSON for a column's default, or "" if there is none or it is an expression.
func (m mapping) defaultOf(c pgsource.Column) string {
	if c.Type.Element != nil || strings.HasPrefix(m.kind, `"struct"`) {
		return "" // Connect has no default for these
	}
	match := constantDefault.FindStringSubmatch(c.Default)
	switch {
	case match != nil:
		text := match[1] + strings.ReplaceAll(match[2], "''", "'")
		if m.generated == "0" && (!decimalText.MatchString(text) || m.zero == "0" && strings.Contains(text, ".")) {
			return "" // the column's type would round or convert it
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
func plainMapping(t pgsource.Type) (appender, reader) {
	if t.Element != nil {
		element, _ := plainMapping(*t.Element)
		return arrayOf(element, t.Delimiter), nil
	}
	switch builtinName(t) {
	case "bool":
		return appendBool, readBool
	case "int2", "int4", "int8":
		return appendVerbatim, readInteger
	case "json", "jsonb":
		return appendVerbatim, bytes.Clone
	case "float4", "float8", "numeric":
		return appendNumber, readNumber
	case "money":
		return moneyNumber(moneyScale(t.Modifier)), nil
	case "timestamp", "timestamptz":
		return appendISOTimestamp, readISOTimestamp
	case "hstore":
		return appendHstore, nil
	}
	return appendString, textOf
}
