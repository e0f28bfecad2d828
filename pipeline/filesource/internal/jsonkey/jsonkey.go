// Package jsonkey takes one field from a JSON object without
// allocating, which encoding/json cannot do. It checks the object's structure
// only as far as finding the field needs.
package jsonkey

import (
	"bytes"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"unicode/utf16"
	"unicode/utf8"
)

var errNotObject = errors.New("the line is not one JSON object, so it has no key field")

// Extractor finds one field. It is not safe for concurrent use.
type Extractor struct {
	field   string
	scratch []byte
}

// New returns an Extractor for the field of this name. A dot in the name is part of a field's
// name where an object has such a field, and otherwise leads into a nested object.
func New(field string) *Extractor { return &Extractor{field: field} }

// Key returns the text of a string, or a number or boolean as it is written.
// The result is valid while line is, and until the next call. Of two fields
// with the same name, the last counts.
func (e *Extractor) Key(line []byte) ([]byte, error) {
	value, ok := e.find(line, e.field)
	switch {
	case !ok:
		return nil, errNotObject
	case value == nil:
		return nil, fmt.Errorf("the key field %q is missing", e.field)
	}
	switch c := value[0]; {
	case c == '"':
		if text, ok := e.unquote(value); ok {
			return text, nil
		}
		return nil, fmt.Errorf("the key field %q has a broken escape", e.field)
	case c == '-' || c >= '0' && c <= '9' || string(value) == "true" || string(value) == "false":
		return value, nil
	case string(value) == "null":
		return nil, fmt.Errorf("the key field %q is null", e.field)
	default:
		return nil, fmt.Errorf("the key field %q is not a string, a number or a boolean", e.field)
	}
}

// find returns the field's value as written, or nil if the object lacks it.
func (e *Extractor) find(object []byte, path string) (value []byte, ok bool) {
	value, ok = e.member(object, path)
	// The longest name wins: a.b.c tries "a.b" before "a".
	for dot := len(path); ok && value == nil; {
		if dot = strings.LastIndexByte(path[:dot], '.'); dot < 0 {
			break
		}
		if inner, _ := e.member(object, path[:dot]); inner != nil && inner[0] == '{' {
			value, ok = e.find(inner, path[dot+1:])
		}
	}
	return value, ok
}

// member returns the value of the object's own field, or nil if it lacks it.
func (e *Extractor) member(b []byte, field string) (found []byte, ok bool) {
	if b, ok = cutByte(b, '{'); !ok {
		return nil, false
	}
	if rest, empty := cutByte(b, '}'); empty {
		return nil, len(rest) == 0
	}
	for more := true; more; b, more = cutByte(b, ',') {
		var name, value []byte
		if name, b = cutValue(b); len(name) == 0 || name[0] != '"' {
			return nil, false
		}
		if b, ok = cutByte(b, ':'); !ok {
			return nil, false
		}
		if value, b = cutValue(b); len(value) == 0 {
			return nil, false
		}
		if text, valid := e.unquote(name); valid && string(text) == field {
			found = value
		}
	}
	b, ok = cutByte(b, '}')
	return found, ok && len(b) == 0
}

// cutByte removes c and the space around it from the start of b.
func cutByte(b []byte, c byte) ([]byte, bool) {
	if b = trimSpace(b); len(b) == 0 || b[0] != c {
		return b, false
	}
	return trimSpace(b[1:]), true
}

func trimSpace(b []byte) []byte {
	for len(b) > 0 && b[0] <= ' ' {
		b = b[1:]
	}
	return b
}

// cutValue splits b after its first value, which is empty if it is cut short.
func cutValue(b []byte) (value, rest []byte) {
	depth := 0
	for i := 0; i < len(b); i++ {
		switch c := b[i]; {
		case c == '"':
			if i = closingQuote(b, i); i < len(b) && depth == 0 {
				return b[:i+1], b[i+1:]
			}
		case c == '{' || c == '[':
			depth++
		case depth == 0 && (c == ',' || c == '}' || c == ']' || c <= ' '):
			return b[:i], b[i:]
		case c == '}' || c == ']':
			if depth--; depth == 0 {
				return b[:i+1], b[i+1:]
			}
		}
	}
	return nil, nil
}

// closingQuote returns where the string that opens at b[i] ends, or len(b).
func closingQuote(b []byte, i int) int {
	for {
		n := bytes.IndexByte(b[i+1:], '"')
		if n < 0 {
			return len(b)
		}
		i += 1 + n
		backslashes := 0
		for b[i-1-backslashes] == '\\' { // the opening quote stops this
			backslashes++
		}
		if backslashes%2 == 0 {
			return i
		}
	}
}

// unquote returns the text of a JSON string, in scratch if it has escapes.
func (e *Extractor) unquote(quoted []byte) ([]byte, bool) {
	b := quoted[1 : len(quoted)-1]
	if bytes.IndexByte(b, '\\') < 0 {
		return b, true
	}
	e.scratch = e.scratch[:0]
	for len(b) > 0 {
		if b[0] != '\\' {
			e.scratch, b = append(e.scratch, b[0]), b[1:]
			continue
		}
		if i := bytes.IndexByte([]byte(`"\/bfnrt`), b[1]); i >= 0 {
			e.scratch, b = append(e.scratch, "\"\\/\b\f\n\r\t"[i]), b[2:]
			continue
		}
		r, rest, ok := cutCodeUnit(b)
		if ok && utf16.IsSurrogate(r) {
			var low rune
			low, rest, _ = cutCodeUnit(rest)
			r = utf16.DecodeRune(r, low)
			ok = r != utf8.RuneError
		}
		if !ok {
			return nil, false
		}
		e.scratch, b = utf8.AppendRune(e.scratch, r), rest
	}
	return e.scratch, true
}

// cutCodeUnit reads an escape of the form \u00e9.
func cutCodeUnit(b []byte) (r rune, rest []byte, ok bool) {
	if len(b) < 6 || b[0] != '\\' || b[1] != 'u' {
		return 0, b, false
	}
	n, err := strconv.ParseUint(string(b[2:6]), 16, 16)
	return rune(n), b[6:], err == nil
}
