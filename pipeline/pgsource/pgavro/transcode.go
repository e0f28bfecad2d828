package pgavro

import (
	"bytes"
	"encoding/base64"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"

	"github.com/twmb/avro"

	"github.com/pawl/pawl/pipeline/pgsource/internal/jsonscan"
)

// plan turns Connect's JSON into Avro and back. The library's encoder takes Go values, and
// making those of each row would cost several times as much as all the rest of a stream.
type plan struct {
	kind kind
	// null and value are the branches of a union, as Avro writes their numbers. Both are 0 without one.
	null, value byte
	// label is what comes before a record's field in JSON, as in "name":.
	label string
	// parts has a record's fields, or the item of an array or a map.
	parts []plan
}

type kind byte

const (
	kindInteger kind = iota + 1
	kindString
	kindBytes
	kindBoolean
	kindFloat
	kindDouble
	kindRecord
	kindArray
	kindMap
)

var kinds = map[string]kind{
	"int": kindInteger, "long": kindInteger, "string": kindString, "bytes": kindBytes, "boolean": kindBoolean,
	"float": kindFloat, "double": kindDouble, "record": kindRecord, "array": kindArray, "map": kindMap,
}

var errMisfit = errors.New("a value does not fit its Avro schema")

// newPlan refuses what Connect's schemas do not lead to, such as an enum or a record that contains itself.
func newPlan(n *avro.SchemaNode, records map[string]plan) (p plan, err error) {
	if len(n.Branches) == 2 {
		null := slices.IndexFunc(n.Branches, func(b avro.SchemaNode) bool { return b.Type == "null" })
		if null >= 0 {
			p, err = newPlan(&n.Branches[1-null], records)
			p.null, p.value = byte(2*null), byte(2-2*null)
			return p, err
		}
	}
	if known, found := records[n.Type]; found {
		return known, nil
	}
	if p.kind = kinds[n.Type]; p.kind == 0 {
		return p, fmt.Errorf("the Avro type %s is not one that Connect writes", n.Type)
	}
	for _, item := range []*avro.SchemaNode{n.Items, n.Values} {
		if item != nil {
			p.parts = make([]plan, 1)
			p.parts[0], err = newPlan(item, records)
		}
	}
	for i := range n.Fields {
		field, err := newPlan(&n.Fields[i].Type, records)
		if err != nil {
			return p, err
		}
		field.label = quote(n.Fields[i].Name) + ":"
		p.parts = append(p.parts, field)
	}
	if p.kind == kindRecord {
		records[n.Name], records[n.Namespace+"."+n.Name] = p, p
	}
	return p, err
}

// toAvro appends the value that data starts with, and returns what follows it, or nil if it does not fit.
func (p *plan) toAvro(to, data []byte) (_, rest []byte) {
	switch optional := p.null != p.value; {
	case jsonscan.IsNull(data) && optional:
		return append(to, p.null), data[len("null"):]
	case jsonscan.IsNull(data) || len(data) == 0:
		return to, nil
	case optional:
		to = append(to, p.value)
	}
	switch p.kind {
	case kindInteger:
		return appendInteger(to, data)
	case kindRecord, kindArray, kindMap:
		return p.partsToAvro(to, data[1:])
	case kindString:
		if end := bytes.IndexByte(data[1:], '"'); end >= 0 && data[0] == '"' && bytes.IndexByte(data[:end+1], '\\') < 0 {
			return append(binary.AppendVarint(to, int64(end)), data[1:end+1]...), data[end+2:]
		}
	}
	end := jsonscan.End(data)
	to, fits := p.appendOther(to, data[:end])
	if !fits {
		return to, nil
	}
	return to, data[end:]
}

// partsToAvro takes what follows the opening bracket of a record, an array or a map.
func (p *plan) partsToAvro(to, data []byte) (_, rest []byte) {
	start, count := len(to), 0
	for ; len(data) > 0 && len(p.parts) > 0 && data[0] != ']' && data[0] != '}'; count++ {
		part := &p.parts[min(count, len(p.parts)-1)]
		skipped := len(part.label) + min(count, 1) // with the comma
		if p.kind == kindMap {
			name := data[min(count, 1):]
			name = name[:jsonscan.End(name)]
			to, skipped = appendText(to, name), skipped+len(name)+len(":")
		}
		to, data = part.toAvro(to, data[min(skipped, len(data)):])
	}
	switch {
	case len(data) == 0 || p.kind == kindRecord && count != len(p.parts):
		return to, nil
	case p.kind == kindRecord:
		return to, data[1:]
	case count > 0:
		to = counted(to, start, count)
	}
	return append(to, 0), data[1:]
}

