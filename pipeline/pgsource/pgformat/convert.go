package pgformat

import (
	"bytes"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"slices"

	"github.com/pawl/pawl/pipeline/pgsource/internal/jsonscan"
)

// Converter turns keys or values into bytes, as a converter of Kafka Connect does. Its zero value is
// JSON without schemas. Every other starts from that JSON, and from a schema as Connect's JsonConverter writes it.
type Converter struct {
	// DefaultForNull writes a column's default in the place of a null, as Connect's converters do
	// unless they are told not to. A consumer then cannot tell the two apart.
	DefaultForNull bool
	// DecimalNumbers is the JSON converter's decimal.format=NUMERIC: a decimal with a fixed scale is a number.
	DecimalNumbers bool

	// Name changes when the bytes would.
	Name string
	// Check, if set, refuses a schema that cannot be written. It does no I/O.
	Check func(schema []byte) error
	// Prepare is called before the first record of a schema in a topic, and its error stops the stream.
	Prepare func(ctx context.Context, topic string, isKey bool, schema []byte) (Convert, error)
	// Read is the reverse of a Convert, for a record under any schema.
	Read func(ctx context.Context, to, data []byte) ([]byte, error)

	// refuses is set for the converters that write no schema, and cannot be read back as JSON.
	refuses func(n *node) bool
}

// Convert appends the bytes for a value's JSON, or returns nil for no bytes at all. Its error makes a bad record.
type Convert func(to, value []byte) ([]byte, error)

// ErrForeignRecord is what Read and Parse return for a record that their format could not have made.
var ErrForeignRecord = errors.New("the record is not in the stream's format")

// JSON is Connect's JsonConverter, with or without schemas.enable.
func JSON(schemas bool) Converter {
	if !schemas {
		return Converter{}
	}
	return Converter{
		Name: "schema",
		Prepare: func(_ context.Context, _ string, _ bool, schema []byte) (Convert, error) {
			head := `{"schema":` + string(schema) + `,"payload":`
			return func(to, value []byte) ([]byte, error) { return append(append(append(to, head...), value...), '}'), nil }, nil
		},
		Read: func(_ context.Context, to, data []byte) ([]byte, error) {
			if schema, payload := unwrap(data); schema != nil {
				return append(to, payload...), nil
			}
			return to, ErrForeignRecord
		},
	}
}

// unwrap splits what Connect writes with schemas. Other JSON is all payload.
func unwrap(data []byte) (schema, payload []byte) {
	// No string has a bare quote, and a schema has no member of this name.
	head, payload, found := bytes.Cut(data, []byte(`},"payload":`))
	if !found || !bytes.HasPrefix(head, []byte(`{"schema":{"type":`)) || !bytes.HasSuffix(payload, []byte("}")) {
		return nil, data
	}
	return data[len(`{"schema":`) : len(head)+1], payload[:len(payload)-1]
}

// String is Connect's StringConverter. It writes a struct as Struct{id=1}. A table is refused
// if that needs bytes, an array, a decimal or one of Connect's times, whose text is Java's own.
func String() Converter {
	return Converter{Name: "string", Prepare: prepareText, refuses: func(n *node) bool {
		return n.kind == "bytes" || n.kind == "array" || n.kind == "map" || n.column != nil && n.fields != nil || n.ofConnect()
	}}
}

// Bytes writes a bytea's bytes, or a string's. It is for an outbox.
func Bytes() Converter {
	return Converter{Name: "bytes", Prepare: prepareText, refuses: func(n *node) bool { return n.kind != "bytes" && n.kind != "string" || n.ofConnect() }}
}

func prepareText(_ context.Context, _ string, _ bool, schema []byte) (Convert, error) {
	binary := bytes.HasPrefix(schema, []byte(`{"type":"bytes"`))
	return func(to, value []byte) ([]byte, error) {
		switch to = slices.Grow(to, 1); { // so that an empty value is not nil
		case jsonscan.IsNull(value):
			return nil, nil
		case binary:
			return base64.StdEncoding.AppendDecode(to, value[1:len(value)-1])
		}
		return appendJavaText(to, value), nil
	}, nil
}

