package jsonkey

import (
	"encoding/json"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var keys = map[string]string{
	`{"id":"a"}`:                                 "a",
	` { "x" : [1, {"id": 2}] , "id" : 7 } `:      "7",
	`{"x":"\"id\":\\","id":-1.50e3}`:             "-1.50e3",
	`{"id":12345678901234567890123}`:             "12345678901234567890123",
	`{"x":NaN,"y":{"id":1},"id":2,"z":Infinity}`: "2",
	`{"id":true}`:                                "true",
	`{"id":""}`:                                  "",
	`{"id":1,"id":2}`:                            "2",
	`{"\u0069d":"\u00e9\n\/\ud83d\ude00"}`:       "é\n/😀",
}

func TestKey(t *testing.T) {
	e := New("id")
	for line, want := range keys {
		key, err := e.Key([]byte(line))
		require.NoError(t, err, line)
		assert.NotNil(t, key, "an empty key is not a null key")
		assert.Equal(t, want, string(key), line)

		b := []byte(line)
		escapedNames := strings.Count(line, `\u0069d`)
		assert.LessOrEqual(t, testing.AllocsPerRun(5, func() { _, _ = e.Key(b) }), float64(escapedNames), line)
	}
}

func TestNestedKey(t *testing.T) {
	e := New("a.b.c")
	for line, want := range map[string]string{
		`{"a":{"b":{"c":1}}}`:                     "1",
		`{"a":{"b":{"c":1}},"a.b.c":2}`:           "2",
		`{"a":{"b":{"c":1}},"a.b":{"c":3}}`:       "3",
		`{"a.b":{"x":0},"a":{"b.c":"four"}}`:      "four",
		`{"a.b":7, "a" : { "b" : { "c" : 5 } } }`: "5",
	} {
		b := []byte(line)
		key, err := e.Key(b)
		require.NoError(t, err, line)
		assert.Equal(t, want, string(key), line)
		assert.Zero(t, testing.AllocsPerRun(5, func() { _, _ = e.Key(b) }), line)
	}
	for _, line := range []string{`{"a":{"c":1}}`, `{"a":[{"b":{"c":1}}]}`, `{"a":"{\"b.c\":1}"}`, `{"b":{"c":1}}`} {
		_, err := e.Key([]byte(line))
		assert.ErrorContains(t, err, `"a.b.c" is missing`, line)
	}
}

func TestLineWithoutAKeyNamesTheCauseButNoContent(t *testing.T) {
	for line, cause := range map[string]string{
		`{}`:                       "is missing",
		`{"x":{"id":"secret"}}`:    "is missing",
		`{"ID":"secret"}`:          "is missing",
		`{"id":null}`:              "is null",
		`{"id":["secret"]}`:        "not a string",
		`{"id":"secret\x"}`:        "broken escape",
		`secret`:                   "not one JSON object",
		`[{"id":1}]`:               "not one JSON object",
		`{"id":1,"x":"secret`:      "not one JSON object",
		`{"id":1,}`:                "not one JSON object",
		`{"id":1}{"id":"secret"}`:  "not one JSON object",
		`{"id":1, "x":"secret\"}`:  "not one JSON object",
		`{"id":1, "x":["secret" }`: "not one JSON object",
	} {
		_, err := New("id").Key([]byte(line))
		require.ErrorContains(t, err, cause, line)
		assert.NotContains(t, err.Error(), "secret")
	}
}

func FuzzKeyAgreesWithEncodingJSON(f *testing.F) {
	for line := range keys {
		f.Add(line)
	}
	f.Fuzz(func(t *testing.T, line string) {
		key, err := New("id").Key([]byte(line))
		var object map[string]json.RawMessage
		if !utf8.ValidString(line) || json.Unmarshal([]byte(line), &object) != nil {
			return
		}
		want := string(object["id"])
		if want == "" || strings.ContainsAny(want[:1], "n[{") {
			require.Error(t, err)
			return
		}
		if want[0] == '"' {
			require.NoError(t, json.Unmarshal(object["id"], &want))
		}
		if !strings.ContainsRune(want, utf8.RuneError) {
			require.NoError(t, err)
			require.Equal(t, want, string(key))
		}
	})
}

func FuzzNestedKeyAgreesWithTheInnerObject(f *testing.F) {
	for line := range keys {
		f.Add(line)
	}
	f.Fuzz(func(t *testing.T, inner string) {
		got, err := New("user.id").Key([]byte(`{"user":` + inner + `}`))
		if json.Valid([]byte(inner)) {
			want, wantErr := New("id").Key([]byte(inner))
			require.Equal(t, wantErr == nil, err == nil)
			require.Equal(t, want, got)
		}
	})
}
