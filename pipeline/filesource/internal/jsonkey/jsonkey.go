// Package jsonkey takes one field from a JSON object without allocating. It checks the object's structure
// only as far as finding the field needs.
package jsonkey

import (
	"bytes"
	"errors"
	"fmt"
	"strings"

	"github.com/buger/jsonparser"
)

var errNotObject = errors.New("the line is not one JSON object, so it has no key field")

// Extractor finds one field. It is not safe for concurrent use.
type Extractor struct {
	field   string
	scratch [256]byte
}

// New returns an Extractor for the field of this name. A dot in the name is part of a field's
// name where an object has such a field, and otherwise leads into a nested object.
func New(field string) *Extractor { return &Extractor{field: field} }

// Key returns the text of a string, or a number or boolean as it is written.
// The result is valid while line is, and until the next call. Of two fields
// with the same name, the last counts.
func (e *Extractor) Key(line []byte) ([]byte, error) {
	value, kind, ok := find(line, e.field)
	switch {
	case !ok:
		return nil, errNotObject
	case kind == jsonparser.NotExist:
		return nil, fmt.Errorf("the key field %q is missing", e.field)
	case kind == jsonparser.Null:
		return nil, fmt.Errorf("the key field %q is null", e.field)
	case kind == jsonparser.Number, kind == jsonparser.Boolean:
		return value, nil
	case kind != jsonparser.String:
		return nil, fmt.Errorf("the key field %q is not a string, a number or a boolean", e.field)
	}
	text, err := jsonparser.Unescape(value, e.scratch[:])
	if err != nil {
		return nil, fmt.Errorf("the key field %q has a broken escape", e.field)
	}
	return text, nil
}

func find(object []byte, path string) (value []byte, kind jsonparser.ValueType, ok bool) {
	value, kind, ok = member(object, path)
	// The longest name wins: a.b.c tries "a.b" before "a".
	for dot := len(path); ok && kind == jsonparser.NotExist; {
		if dot = strings.LastIndexByte(path[:dot], '.'); dot < 0 {
			break
		}
		if inner, innerKind, _ := member(object, path[:dot]); innerKind == jsonparser.Object {
			value, kind, ok = find(inner, path[dot+1:])
		}
	}
	return value, kind, ok
}

// member returns one of the object's own fields.
func member(object []byte, field string) (found []byte, kind jsonparser.ValueType, ok bool) {
	end := bytes.IndexByte(object, '{') + 1
	err := jsonparser.ObjectEach(object, func(name, value []byte, valueKind jsonparser.ValueType, offset int) error {
		if end = offset; string(name) == field {
			found, kind = value, valueKind
		}
		return nil
	})
	if errors.Is(err, jsonparser.UnknownValueTypeError) { // such as the NaN that Python writes, which Get passes over
		found, kind, _, err = jsonparser.Get(object, field)
		return found, kind, err == nil || errors.Is(err, jsonparser.KeyPathNotFoundError)
	}
	return found, kind, err == nil && string(bytes.TrimSpace(object[end:])) == "}"
}
