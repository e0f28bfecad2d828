package pgformat

import (
	"bytes"
	"encoding/json"
	"errors"
	"iter"
)

var errForeignRecord = errors.New("the record is not in the stream's format")

// stringEnd returns the length of the string that data starts with, or 0 if it has no end.
func stringEnd(data []byte) int {
	for i := 1; i < len(data); i++ {
		switch data[i] {
		case '"':
			return i + 1
		case '\\':
			i++
		}
	}
	return 0
}

// valueEnd returns the length of the JSON value that data starts with. It checks nothing,
// which makes it ten times as fast as encoding/json.
func valueEnd(data []byte) int {
	for i, depth := 0, 0; i < len(data); i++ {
		switch data[i] {
		case '"':
			i += max(0, stringEnd(data[i:])-1)
		case '{', '[':
			depth++
		case '}', ']':
			if depth--; depth < 0 {
				return i
			}
		case ',':
			if depth == 0 {
				return i
			}
		}
	}
	return len(data)
}

// members yields the label, as in "name":, and the value of each member of the object that
// data starts with. The object has no spaces between its members.
func members(data []byte) iter.Seq2[[]byte, []byte] {
	return func(yield func(label, value []byte) bool) {
		for len(data) > 1 && (data[0] == '{' || data[0] == ',') && data[1] == '"' {
			start := stringEnd(data[1:]) + 2
			if start > len(data) || data[start-1] != ':' {
				return
			}
			end := start + valueEnd(data[start:])
			if !yield(data[1:start], data[start:end]) {
				return
			}
			data = data[end:]
		}
	}
}

// member returns the value that has a label in an object, or nil.
func member(object []byte, label string) []byte {
	for l, value := range members(object) {
		if string(l) == label {
			return value
		}
	}
	return nil
}

func isObject(data []byte) bool { return len(data) > 1 && data[0] == '{' }

func isNull(data []byte) bool { return string(data) == "null" }

// appendKnown appends the members of an object that are not null.
func appendKnown(to, object []byte) []byte {
	for label, value := range members(object) {
		if !isNull(value) {
			to = append(append(append(to, label...), value...), ',')
		}
	}
	return to
}

// unwrap splits what Connect writes with schemas. Other JSON is all payload.
func unwrap(data []byte) (schema, payload []byte) {
	if rest, wrapped := bytes.CutPrefix(data, []byte(`{"schema":{"type":`)); wrapped {
		// No string has a bare quote, and a schema has no member of this name.
		if end := bytes.Index(rest, []byte(`},"payload":`)); end >= 0 && data[len(data)-1] == '}' {
			end += len(data) - len(rest) + 1
			return data[len(`{"schema":`):end], data[end+len(`,"payload":`) : len(data)-1]
		}
	}
	return nil, data
}

// textOf returns what a JSON string holds, or any other value as it is.
func textOf(value []byte) []byte {
	if len(value) < 2 || value[0] != '"' {
		return value
	}
	if bytes.IndexByte(value, '\\') < 0 {
		return value[1 : len(value)-1]
	}
	var text string
	_ = json.Unmarshal(value, &text) // what is not JSON has no text
	return []byte(text)
}
