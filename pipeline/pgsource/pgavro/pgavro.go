// Package pgavro writes the keys and values of package pgformat in Avro, through a schema
// registry. It has Confluent's wire format and subject names, and the schemas that Connect's
// Avro converters derive from Debezium's.
//
// A schema is registered before its first record. An outage of the registry is a RETRIABLE
// error, a refusal of the credentials is AUTH, and an incompatible schema is FATAL. None of
// them makes a bad record.
package pgavro

import (
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"reflect"
	"sync"

	"github.com/twmb/avro"
	"github.com/twmb/franz-go/pkg/sr"

	"github.com/pawl/pawl/classify"
	"github.com/pawl/pawl/pipeline/pgsource/internal/jsonscan"
	"github.com/pawl/pawl/pipeline/pgsource/pgformat"
)

// Option adjusts a converter.
type Option func(*codec)

// WithoutRegistering only looks schemas up, as auto.register.schemas=false does. One that the
// registry lacks stops the stream.
func WithoutRegistering() Option { return func(c *codec) { c.lookUp = true } }

// Converter returns the converter for a registry. Any number of formats may share it.
func Converter(registry *sr.Client, opts ...Option) pgformat.Converter {
	c := &codec{registry: registry, plans: map[uint32]*plan{}}
	for _, opt := range opts {
		opt(c)
	}
	return pgformat.Converter{Name: "avro", Prepare: c.prepare, Read: c.read, Check: func(schema []byte) error {
		_, _, err := translate(schema)
		return err
	}}
}

type codec struct {
	registry *sr.Client
	lookUp   bool

	mu    sync.Mutex
	plans map[uint32]*plan // by id; nil for a schema that pawl could not have registered
}

const (
	// headerBytes are a zero, and the schema's id.
	headerBytes = 5
	// maxCached keeps tables that come and go from filling memory.
	maxCached = 1 << 12
)

func (c *codec) prepare(ctx context.Context, topic string, isKey bool, connect []byte) (pgformat.Convert, error) {
	text, schema, err := translate(connect)
	if err != nil {
		return nil, fatal("avro_schema", err)
	}
	p, err := newPlan(schema.Root(), map[string]plan{})
	if err != nil {
		return nil, fatal("avro_schema", err)
	}
	id, err := c.register(ctx, topic, isKey, text, schema)
	return func(to, value []byte) ([]byte, error) {
		if jsonscan.IsNull(value) {
			return nil, nil
		}
		to, rest := p.toAvro(binary.BigEndian.AppendUint32(append(to, 0), uint32(id)), value)
		if rest == nil || len(rest) > 0 {
			return to, errMisfit
		}
		return to, nil
	}, err
}

func status(err error) int {
	if e, ok := errors.AsType[*sr.ResponseError](err); ok {
		return e.StatusCode
	}
	return 0
}

// isMissing tells the registry's own 404, which has a code, from that of a proxy whose registry is down.
func isMissing(err error) bool {
	e, ok := errors.AsType[*sr.ResponseError](err)
	return ok && e.StatusCode == http.StatusNotFound && e.ErrorCode != 0
}

const latest = -1

func (c *codec) register(ctx context.Context, topic string, isKey bool, text string, schema *avro.Schema) (id int, err error) {
	subject := topic + "-value"
	if isKey {
		subject = topic + "-key"
		// The id is a part of the key, so another id would move each key to another partition.
		last, err := c.registry.SchemaByVersion(ctx, subject, latest)
		if err == nil && alike(last.Schema.Schema, text) {
			return last.ID, nil
		}
		if err != nil && !isMissing(err) {
			return 0, registryError("read the subject "+subject, err)
		}
	}
	if c.lookUp {
		var found sr.SubjectSchema
		if found, err = c.registry.LookupSchema(ctx, subject, sr.Schema{Schema: text}); isMissing(err) {
			return 0, fatal("avro_schema", fmt.Errorf("the subject %s lacks this schema, and pawl is set not to register it; register it, and start again: %s", subject, text))
		}
		id = found.ID
	} else {
		id, err = c.registry.RegisterSchema(ctx, subject, sr.Schema{Schema: text}, -1, -1)
	}
	switch {
	case err == nil && id <= 0:
		err = errors.New("its answer has no id")
	case status(err) == http.StatusConflict:
		return 0, c.incompatible(ctx, subject, schema)
	case status(err) == http.StatusUnprocessableEntity:
		return 0, fatal("avro_schema", fmt.Errorf("the registry refuses the schema for the subject %s; if a name is at fault, set schema.name.adjustment.mode to avro: %w", subject, err))
	}
	return id, registryError("register a schema for the subject "+subject, err)
}

