package pgformat

import (
	"bytes"
	"encoding/base64"
	"encoding/hex"
	"fmt"
	"math/big"
	"strconv"
	"strings"
	"time"

	"github.com/pawl/pawl/pipeline/pgsource/internal/jsonscan"
)

// reader is the reverse of an appender: it returns PostgreSQL's text for a value's JSON. It
// may return anything for JSON that its appender did not write, so callers encode the text again.
type reader func(value []byte) []byte

func readInteger(value []byte) []byte {
	if _, rest := leadingInt(value); len(rest) > 0 {
		return nil
	}
	return value
}

func readNumber(value []byte) []byte {
	if _, err := strconv.ParseFloat(string(textOf(value)), 64); err != nil {
		return nil
	}
	return textOf(value)
}

func readBool(value []byte) []byte { return value[:min(1, len(value))] }

func bytesOf(value []byte) []byte {
	data, _ := base64.StdEncoding.AppendDecode(nil, textOf(value))
	return data
}

func readBytea(value []byte) []byte { return hex.AppendEncode([]byte(`\x`), bytesOf(value)) }

func readDecimal(scale int) reader {
	return func(value []byte) []byte {
		data := bytesOf(value)
		n := new(big.Int).SetBytes(data)
		if len(data) > 0 && data[0] >= 0x80 {
			n.Sub(n, new(big.Int).Lsh(big.NewInt(1), uint(8*len(data))))
		}
		number, ok := new(big.Rat).SetString(fmt.Sprintf("%de%d", n, -scale))
		if !ok {
			return nil
		}
		return []byte(number.FloatString(max(0, scale)))
	}
}

func readVariableDecimal(value []byte) []byte {
	scale, _ := leadingInt(jsonscan.Member(value, `"scale":`))
	return readDecimal(int(int16(scale)))(jsonscan.Member(value, `"value":`))
}

const (
	dateLayout      = "-01-02"
	timestampLayout = dateLayout + " 15:04:05.999999"
)

// readCount reads a time that is counted from 1970, in units of so many microseconds.
func readCount(infinite infinities, unit int64, layout string) reader {
	return func(value []byte) []byte {
		n, err := strconv.ParseInt(string(value), 10, 64)
		switch {
		case err != nil:
			return nil
		case n != 0 && n == infinite[0]:
			return []byte("-infinity")
		case n != 0 && n == infinite[1]:
			return []byte("infinity")
		}
		at := time.Unix(n*(unit/microsPerSecond), 0).UTC()
		if unit == nanosecond {
			at = time.Unix(0, n).UTC()
		} else if unit < microsPerSecond {
			at = time.UnixMicro(n * unit).UTC()
		}
		if layout[0] != '-' {
			return at.AppendFormat(nil, layout)
		}
		return withYear(int64(at.Year()), at.Format(layout))
	}
}

// withYear is the reverse of parseYear.
func withYear(year int64, rest string) []byte {
	if year <= 0 {
		return fmt.Appendf(nil, "%04d%s BC", 1-year, rest)
	}
	return fmt.Appendf(nil, "%04d%s", year, rest)
}

func readZonedTimestamp(value []byte) []byte {
	text := textOf(value)
	if isInfinite(text) {
		return text
	}
	year, rest := leadingInt(text)
	day, clock, _ := bytes.Cut(bytes.TrimSuffix(rest, []byte("Z")), []byte("T"))
	if bytes.IndexByte(clock, '.') >= 0 {
		clock = bytes.TrimSuffix(bytes.TrimRight(clock, "0"), []byte("."))
	}
	return withYear(year, fmt.Sprintf("%s %s+00", day, clock))
}

func readISOTimestamp(value []byte) []byte {
	return bytes.Replace(bytes.Replace(textOf(value), []byte("T"), []byte(" "), 1), []byte("+00:00"), []byte("+00"), 1)
}

// readISO reads what isoTime writes.
func readISO(value []byte) []byte {
	return []byte(strings.NewReplacer(" +00", "", "+00", "").Replace(string(readZonedTimestamp(value))))
}
