package pgformat

import (
	"encoding/base64"
	"encoding/hex"
	"fmt"
	"math/big"
	"strconv"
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
	scale, _ := leadingInt(jsonscan.Member(value, `"scale"`))
	return readDecimal(int(int16(scale)))(jsonscan.Member(value, `"value"`))
}

// datedLayouts have PostgreSQL's text after the year.
var datedLayouts = map[string]string{"date": "-01-02", "timestamp": "-01-02 15:04:05.999999", "timestamptz": "-01-02 15:04:05.999999+00"}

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
		return formatTime(at, layout)
	}
}

// formatTime writes a time as PostgreSQL does. Without a layout, it writes the time of day.
func formatTime(at time.Time, layout string) []byte {
	switch {
	case layout == "":
		return at.AppendFormat(nil, "15:04:05.999999")
	case at.Year() <= 0:
		return fmt.Appendf(nil, "%04d%s BC", 1-at.Year(), at.Format(layout))
	}
	return fmt.Appendf(nil, "%04d%s", at.Year(), at.Format(layout))
}

// readISO reads a date, or a date and a time, that is written as in ISO 8601 and in UTC.
func readISO(layout string) reader {
	return func(value []byte) []byte {
		text := textOf(value)
		if isInfinite(text) {
			return text
		}
		days, rest := parseDays(text)
		micros, _ := parseClock(next(rest))
		return formatTime(time.Unix(days*86400, micros*1000).UTC(), layout)
	}
}
