package pgformat

import (
	"cmp"
	"context"
	"encoding/base64"
	"fmt"
	"strings"

	"github.com/pawl/pawl/pipeline/pgsource"
	"github.com/pawl/pawl/pipeline/pgsource/internal/jsonscan"
)

// Converter turns keys or values into bytes, as a converter of Kafka Connect does. Its zero
// value is JSON without schemas.
type Converter struct {
	form           form
	name           string
	decimalNumbers bool
	codec          Codec
}

type form byte

const (
	formJSON form = iota
	formJSONWithSchema
	formText
	formBytes
	formCodec
)

// JSON is Connect's JsonConverter, with or without schemas.enable.
func JSON(schemas bool) Converter {
	if schemas {
		return Converter{form: formJSONWithSchema, name: " schema"}
	}
	return Converter{}
}

// JSONWithNumbers is [JSON] with decimal.format=NUMERIC: a decimal with a fixed scale is a number.
func JSONWithNumbers(schemas bool) Converter {
	c := JSON(schemas)
	c.name, c.decimalNumbers = c.name+" numbers", true
	return c
}

// String is Connect's StringConverter. It writes a struct as Struct{id=1}. A table is refused
// if that needs bytes, an array, a decimal or one of Connect's times, whose text is Java's own.
func String() Converter { return Converter{form: formText, name: " string"} }

// Bytes writes a bytea's bytes, or a string's. It is for an outbox.
func Bytes() Converter { return Converter{form: formBytes, name: " bytes"} }

// Codec is a converter that starts from Connect's JSON. Package pgavro has one.
type Codec struct {
	// Name changes when the bytes would.
	Name string
	// Check refuses a schema that the codec cannot write. It does no I/O.
	Check func(schema []byte) error
	// Prepare is called before the first record of a schema in a topic, and its error stops the
	// stream. convert appends the bytes for a value that is not null. Its error makes a bad record.
	Prepare func(ctx context.Context, s Subject) (convert func(to, value []byte) ([]byte, error), err error)
	// Read is the reverse of convert, for a record under any schema.
	Read func(ctx context.Context, to, data []byte) ([]byte, error)
}

// Subject is a topic's keys or values, under one schema.
type Subject struct {
	Topic string
	IsKey bool
	// Schema is Connect's, as its JsonConverter writes it.
	Schema []byte
}

// FromCodec returns the converter for a codec.
func FromCodec(c Codec) Converter { return Converter{form: formCodec, name: " " + c.Name, codec: c} }

func (c Converter) hasSchemas() bool { return c.form == formJSONWithSchema || c.form == formCodec }

// check refuses what c cannot write as Connect would.
func (c Converter) check(root *node) (err error) {
	if root != nil && c.form == formCodec {
		return c.codec.Check([]byte(root.schemaJSON("")))
	}
	root.walk(func(n *node) {
		switch {
		case c.form == formText && (n.kind == "bytes" || n.inner != "" || n.ofConnect()):
			err = cmp.Or(err, fmt.Errorf("the string converter cannot write the field %s as Connect would; use JSON", n.field))
		case c.form == formBytes && (n.kind != "bytes" && n.kind != "string" || n.ofConnect()):
			err = cmp.Or(err, fmt.Errorf("the bytes converter takes a bytea or a string, and not a %s", n.kind))
		}
	})
	return err
}

func (l *layout) checkOutput(r *record) error {
	for _, h := range r.headers {
		if h.ofConnect() || h.inner != "" {
			return fmt.Errorf("the header %s cannot be written as Connect would, because of its type", h.field)
		}
	}
	if r.op != pgsource.OpRead && (l.config.Value.form == formCodec || l.config.Key.form == formCodec) {
		return nil // the others have no other fields, and a codec's check is costly
	}
	return cmp.Or(l.config.Key.check(r.key), l.config.Value.check(r.value))
}

// output has a record's writers, which are made when they are first needed.
type output struct {
	compiled     bool
	writeTopic   writer
	writeHeaders []writer
	// last is the destination of the latest record, and byRow has all, if the row chooses.
	last  *destination
	byRow map[string]*destination
}

// destination is a topic, and how keys and values are written for it.
type destination struct {
	chosenBy, topic string
	key, value      part
}

// part writes a key or a value.
type part struct {
	form    form
	write   writer // nil for a null
	binary  bool
	head    string
	subject Subject
	prepare func(context.Context, Subject) (func(to, value []byte) ([]byte, error), error)
	convert func(to, value []byte) ([]byte, error)
}

// routedMark stands in a schema's name for the value by which a row chooses its topic.
const routedMark = "\x00"

func (c Converter) part(n *node, d *destination, isKey bool) part {
	if n == nil {
		return part{}
	}
	p := part{form: c.form, write: n.compile(), binary: n.kind == "bytes", prepare: c.codec.Prepare}
	if c.hasSchemas() {
		schema := strings.ReplaceAll(n.schemaJSON(""), strings.Trim(quote(routedMark), `"`), strings.Trim(d.chosenBy, `"`))
		if c.form == formCodec {
			p.subject = Subject{Topic: d.topic, IsKey: isKey, Schema: []byte(schema)}
		} else {
			p.head = `{"schema":` + schema + `,"payload":`
		}
	}
	return p
}

// buffers hold a key or a value, and its JSON on the way there.
type buffers struct{ bytes, json []byte }

// make returns the bytes, which are valid until b is used again. A bad record stays JSON, which a codec could not take.
func (p *part) make(ctx context.Context, b *buffers, e *event, rejected bool) (data []byte, err error) {
	switch {
	case p.write == nil:
		return nil, nil
	case p.form == formJSON:
		b.bytes = p.write(reusable(b.bytes), e)
		return b.bytes, nil
	case p.form == formJSONWithSchema:
		b.bytes = append(p.write(append(reusable(b.bytes), p.head...), e), '}')
		return b.bytes, nil
	}
	if b.json = p.write(reusable(b.json), e); jsonscan.IsNull(b.json) {
		return nil, nil
	}
	switch b.bytes = reusable(b.bytes); {
	case rejected:
		return b.json, nil
	case p.form == formCodec:
		if p.convert == nil {
			if p.convert, err = p.prepare(ctx, p.subject); err != nil {
				return nil, err
			}
		}
		if b.bytes, err = p.convert(b.bytes, b.json); err != nil {
			e.change.Reject(err)
			return b.json, nil //nolint:nilerr // the record is a bad one
		}
	case p.binary:
		b.bytes, _ = base64.StdEncoding.AppendDecode(b.bytes, b.json[1:len(b.json)-1]) // it was just written
	default:
		b.bytes = appendJavaText(b.bytes, b.json)
	}
	if b.bytes == nil {
		return []byte{}, nil
	}
	return b.bytes, nil
}

// appendJavaText appends what Java's toString makes of a value.
func appendJavaText(to, value []byte) []byte {
	if !jsonscan.IsObject(value) {
		return jsonscan.AppendText(to, value)
	}
	to = append(to, "Struct{"...)
	for label, member := range jsonscan.Members(value) {
		if !jsonscan.IsNull(member) {
			to = append(appendJavaText(append(jsonscan.AppendText(to, label[:len(label)-1]), '='), member), ',')
		}
	}
	return closeWith(to, '}')
}

// closeWith ends a list in which each item has a comma after it.
func closeWith(to []byte, end byte) []byte {
	if to[len(to)-1] == ',' {
		to = to[:len(to)-1]
	}
	return append(to, end)
}