func appendInteger(to, data []byte) (_, rest []byte) {
	var n int64
	start := 0
	if data[0] == '-' {
		start = 1
	}
	end := start
	for ; end < len(data) && data[end]-'0' <= 9; end++ {
		n = 10*n + int64(data[end]-'0')
	}
	if end == start {
		return to, nil
	}
	return binary.AppendVarint(to, n*int64(1-2*start)), data[end:]
}

// counted puts a count before what was appended from start on.
func counted(to []byte, start, count int) []byte {
	var digits [binary.MaxVarintLen64]byte
	return slices.Insert(to, start, binary.AppendVarint(digits[:0], int64(count))...)
}

func appendText(to, value []byte) []byte {
	text := jsonscan.AppendText(to, value)
	return counted(text, len(to), len(text)-len(to))
}

func (p *plan) appendOther(to, value []byte) (_ []byte, fits bool) {
	switch p.kind {
	case kindString:
		return appendText(to, value), bytes.HasPrefix(value, []byte(`"`))
	case kindBytes:
		data, err := base64.StdEncoding.AppendDecode(to, bytes.Trim(value, `"`))
		return counted(data, len(to), len(data)-len(to)), err == nil
	case kindFloat:
		f, err := strconv.ParseFloat(string(bytes.Trim(value, `"`)), 32)
		return binary.LittleEndian.AppendUint32(to, math.Float32bits(float32(f))), err == nil
	case kindDouble:
		f, err := strconv.ParseFloat(string(bytes.Trim(value, `"`)), 64)
		return binary.LittleEndian.AppendUint64(to, math.Float64bits(f)), err == nil
	}
	if string(value) == "true" {
		return append(to, 1), true
	}
	return append(to, 0), string(value) == "false"
}

// input is Avro that is being read. Once it has run short, it gives zeros.
type input struct {
	data  []byte
	short bool
}

func (in *input) integer() int64 {
	n, size := binary.Varint(in.data)
	in.short = in.short || size <= 0
	in.data = in.data[max(0, size):]
	return n
}

func (in *input) take(size int64) (data []byte) {
	if size < 0 || size > int64(len(in.data)) {
		in.short = true
		return make([]byte, 8)
	}
	data, in.data = in.data[:size], in.data[size:]
	return data
}

func appendFloat(to []byte, f float64, bits int) []byte {
	if math.IsNaN(f) || math.IsInf(f, 0) {
		return strconv.AppendQuote(to, fmt.Sprint(f))
	}
	return strconv.AppendFloat(to, f, 'g', -1, bits)
}

func (p *plan) toJSON(to []byte, in *input) []byte {
	if p.null != p.value && in.take(1)[0] == p.null {
		return append(to, "null"...)
	}
	switch p.kind {
	case kindInteger:
		return strconv.AppendInt(to, in.integer(), 10)
	case kindString:
		return jsonscan.AppendString(to, in.take(in.integer()))
	case kindBytes:
		return append(base64.StdEncoding.AppendEncode(append(to, '"'), in.take(in.integer())), '"')
	case kindBoolean:
		return strconv.AppendBool(to, in.take(1)[0] == 1)
	case kindFloat:
		return appendFloat(to, float64(math.Float32frombits(binary.LittleEndian.Uint32(in.take(4)))), 32)
	case kindDouble:
		return appendFloat(to, math.Float64frombits(binary.LittleEndian.Uint64(in.take(8))), 64)
	case kindRecord:
		to = append(to, '{')
		for i := range p.parts {
			to = append(p.parts[i].toJSON(append(to, p.parts[i].label...), in), ',')
		}
		return jsonscan.Close(to, '}')
	}
	return p.itemsToJSON(to, in)
}

// itemsToJSON reads the blocks of an array or a map.
func (p *plan) itemsToJSON(to []byte, in *input) []byte {
	brackets := "[]"
	if p.kind == kindMap {
		brackets = "{}"
	}
	to = append(to, brackets[0])
	for count := in.integer(); count != 0 && !in.short; count = in.integer() {
		if count < 0 { // the block's size follows
			count, _ = -count, in.integer()
		}
		for in.short = in.short || count > int64(len(in.data)); count > 0 && !in.short; count-- {
			if p.kind == kindMap {
				to = append(jsonscan.AppendString(to, in.take(in.integer())), ':')
			}
			to = append(p.parts[0].toJSON(to, in), ',')
		}
	}
	return jsonscan.Close(to, brackets[1])
}
