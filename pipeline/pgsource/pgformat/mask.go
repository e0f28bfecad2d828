package pgformat

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"hash"
	"math"
	"slices"
	"strings"
	"unicode/utf16"

	"github.com/pawl/pawl/pipeline/pgsource"
	"github.com/pawl/pawl/pipeline/pgsource/internal/jsonscan"
)

// Mask hides the values of some columns, or a part of them.
type Mask struct {
	columns func(table pgsource.TableName, column string) bool
	name    string
	// secret stands for what must not be shown, in the table's settings.
	secret string
	// hide appends what replaces a text. Without it the text is cut to length.
	hide   func(to, text []byte) []byte
	length int
	nulls  bool
}

// Stars replaces each value, even a null, by so many asterisks. Like [Hashed], it refuses a table
// in which it matches a column that is in the key or is not text, which Debezium would send in the clear.
func Stars(count int, columns func(table pgsource.TableName, column string) bool) Mask {
	stars := strings.Repeat("*", max(0, count))
	return Mask{columns: columns, name: fmt.Sprintf("%d asterisks", count), nulls: true, hide: func(to, _ []byte) []byte { return append(to, stars...) }}
}

// Truncated keeps so many characters of a text, as Java counts them, or so many bytes of a bytea.
func Truncated(length int, columns func(table pgsource.TableName, column string) bool) Mask {
	return Mask{columns: columns, name: fmt.Sprintf("cut to %d", length), length: max(0, length)}
}

// Hashed replaces each value by the hash of salt and the value, in hex, cut to the column's length.
// With serialized, it hashes what Java's serialization makes of the value, as Debezium's first version does.
func Hashed(newHash func() hash.Hash, salt string, serialized bool, columns func(table pgsource.TableName, column string) bool) Mask {
	m := Mask{columns: columns, name: "hashed", hide: func(to, text []byte) []byte {
		if serialized {
			text = javaSerialized(text)
		}
		h := newHash()
		h.Write([]byte(salt))
		h.Write(text)
		return hex.AppendEncode(to, h.Sum(nil))
	}}
	m.secret = fmt.Sprintf("%.4x", sha256.Sum256(m.hide(nil, nil)))
	return m
}

// javaSerialized returns what an ObjectOutputStream writes for a String.
func javaSerialized(text []byte) []byte {
	var data []byte
	for _, c := range utf16.Encode(bytes.Runes(text)) {
		switch {
		case c > 0 && c < 0x80:
			data = append(data, byte(c))
		case c < 0x800:
			data = append(data, 0xc0|byte(c>>6), 0x80|byte(c&0x3f))
		default:
			data = append(data, 0xe0|byte(c>>12), 0x80|byte(c>>6&0x3f), 0x80|byte(c&0x3f))
		}
	}
	const header, shortString, longString = "\xac\xed\x00\x05", "\x74", "\x7c"
	if len(data) <= math.MaxUint16 {
		return append(binary.BigEndian.AppendUint16([]byte(header+shortString), uint16(len(data))), data...)
	}
	return append(binary.BigEndian.AppendUint64([]byte(header+longString), uint64(len(data))), data...)
}

// cut keeps at most length UTF-16 units, and never half a character.
func cut(text []byte, length int) []byte {
	for i, r := range string(text) {
		if length -= utf16.RuneLen(r); length < 0 {
			return text[:i]
		}
	}
	return text
}

// declaredLength returns the n of a varchar(n) or char(n), and otherwise no limit.
func declaredLength(t pgsource.Type) int {
	if name := builtinName(t); (name == "varchar" || name == "bpchar") && t.Modifier > 4 {
		return int(t.Modifier - 4)
	}
	return math.MaxInt
}

// mask applies the first mask that matches a column, if any does.
func (l *layout) mask(n *node) error {
	c, m := l.table.Columns[n.column.index], n.column.mapping
	i := slices.IndexFunc(l.config.Masks, func(m Mask) bool { return m.columns(l.table.TableName, c.Name) })
	if i < 0 {
		return nil
	}
	mask, limit := l.config.Masks[i], declaredLength(c.Type)
	var text, hidden []byte
	var replace func(to, value []byte) []byte // takes JSON, and may overwrite it once it has read it
	switch {
	case mask.hide != nil && c.Type.Labels == nil && !slices.Contains(characterTypes, builtinName(c.Type)):
		return fmt.Errorf("the column %s cannot be masked, since it is not text; leave it out instead", l.columnName(n.column.index))
	case mask.hide != nil:
		if n.parameters = append(slices.Clip(n.parameters), `"masked":"true"`); mask.nulls {
			limit, n.otherwise[pgsource.Null] = math.MaxInt, quote(string(mask.hide(nil, nil)))
		}
		replace = func(to, value []byte) []byte {
			text = jsonscan.AppendText(reusable(text), value)
			hidden = mask.hide(hidden[:0], text)
			return appendString(to, cut(hidden, limit))
		}
	case m.kind == "string" && limit > mask.length:
		replace = func(to, value []byte) []byte {
			text = jsonscan.AppendText(reusable(text), value)
			return appendString(to, cut(text, mask.length))
		}
	case m.kind == "bytes" && m.name == "":
		replace = func(to, value []byte) []byte {
			data := bytesOf(value)
			return appendBase64(to, data[:min(len(data), mask.length)])
		}
	default:
		return nil
	}
	if mask.hide == nil {
		n.parameters = append(slices.Clip(n.parameters), fmt.Sprintf(`"truncateLength":"%d"`, mask.length))
	}
	n.column.read, n.column.append = nil, func(to, text []byte) []byte {
		written := m.append(to, text)
		return replace(written[:len(to)], written[len(to):])
	}
	if unknown := &n.otherwise[pgsource.Unknown]; *unknown == "null" {
		*unknown = n.otherwise[pgsource.Null]
	} else {
		*unknown = string(replace(nil, []byte(*unknown)))
	}
	if i := slices.Index(l.key, n.column.index); i >= 0 && mask.hide != nil {
		l.secrets = append(l.secrets, l.keyFields[i].column)
	}
	l.masked = append(l.masked, c.Name+" ("+mask.name+")")
	l.route.Settings += fmt.Sprint([]string{c.Name, mask.name, mask.secret})
	return nil
}
