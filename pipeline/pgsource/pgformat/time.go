package pgformat

import (
	"bytes"
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"
)

const (
	day             = 24 * time.Hour
	microsPerSecond = 1_000_000
	microsPerDay    = 86400 * microsPerSecond
	microsPerMonth  = microsPerDay * 36525 / 1200 // as Debezium counts
)

func isInfinite(text []byte) bool { return bytes.HasSuffix(text, []byte("infinity")) }

// next passes over one separator.
func next(text []byte) []byte { return text[min(1, len(text)):] }

// parseDate takes text that starts like 2024-02-29. It counts years as ISO 8601 does, where 1 BC is 0.
func parseDate(text []byte) (year, month, day int64, rest []byte) {
	if year, rest = leadingInt(text); bytes.HasSuffix(text, []byte(" BC")) {
		year = 1 - year
	}
	month, rest = leadingInt(next(rest))
	day, rest = leadingInt(next(rest))
	return year, month, day, rest
}

// parseClock returns the microseconds of text that starts like -12:34:56.789, or with less of it.
func parseClock(text []byte) (micros int64, rest []byte) {
	sign := int64(1)
	if len(text) > 0 && text[0] == '-' {
		sign, text = -1, text[1:]
	}
	hours, rest := leadingInt(text)
	micros = hours * 3600 * microsPerSecond
	for unit := int64(60 * microsPerSecond); len(rest) > 0 && rest[0] == ':'; unit /= 60 {
		var n int64
		n, rest = leadingInt(rest[1:])
		micros += n * unit
	}
	if len(rest) > 0 && rest[0] == '.' {
		rest = rest[1:]
		for unit := int64(microsPerSecond / 10); len(rest) > 0 && rest[0]-'0' <= 9; unit, rest = unit/10, rest[1:] {
			micros += int64(rest[0]-'0') * unit
		}
	}
	return sign * micros, rest
}

// parseTime takes a date, a time or a timestamp, and returns the days since 1970 and the time of day.
func parseTime(text []byte) (days int64, clock time.Duration) {
	if len(text) > 2 && text[2] != ':' {
		year, month, day, rest := parseDate(text)
		days, text = time.Date(int(year), time.Month(month), int(day), 0, 0, 0, 0, time.UTC).Unix()/86400, next(rest)
	}
	micros, _ := parseClock(text)
	return days, time.Duration(micros) * time.Microsecond
}

// formatTime is the reverse of parseTime, for the type with that name.
func formatTime(name string, days int64, clock time.Duration) []byte {
	at := time.Unix(days*86400, int64(clock)).UTC()
	switch text := at.Format(temporalTypes[name].layout); {
	case name == "time":
		return []byte(text)
	case at.Year() <= 0:
		return fmt.Appendf(nil, "%04d%s BC", 1-at.Year(), text)
	default:
		return fmt.Appendf(nil, "%04d%s", at.Year(), text)
	}
}

// readISO reads what is written as in ISO 8601, in UTC.
func readISO(name string) reader {
	return func(value []byte) []byte {
		if text := textOf(value); !isInfinite(text) {
			days, clock := parseTime(text)
			return formatTime(name, days, clock)
		}
		return textOf(value)
	}
}

// count returns the units since 1970 or, for a time, since midnight.
func count(text []byte, unit time.Duration) int64 {
	days, clock := parseTime(text)
	return saturated(days, int64(day/unit), int64(clock/unit))
}

func checkNanoseconds(text []byte) string {
	for value := range bytes.SplitSeq(text, []byte(",")) {
		value = bytes.Trim(value, `{}"`)
		if n := count(value, time.Nanosecond); len(value) > len("-infinity") && (n == math.MinInt64 || n == math.MaxInt64) {
			return "a time outside the years 1677 to 2262"
		}
	}
	return ""
}

