package pgformat

import (
	"bytes"
	"encoding/binary"
	"math"
	"strconv"
	"strings"
)

// The kinds of shape in the well-known binary format (WKB).
const (
	wkbPoint      = 1
	wkbLineString = 2
	wkbPolygon    = 3
)

// coordinates returns the numbers in the text of a geometric type, and zeros up to least.
func coordinates(text []byte, least int) (numbers []float64) {
	for field := range bytes.FieldsFuncSeq(text, func(r rune) bool { return bytes.ContainsRune([]byte("()[]{}<>,"), r) }) {
		f, _ := strconv.ParseFloat(string(field), 64) // the server wrote it
		numbers = append(numbers, f)
	}
	return append(numbers, make([]float64, max(0, least-len(numbers)))...)
}

func appendWKB(to []byte, numbers []float64, header ...uint32) []byte {
	data := []byte{1} // little-endian
	for _, n := range header {
		data = binary.LittleEndian.AppendUint32(data, n)
	}
	for _, f := range numbers {
		data = binary.LittleEndian.AppendUint64(data, math.Float64bits(f))
	}
	return append(appendBase64(append(to, `"wkb":`...), data), `,"srid":null`...)
}

// appendFloats appends each label, and the number that goes with it.
func appendFloats(to []byte, numbers []float64, labels ...string) []byte {
	for i, label := range labels {
		to = appendJavaFloat(append(to, label...), numbers[i], 64)
	}
	return to
}

func appendPoint(to, text []byte) []byte {
	xy := coordinates(text, 2)[:2]
	return append(appendWKB(append(appendFloats(to, xy, `{"x":`, `,"y":`), ','), xy, wkbPoint), '}')
}

func appendLine(to, text []byte) []byte {
	return append(appendFloats(to, coordinates(text, 3), `{"a":`, `,"b":`, `,"c":`), '}')
}

func appendCircle(to, text []byte) []byte {
	to = appendPoint(append(to, `{"center":`...), text)
	return append(appendFloats(to, coordinates(text, 3)[2:], `,"radius":`), '}')
}

// figure returns the appender for an lseg, path, box or polygon.
func figure(name string) appender {
	return func(to, text []byte) []byte {
		p := coordinates(text, 2)
		if name == "box" && len(p) == 4 {
			p = []float64{p[0], p[1], p[0], p[3], p[2], p[3], p[2], p[1]}
		}
		if to = append(to, '{'); name == "lseg" || name == "path" {
			to = appendWKB(to, p, wkbLineString, uint32(len(p)/2))
		} else {
			to = appendWKB(to, append(p, p[0], p[1]), wkbPolygon, 1, uint32(len(p)/2+1))
		}
		to = append(append(to, `,"extensions":{"type":"`...), name...)
		if name == "path" {
			to = strconv.AppendBool(append(to, `","closed":"`...), bytes.HasPrefix(text, []byte("(")))
		}
		return append(to, `"}}`...)
	}
}

func geometricMapping(name string, _ int32) (m mapping, found bool) {
	geometry := func(f appender, logical, zero string, fields ...*node) mapping {
		return structMapping(f, "io.debezium.data.geometry."+logical, "Geometry ("+strings.ToUpper(logical)+")", zero, fields...)
	}
	double := func(name string) *node { return field("double", false, name) }
	srid := field("int32", true, "srid")
	point := func() mapping {
		return geometry(appendPoint, "Point", "", double("x"), double("y"), field("bytes", true, "wkb"), srid)
	}
	switch name {
	case "point":
		return point(), true
	case "line":
		m = geometry(appendLine, "Line", "{0,1,0}", double("a"), double("b"), double("c"))
	case "circle":
		m = geometry(appendCircle, "Circle", "", &node{schema: point().schema, field: "center"}, double("radius"))
	case "lseg", "path", "box", "polygon":
		zero := map[string]string{"lseg": "0,0,1,0", "path": "0,0,1,0", "box": "0,0,1,1", "polygon": "0,0,1,0,0,1"}[name]
		m = geometry(figure(name), "Geometry", zero, field("bytes", false, "wkb"), srid, &node{schema: collection("map", textSchema, false), optional: true, field: "extensions"})
		m.version, m.doc, m.zero = "2", "Geometry", strings.Replace(m.zero, `,"closed":"false"`, "", 1)
		m.unavailable = `{"wkb":` + unavailableBytes + `,"srid":null,"extensions":null}`
	default:
		return m, false
	}
	m.optional = true
	return m, true
}
