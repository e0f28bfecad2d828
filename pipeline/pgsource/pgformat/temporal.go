package pgformat

import (
	"math"
	"strconv"
	"time"
)

// temporalTypes has, for each type, the zero of PostgreSQL's text, and its layout in package time after any year.
var temporalTypes = map[string]struct{ zero, layout string }{
	"date": {"1970-01-01", "-01-02"}, "time": {"00:00:00", "15:04:05.999999"}, "timetz": {zero: "00:00:00+00"}, "interval": {zero: "00:00:00"},
	"timestamp": {"1970-01-01 00:00:00", "-01-02 15:04:05.999999"}, "timestamptz": {"1970-01-01 00:00:00+00", "-01-02 15:04:05.999999+00"},
}

// infinities are the JSON that Debezium sends for -infinity and infinity.
type infinities [2]string

var (
	infiniteDays       = infinities{"-2147472691", "2146033979"}
	infiniteMillis     = infinities{"-9223372036832400000", "9223372036825200000"}
	infiniteCount      = infinities{strconv.FormatInt(math.MinInt64, 10), strconv.FormatInt(math.MaxInt64, 10)}
	infiniteDates      = infinities{`"-5877611-06-22Z"`, `"+5877611-06-21Z"`}
	infiniteTimestamps = infinities{`"-292275055-05-16T23:00:00Z"`, `"+292278994-08-16T23:00:00Z"`}
)

// with adds the infinities to a mapping of finite values.
func (m mapping) with(infinite infinities) mapping {
	appendFinite, readFinite := m.append, m.read
	m.append = func(to, text []byte) []byte {
		switch {
		case !isInfinite(text):
			return appendFinite(to, text)
		case text[0] == '-':
			return append(to, infinite[0]...)
		}
		return append(to, infinite[1]...)
	}
	m.read = func(value []byte) []byte {
		switch string(value) {
		case infinite[0]:
			return []byte("-infinity")
		case infinite[1]:
			return []byte("infinity")
		}
		return readFinite(value)
	}
	return m
}

func (ts Types) temporalMapping(name string, digits int32) (m mapping, found bool) {
	of, found := temporalTypes[name]
	if digits < 0 {
		digits = 6
	}
	text := func(f appender, logical string) mapping {
		m := stringMapping(f, "io.debezium.time."+logical)
		m.read = readISO(name)
		return m
	}
	switch iso := ts.Times == TimesISO; {
	case !found:
		return m, false
	case ts.Times == TimesStructured:
		return structuredMapping(name, digits), true
	case name == "timestamptz":
		m = text(zonedTimestamp(int(digits)), "ZonedTimestamp")
	case name == "timetz":
		m = text(appendZonedTime, "ZonedTime")
	case name == "interval" && ts.IntervalStrings:
		m = text(appendISOInterval, "Interval")
	case name == "interval":
		m = integerMapping(appendIntervalMicros, named("int64", "io.debezium.time.MicroDuration")).with(infiniteCount)
	case name == "date" && iso:
		m = text(zonedTimestamp(0), "IsoDate").with(infiniteDates)
	case name == "time" && iso:
		m = text(appendISOTime, "IsoTime")
	case name == "timestamp" && iso:
		m = text(zonedTimestamp(0), "IsoTimestamp").with(infiniteTimestamps)
	default:
		m = ts.countMapping(name, digits)
	}
	if m.generated, m.zero = of.zero, string(m.append(nil, []byte(of.zero))); name == "timestamptz" {
		m.zero = `"1970-01-01T00:00:00Z"`
	}
	if of.layout == "" {
		m.read = nil
	}
	return m, true
}

// countMapping writes a date, time or timestamp as a number of some unit.
func (ts Types) countMapping(name string, digits int32) mapping {
	unit, logical, kind, infinite := time.Millisecond, "io.debezium.time.", "int64", infiniteMillis
	switch {
	case ts.Times == TimesConnect:
		logical = "org.apache.kafka.connect.data."
	case name == "date":
	case ts.Times == TimesNanoseconds:
		unit, logical, infinite = time.Nanosecond, logical+"Nano", infiniteCount
	case digits > 3, ts.Times == TimesMicroseconds, ts.Times == TimesAdaptiveMicroseconds && name == "time":
		unit, logical, infinite = time.Microsecond, logical+"Micro", infiniteCount
	}
	if name == "date" {
		unit, infinite = day, infiniteDays
	}
	if name != "timestamp" && unit >= time.Millisecond {
		kind = "int32"
	}
	m := integerMapping(func(to, text []byte) []byte { return strconv.AppendInt(to, count(text, unit), 10) }, named(kind, logical+capitalized(name)))
	m.read = func(value []byte) []byte {
		n, _ := leadingInt(value)
		perDay := int64(day / unit)
		return formatTime(name, n/perDay, time.Duration(n%perDay)*unit)
	}
	if name == "timestamp" && unit == time.Nanosecond {
		m.check = checkNanoseconds
	}
	return m.with(infinite)
}