// appendJavaText appends what Java's toString makes of a value.
func appendJavaText(to, value []byte) []byte {
	if !jsonscan.IsObject(value) {
		return jsonscan.AppendText(to, value)
	}
	to = append(to, "Struct{"...)
	for label, member := range jsonscan.Members(value) {
		if !jsonscan.IsNull(member) {
			to = append(appendJavaText(append(jsonscan.AppendText(to, label), '='), member), ',')
		}
	}
	return jsonscan.Close(to, '}')
}

func (c *Converter) isText() bool     { return c.refuses != nil }
func (c *Converter) hasSchemas() bool { return c.Prepare != nil && !c.isText() }

// check refuses what c cannot write as Connect would.
func (c *Converter) check(root *node) error {
	if root != nil && c.Check != nil {
		return c.Check(root.appendSchema(nil, nil, false))
	}
	for n := range root.all {
		if c.isText() && c.refuses(n) {
			return fmt.Errorf("the %s converter cannot write the field %s, of type %s, as Connect would; use JSON", c.Name, n.field, n.kind)
		}
	}
	return nil
}

// converting is a format's converter of keys or of values, with what it keeps from one record to the next.
type converting struct {
	Converter
	isKey         bool
	prepared      map[[2]string]Convert // by topic and schema
	preparedBytes int
	json, bytes   []byte
}

// part writes one kind of record's key or value. Its zero value writes none.
type part struct {
	node  *node
	write writer
	// varies says that the schema depends on the event. convert is for the latest topic and schema.
	varies        bool
	topic, schema string
	convert       Convert
}

func newPart(root *node) part {
	if root == nil {
		return part{}
	}
	return part{node: root, write: root.compile(), varies: slices.ContainsFunc(slices.Collect(root.all), func(n *node) bool { return n.vary != nil })}
}

// make returns bytes that are valid until c is used again. A bad record stays JSON, which a converter might not take.
func (c *converting) make(ctx context.Context, p *part, topic string, e *event) (_ []byte, err error) {
	if p.write == nil {
		return nil, nil
	}
	if c.json = p.write(reusable(c.json), e); c.Prepare == nil || e.rejected || topic == "" {
		return c.json, nil
	}
	if p.convert == nil || p.topic != topic || p.varies {
		if p.convert == nil || p.varies {
			c.bytes = p.node.appendSchema(reusable(c.bytes), e, false)
			p.schema = string(c.bytes)
		}
		if p.convert, err = c.prepare(ctx, topic, p.schema); err != nil {
			return nil, err
		}
		p.topic = topic
	}
	if c.bytes, err = p.convert(reusable(c.bytes), c.json); err != nil {
		e.change.Reject(err)
		return c.json, nil //nolint:nilerr // the record is a bad one
	}
	return c.bytes, nil
}

func (c *converting) prepare(ctx context.Context, topic, schema string) (Convert, error) {
	convert, known := c.prepared[[2]string{topic, schema}]
	if known {
		return convert, nil
	}
	var err error
	if c.Check != nil { // the table has passed, but a schema that a row chooses may not
		err = c.Check([]byte(schema))
	}
	if err != nil {
		convert = func(to, _ []byte) ([]byte, error) { return to, err }
	} else if convert, err = c.Prepare(ctx, topic, c.isKey, []byte(schema)); err != nil {
		return nil, err
	}
	if c.preparedBytes += len(schema); c.preparedBytes > 16<<20 { // payloads can have any number of schemas, of any size
		c.prepared, c.preparedBytes = nil, len(schema)
	}
	c.prepared = remember(c.prepared, [2]string{topic, schema}, convert)
	return convert, nil
}

// read returns the JSON of a key or a value, which is valid until c is used again. Text stays as it is.
func (c *converting) read(ctx context.Context, data []byte) (_ []byte, err error) {
	if c.Read == nil {
		return data, nil
	}
	c.json, err = c.Read(ctx, reusable(c.json), data)
	return c.json, err
}