// alike reports whether two schemas differ at most in their defaults, which no record's bytes depend on.
func alike(a, b string) bool {
	var strip func(value any)
	strip = func(value any) {
		switch value := value.(type) {
		case map[string]any:
			delete(value, "default")
			delete(value, "connect.default")
			for name, member := range value {
				strip(member)
				if inner, ok := member.(map[string]any); ok && name == "type" && len(inner) == 1 {
					value[name] = inner["type"]
				}
			}
		case []any:
			for _, element := range value {
				strip(element)
			}
		}
	}
	var values [2]any
	for i, text := range []string{a, b} {
		if json.Unmarshal([]byte(text), &values[i]) != nil {
			return false
		}
		strip(values[i])
	}
	return reflect.DeepEqual(values[0], values[1])
}

// incompatible finds the field at fault by itself, since registries differ in what they say.
func (c *codec) incompatible(ctx context.Context, subject string, schema *avro.Schema) error {
	cause := "with an earlier version"
	if last, err := c.registry.SchemaByVersion(ctx, subject, latest); err == nil {
		if old, err := parse(last.Schema.Schema); err == nil {
			for _, err := range []error{avro.CheckCompatibility(schema, old), avro.CheckCompatibility(old, schema)} {
				if e, ok := errors.AsType[*avro.CompatibilityError](err); ok {
					cause = fmt.Sprintf("with version %d at the column %s (%s)", last.Version, e.Path, e.Detail)
				}
			}
		}
	}
	return fatal("avro_incompatible", fmt.Errorf("its new schema for the subject %s is incompatible %s. Once its consumers are ready for that, "+
		`set the subject's compatibility to NONE (PUT /config/%[1]s with {"compatibility":"NONE"}), and start again; the stream goes on where it stopped`, subject, cause))
}

func fatal(code string, err error) error {
	return classify.WithVerdict(err, classify.Verdict{Disposition: classify.Fatal, Code: code})
}

func registryError(doing string, err error) error {
	if err == nil {
		return nil
	}
	err = fmt.Errorf("schema registry: %s: %w", doing, err)
	if status(err) == 0 && classify.Classify(err).Disposition == classify.Unknown || status(err) == http.StatusNotFound && !isMissing(err) {
		return classify.WithVerdict(err, classify.Verdict{Category: classify.SourceRead, Disposition: classify.Retriable, Code: "registry_unavailable"})
	}
	return err
}

func (c *codec) read(ctx context.Context, to, data []byte) ([]byte, error) {
	if len(data) < headerBytes || data[0] != 0 {
		return to, pgformat.ErrForeignRecord
	}
	id := binary.BigEndian.Uint32(data[1:])
	c.mu.Lock()
	p, known := c.plans[id]
	c.mu.Unlock()
	if !known {
		schema, err := c.registry.SchemaByID(ctx, int(id))
		if err == nil && schema.Schema == "" {
			err = errors.New("its answer has no schema")
		}
		if err != nil && !isMissing(err) {
			return to, registryError(fmt.Sprint("read the schema ", id), err)
		}
		if parsed, err := parse(schema.Schema); err == nil {
			if made, err := newPlan(parsed.Root(), map[string]plan{}); err == nil {
				p = &made
			}
		}
		c.mu.Lock()
		if len(c.plans) >= maxCached {
			clear(c.plans)
		}
		c.plans[id] = p
		c.mu.Unlock()
	}
	if p == nil {
		return to, pgformat.ErrForeignRecord
	}
	in := input{data: data[headerBytes:]}
	if to = p.toJSON(to, &in); in.short || len(in.data) > 0 {
		return to, pgformat.ErrForeignRecord
	}
	return to, nil
}
