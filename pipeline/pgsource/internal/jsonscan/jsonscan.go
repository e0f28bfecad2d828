// Package jsonscan takes apart JSON that has no spaces between its tokens, as pawl's formats
// and Kafka Connect write it. It runs for every record, so it checks nothing and allocates
// nothing. Given other text, it returns something useless but does not panic.
package jsonscan

import (
	"encoding/binary"
	"iter"
	"slices"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/buger/jsonparser"
)

func stringEnd(data []byte) int {
	for i := 1; i < len(data); i++ {
		switch data[i] {
		case '"':
			return i + 1
		case '\\':
			i++
		}
	}
	return len(data)
}

// End returns the length of the value that data starts with.
func End(data []byte) int {
	for i, depth := 0, 0; i < len(data); i++ {
		switch data[i] {
		case '"':
			if i += stringEnd(data[i:]) - 1; depth == 0 {
				return i + 1
			}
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

// Members yields the name, in its quotes, and the value of each member of the object that data starts with.
func Members(data []byte) iter.Seq2[[]byte, []byte] {
	return func(yield func(label, value []byte) bool) {
		for len(data) > 1 && (data[0] == '{' || data[0] == ',') && data[1] == '"' {
			start := stringEnd(data[1:]) + 2
			if start > len(data) || data[start-1] != ':' {
				return
			}
			end := start + End(data[start:])
			if !yield(data[1:start-1], data[start:end]) {
				return
			}
			data = data[end:]
		}
	}
}

// Member returns the value that has a name, in its quotes, in an object, or nil.
func Member(object []byte, label string) []byte {
	for l, value := range Members(object) {
		if string(l) == label {
			return value
		}
	}
	return nil
}

// Elements yields the values of the array that data starts with.
func Elements(data []byte) iter.Seq[[]byte] {
	return func(yield func([]byte) bool) {
		for len(data) > 1 && (data[0] == '[' || data[0] == ',') && data[1] != ']' {
			end := 1 + End(data[1:])
			if !yield(data[1:end]) {
				return
			}
			data = data[end:]
		}
	}
}

// IsObject reports whether data starts with an object.
func IsObject(data []byte) bool { return len(data) > 1 && data[0] == '{' }

// IsNull reports whether data starts with null.
func IsNull(data []byte) bool { return len(data) >= len("null") && data[0] == 'n' }

// AppendText appends what a string holds, or any other value as it is.
func AppendText(to, value []byte) []byte {
	if len(value) < 2 || value[0] != '"' {
		return append(to, value...)
	}
	value, to = value[1:len(value)-1], slices.Grow(to, len(value))
	if text, err := jsonparser.Unescape(value, to[len(to):cap(to)]); err == nil {
		value = text
	}
	return append(to, value...)
}

// escapes has 0 for a byte that stands for itself in a string, and otherwise the letter after its backslash.
var escapes = func() (table [256]byte) {
	for c := range table {
		if c < ' ' || c >= 0xf0 {
			table[c] = 'u'
		}
	}
	table['"'], table['\\'], table['\b'], table['\t'], table['\n'], table['\f'], table['\r'] = '"', '\\', 'b', 't', 'n', 'f', 'r'
	return table
}()

// plainPrefix returns a length up to which text is ASCII that needs no escape. It tests eight bytes at a time.
func plainPrefix(text []byte) (n int) {
	const ones, highBits = 0x0101010101010101, 0x8080808080808080
	for ; n+8 <= len(text); n += 8 {
		// Subtracting sets the high bit of a byte that is below what is subtracted.
		w := binary.LittleEndian.Uint64(text[n:])
		if (w|(w-ones*' ')|((w^ones*'"')-ones)|((w^ones*'\\')-ones))&highBits != 0 {
			break
		}
	}
	return n
}

// AppendString is the reverse of AppendText. It escapes as Kafka Connect does, with surrogate pairs beyond U+FFFF.
func AppendString(to, text []byte) []byte {
	to = append(to, '"')
	start := 0
	for i := plainPrefix(text); i < len(text); i++ {
		letter := escapes[text[i]]
		if letter == 0 {
			continue
		}
		to = append(to, text[start:i]...)
		switch r, size := utf8.DecodeRune(text[i:]); {
		case letter != 'u':
			to = append(to, '\\', letter)
		case r > 0xffff:
			high, low := utf16.EncodeRune(r)
			to, i = appendCodeUnit(appendCodeUnit(to, high), low), i+size-1
		default:
			to = appendCodeUnit(to, r)
		}
		start = i + 1
	}
	return append(append(to, text[start:]...), '"')
}

func appendCodeUnit(to []byte, r rune) []byte {
	const digits = "0123456789ABCDEF"
	return append(to, '\\', 'u', digits[r>>12&15], digits[r>>8&15], digits[r>>4&15], digits[r&15])
}

// Close ends a list in which each item has a comma after it.
func Close(to []byte, end byte) []byte {
	if to[len(to)-1] == ',' {
		to = to[:len(to)-1]
	}
	return append(to, end)
}