// saturated returns a*b + c, or the nearest int64.
func saturated(a, b, c int64) int64 {
	switch estimate := float64(a)*float64(b) + float64(c); {
	case estimate >= math.MaxInt64:
		return math.MaxInt64
	case estimate <= math.MinInt64:
		return math.MinInt64
	}
	return a*b + c
}

// parseInterval takes text like "1 year -2 mons +3 days 04:05:06".
func parseInterval(text []byte) (months, days, micros int64) {
	for len(text) > 0 {
		n, rest := leadingInt(text)
		if len(rest) < 2 || rest[0] != ' ' {
			micros, _ = parseClock(text)
			break
		}
		switch rest[1] {
		case 'y':
			months += 12 * n
		case 'm':
			months += n
		default:
			days += n
		}
		_, text, _ = bytes.Cut(rest[1:], []byte(" "))
	}
	return months, days, micros
}

func appendIntervalMicros(to, text []byte) []byte {
	months, days, micros := parseInterval(text)
	const unit = 1800 * microsPerSecond // divides both a month and a day
	return strconv.AppendInt(to, saturated(months*(microsPerMonth/unit)+days*(microsPerDay/unit), unit, micros), 10)
}

func appendISOInterval(to, text []byte) []byte {
	if isInfinite(text) {
		return appendString(to, text)
	}
	const minute = 60 * microsPerSecond
	months, days, micros := parseInterval(text)
	to = fmt.Appendf(to, `"P%dY%dM%dDT%dH%dM`, months/12, months%12, days, micros/minute/60, micros/minute%60)
	return append(strconv.AppendFloat(to, float64(micros%minute)/microsPerSecond, 'f', -1, 64), 'S', '"')
}

// zonedTimestamp returns the appender for a timestamptz in UTC, with at least so many digits
// after the second. It also takes a timestamp or a date.
func zonedTimestamp(digits int) appender {
	zeros := strings.TrimSuffix(".000000"[:digits+1], ".")
	return func(to, text []byte) []byte {
		if isInfinite(text) {
			return appendString(to, text)
		}
		to = append(to, '"')
		if len(text) < len("2024-02-29") || text[4] != '-' || text[len(text)-1] == 'C' {
			year, _, _, _ := parseDate(text)
			if to = fmt.Appendf(to, "%+05d", year); year == 0 {
				to = append(to[:len(to)-len("+0000")], "0000"...)
			}
			_, text = leadingInt(bytes.TrimSuffix(text, []byte(" BC")))
		} else {
			to, text = append(to, text[:4]...), text[4:]
		}
		const date, whole = len("-02-29"), len("-02-29 10:34:56")
		start := len(to)
		if to = append(to, bytes.TrimSuffix(text, []byte("+00"))...); len(to)-start >= whole {
			to[start+date] = 'T'
			to = append(to, zeros[min(len(to)-start-whole, len(zeros)):]...)
		}
		return append(to, 'Z', '"')
	}
}

// appendZonedTime appends a timetz in UTC.
func appendZonedTime(to, text []byte) []byte {
	micros, rest := parseClock(text)
	offset, _ := parseClock(rest)
	if micros == microsPerDay && offset == 0 {
		return append(to, `"24:00:00Z"`...)
	}
	return time.UnixMicro(micros-offset).UTC().AppendFormat(to, `"15:04:05.999999Z"`)
}

func appendISOTime(to, text []byte) []byte {
	micros, _ := parseClock(text)
	return time.UnixMicro(micros).UTC().AppendFormat(to, `"15:04:05.999999Z"`)
}

// appendISOTimestamp appends a timestamp or timestamptz as PostgreSQL's to_json does.
func appendISOTimestamp(to, text []byte) []byte {
	day, clock, found := bytes.Cut(text, []byte(" "))
	if !found {
		return appendString(to, text)
	}
	clock, era, zoned := bytes.Cut(clock, []byte("+00"))
	to = append(append(append(append(to, '"'), day...), 'T'), clock...)
	if zoned {
		to = append(append(to, "+00:00"...), era...)
	}
	return append(to, '"')
}
