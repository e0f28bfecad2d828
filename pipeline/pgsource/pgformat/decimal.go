package pgformat

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"math"
	"math/big"
	"slices"
	"strconv"
	"strings"
)

// decimalModifier splits the typmod of a numeric(precision, scale).
func decimalModifier(modifier int32) (precision, scale int) {
	modifier -= 4
	return int(modifier >> 16), int(modifier&0x7ff^1024) - 1024
}

// fixedDecimal returns the appender for Connect's Decimal, which has no NaN. That is
// written as text, for the bad record.
func fixedDecimal(scale int) appender {
	return func(to, text []byte) []byte {
		if isSpecial(text) {
			return appendString(to, text)
		}
		return appendUnscaled(to, text, scale)
	}
}

func appendVariableDecimal(to, text []byte) []byte {
	if isSpecial(text) {
		return appendString(to, text)
	}
	_, fraction, _ := bytes.Cut(text, []byte("."))
	scale := len(bytes.TrimRight(fraction, "0"))
	to = strconv.AppendInt(append(to, `{"scale":`...), int64(scale), 10)
	return append(appendUnscaled(append(to, `,"value":`...), text, scale), '}')
}

// appendUnscaled appends the number times 10^scale, as the shortest big-endian two's
// complement, in base64. It passes over the currency sign and commas of a money.
func appendUnscaled(to, text []byte, scale int) []byte {
	var small [8]byte
	var n int64
	digits, decimals := make([]byte, 0, 40), math.MinInt
	for _, c := range text {
		if c == '.' {
			decimals = 0
		} else if c-'0' <= 9 {
			digits, n, decimals = append(digits, c), 10*n+int64(c-'0'), decimals+1
		}
	}
	missing, data := scale-max(0, decimals), small[:]
	if missing <= 0 && len(digits) <= 18 {
		for range -missing {
			n /= 10
		}
		if text[0] == '-' {
			n = -n
		}
		binary.BigEndian.PutUint64(data, uint64(n))
	} else {
		data = twosComplement("0"+string(digits[:max(0, len(digits)+min(0, missing))])+strings.Repeat("0", max(0, missing)), text[0] == '-')
	}
	for len(data) > 1 && (data[0] == 0 && data[1] < 0x80 || data[0] == 0xff && data[1] >= 0x80) {
		data = data[1:]
	}
	return appendBase64(to, data)
}

func twosComplement(digits string, negative bool) []byte {
	n, _ := new(big.Int).SetString(digits, 10)
	size := n.BitLen()/8 + 1
	if negative && n.Sign() != 0 {
		n.Sub(new(big.Int).Lsh(big.NewInt(1), uint(8*size)), n)
	}
	return n.FillBytes(make([]byte, size))
}

// paddedDecimal returns the appender for a decimal as a number, with at least so many decimals.
func paddedDecimal(scale int) appender {
	return func(to, text []byte) []byte {
		if isSpecial(text) {
			return appendString(to, text)
		}
		_, fraction, found := bytes.Cut(text, []byte("."))
		if to = append(to, text...); !found && scale > 0 {
			to = append(to, '.')
		}
		for range scale - len(fraction) {
			to = append(to, '0')
		}
		return to
	}
}

// specialNames are Debezium's for the decimals and times that are no numbers.
var specialNames = map[string]string{
	"NaN": `"NAN"`, "Infinity": `"POSITIVE_INFINITY"`, "infinity": `"POSITIVE_INFINITY"`, "-Infinity": `"NEGATIVE_INFINITY"`, "-infinity": `"NEGATIVE_INFINITY"`,
}

// decimalString returns the appender that quotes what number writes, and has Debezium's names for what is no number.
func decimalString(number appender) appender {
	number = quoted(number)
	return func(to, text []byte) []byte {
		if isSpecial(text) {
			return append(to, cmp.Or(specialNames[string(text)], `""`)...)
		}
		return number(to, text)
	}
}

// decimalDouble returns the appender for the double that is nearest to what number writes.
func decimalDouble(number appender) appender {
	double := javaFloat(64)
	return func(to, text []byte) []byte {
		if isSpecial(text) {
			return double(to, text)
		}
		written := number(to, text)
		return double(written[:len(to)], written[len(to):])
	}
}

// checkFinite takes a decimal, or an array of them.
func checkFinite(text []byte) string {
	if isSpecial(text) && bytes.ContainsAny(text, "ay") {
		return "a decimal that is NaN or infinite"
	}
	return ""
}

// moneyScale returns how many decimals a currency has.
func moneyScale(modifier int32) int {
	if modifier < 0 {
		return 2
	}
	return int(modifier)
}

// moneyNumber returns the appender that writes -$1,234.50 as -1234.50, or as -123450 if the scale is 0.
func moneyNumber(scale int) appender {
	return func(to, text []byte) []byte {
		if len(text) > 0 && text[0] == '-' {
			to = append(to, '-')
		}
		start := len(to)
		for _, c := range text {
			if c-'0' <= 9 && (c != '0' || len(to) > start) {
				to = append(to, c)
			}
		}
		for len(to)-start <= scale {
			to = slices.Insert(to, start, '0')
		}
		if scale > 0 {
			to = slices.Insert(to, len(to)-scale, '.')
		}
		return to
	}
}

// appendBits appends a bit string as a little-endian number with no high zero bytes.
func appendBits(to, text []byte) []byte {
	text = bytes.TrimLeft(text, "0")
	data := append(make([]byte, 0, 32), make([]byte, (len(text)+7)/8)...)
	for i, c := range slices.Backward(text) {
		bit := len(text) - 1 - i
		data[bit/8] |= c & 1 << (bit % 8)
	}
	return appendBase64(to, data)
}
