package pgformat

import (
	"bytes"
	"encoding/base64"
	"encoding/hex"
	"math"
	"slices"
	"strconv"

	"github.com/pawl/pawl/pipeline/pgsource/internal/jsonscan"
)

// appender appends the JSON for a value in PostgreSQL's text form.
//
// Nothing here goes through encoding/json. Keys must have Debezium's very bytes, or they
// would land in other partitions, and no column may cost an allocation.
type appender func(to, text []byte) []byte

func appendVerbatim(to, text []byte) []byte { return append(to, text...) }

func appendBool(to, text []byte) []byte {
	return strconv.AppendBool(to, len(text) > 0 && (text[0] == 't' || text[0] == '1'))
}

func appendString(to, text []byte) []byte { return jsonscan.AppendString(to, text) }

func textOf(value []byte) []byte { return jsonscan.AppendText([]byte{}, value) }

func quote(text string) string { return string(jsonscan.AppendString(nil, []byte(text))) }

func appendBase64(to, data []byte) []byte {
	return append(base64.StdEncoding.AppendEncode(append(to, '"'), data), '"')
}

// appendBytea turns hex into base64 a piece at a time, so that a large value is not held a third time.
func appendBytea(to, text []byte) []byte {
	var piece [3 * 64]byte
	to = append(to, '"')
	for text = bytes.TrimPrefix(text, []byte(`\x`)); len(text) > 0; {
		size := min(len(text), 2*len(piece))
		n, _ := hex.Decode(piece[:], text[:size]) // the server wrote it
		to, text = base64.StdEncoding.AppendEncode(to, piece[:n]), text[size:]
	}
	return append(to, '"')
}

func appendURLSafe(to, text []byte) []byte {
	start := len(to)
	to = appendBytea(to, text)
	for i := start; i < len(to); i++ {
		switch to[i] {
		case '+':
			to[i] = '-'
		case '/':
			to[i] = '_'
		}
	}
	return to
}

func appendHex(to, text []byte) []byte { return appendString(to, bytes.TrimPrefix(text, []byte(`\x`))) }

// quoted returns the appender that writes as a string what f writes, which needs no escapes.
func quoted(f appender) appender {
	return func(to, text []byte) []byte { return append(f(append(to, '"'), text), '"') }
}

// isSpecial reports whether a number's text is NaN or an infinity.
func isSpecial(text []byte) bool { return len(text) == 0 || text[len(text)-1] > '9' }

// appendNumber keeps a number's digits, and quotes what JSON has no number for.
func appendNumber(to, text []byte) []byte {
	if isSpecial(text) {
		return appendString(to, text)
	}
	return append(to, text...)
}

func javaFloat(bits int) appender {
	exactDigits := map[int]int{32: 6, 64: 15}[bits]
	return func(to, text []byte) []byte {
		if isJavaFloat(text, exactDigits) {
			return append(to, text...)
		}
		f, _ := strconv.ParseFloat(string(text), bits) // the server wrote it
		return appendJavaFloat(to, f, bits)
	}
}

// isJavaFloat reports whether Java would write the same text, as for most numbers that people enter.
// Text with no more digits than a float holds exactly is the shortest for its float.
func isJavaFloat(text []byte, exactDigits int) bool {
	text = bytes.TrimPrefix(text, []byte("-"))
	point := bytes.IndexByte(text, '.')
	if point < 1 || point > 7 || len(text) > exactDigits+1 || text[0] == '0' || text[len(text)-1]-'1' > 8 {
		return false
	}
	_, rest := leadingInt(text[point+1:])
	return len(rest) == 0
}

// appendJavaFloat writes f as Java does: 100.0, 1.0E7, 1.0E-4.
func appendJavaFloat(to []byte, f float64, bits int) []byte {
	start := len(to)
	switch size := math.Abs(f); {
	case math.IsNaN(f):
		return append(to, `"NaN"`...)
	case math.IsInf(f, 1):
		return append(to, `"Infinity"`...)
	case math.IsInf(f, -1):
		return append(to, `"-Infinity"`...)
	case f == 0 || size >= 1e-3 && size < 1e7:
		if to = strconv.AppendFloat(to, f, 'f', -1, bits); bytes.IndexByte(to[start:], '.') < 0 {
			to = append(to, ".0"...)
		}
		return to
	}
	// Java takes a second digit where it would have only one, which is 0 except among the smallest floats.
	to = strconv.AppendFloat(to, f, 'E', -1, bits)
	e := start + bytes.IndexByte(to[start:], 'E') + 1
	if bytes.IndexByte(to[start:], '.') < 0 {
		if math.Abs(f) > 1e-37 {
			to = slices.Insert(to, e-1, '.', '0')
		} else {
			to = strconv.AppendFloat(to[:start], f, 'E', 1, bits)
		}
		e += len(".0")
	}
	exponent, _ := leadingInt(to[e:])
	return strconv.AppendInt(to[:e], exponent, 10)
}

// leadingInt parses a sign, if there is one, and digits.
func leadingInt(text []byte) (n int64, rest []byte) {
	negative := len(text) > 0 && text[0] == '-'
	if negative || len(text) > 0 && text[0] == '+' {
		text = text[1:]
	}
	for ; len(text) > 0 && text[0]-'0' <= 9; text = text[1:] {
		n = 10*n + int64(text[0]-'0')
	}
	if negative {
		n = -n
	}
	return n, text
}

// unquote reads a string in double quotes with backslash escapes into buffer.
func unquote(buffer, text []byte) (value, rest []byte) {
	value = buffer[:0]
	for i := 1; i < len(text); i++ {
		switch {
		case text[i] == '"':
			return value, text[i+1:]
		case text[i] == '\\' && i+1 < len(text):
			i++
		}
		value = append(value, text[i])
	}
	return value, nil
}

// arrayOf returns the appender for arrays.
func arrayOf(element appender, delimiter byte) appender {
	var buffer []byte
	return func(to, text []byte) []byte {
		text = text[max(0, bytes.IndexByte(text, '{')):] // after the bounds, as in [0:1]={1,2}
		for len(text) > 0 {
			switch c := text[0]; c {
			case '{':
				to, text = append(to, '['), text[1:]
			case '}':
				to, text = append(to, ']'), text[1:]
			case delimiter:
				to, text = append(to, ','), text[1:]
			case '"':
				buffer, text = unquote(buffer, text)
				to = element(to, buffer)
			default:
				end := 0
				for end < len(text) && text[end] != delimiter && text[end] != '}' {
					end++
				}
				if string(text[:end]) == "NULL" {
					to = append(to, "null"...)
				} else {
					to = element(to, text[:end])
				}
				text = text[end:]
			}
		}
		buffer = reusable(buffer)
		return to
	}
}

// appendHstore appends an object for text such as "a"=>"1", "b"=>NULL.
func appendHstore(to, text []byte) []byte {
	var buffer []byte
	to = append(to, '{')
	for len(text) > 0 {
		switch text[0] {
		case '"':
			buffer, text = unquote(buffer, text)
			to = appendString(to, buffer)
			continue
		case '>':
			to = append(to, ':')
		case 'N':
			to = append(to, "null"...)
		case ',':
			to = append(to, ',')
		}
		text = text[1:]
	}
	return append(to, '}')
}

// reusable empties a buffer, and lets go of one that a large value has blown up.
func reusable(buffer []byte) []byte {
	if cap(buffer) > 4<<20 {
		return nil
	}
	return buffer[:0]
}

// checkFlat adds to the check of an array's elements that it has one dimension, as its schema says.
func checkFlat(elements func([]byte) string) func([]byte) string {
	return func(text []byte) string {
		if bytes.HasPrefix(text[bytes.IndexByte(text, '{')+1:], []byte("{")) {
			return "an array of arrays"
		}
		if elements == nil {
			return ""
		}
		return elements(text)
	}
}
