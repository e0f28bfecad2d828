package pgformat

import (
	"cmp"
	"encoding/json"
	"strconv"
	"strings"
	"time"

	"github.com/pawl/pawl/pipeline/pgsource/internal/jsonscan"
)

// structuredTimes has, for each type, its name and fields under time.precision.mode=structured. The numbers come first.
var structuredTimes = map[string]struct{ name, fields string }{
	"date":        {"Date", "year month day specialValue"},
	"time":        {"Time", "hour minute second nanos precision"},
	"timetz":      {"ZonedTime", "hour minute second nanos offsetSeconds precision"},
	"timestamp":   {"Timestamp", "year month day hour minute second nanos specialValue precision"},
	"timestamptz": {"ZonedTimestamp", "year month day hour minute second nanos offsetSeconds zoneId specialValue precision"},
	"interval":    {"Duration", "years months days hours minutes seconds nanos precision"},
}

var structuredKinds = map[string]string{
	"month": "int8", "day": "int8", "hour": "int8", "minute": "int8", "second": "int8", "seconds": "int64", "zoneId": "string", "specialValue": "string",
}

// timeParts returns the numbers of a structured time, in the order of its fields.
func timeParts(name string, text []byte) (parts [8]int64) {
	var micros int64
	clock := parts[3:]
	switch name {
	case "interval":
		parts[1], parts[2], micros = parseInterval(text)
		parts[0], parts[1] = parts[1]/12, parts[1]%12
	case "time", "timetz":
		micros, text = parseClock(text)
		offset, _ := parseClock(text)
		clock, parts[4] = parts[:], offset/microsPerSecond
	default:
		parts[0], parts[1], parts[2], text = parseDate(text)
		micros, _ = parseClock(next(text))
	}
	seconds := micros / microsPerSecond
	clock[0], clock[1], clock[2], clock[3] = seconds/3600, seconds/60%60, seconds%60, micros%microsPerSecond*1000
	return parts
}

func structuredMapping(name string, digits int32) (m mapping) {
	m.schema = named("struct", "io.debezium.time.Structured"+structuredTimes[name].name)
	for name := range strings.FieldsSeq(structuredTimes[name].fields) {
		m.fields = append(m.fields, field(cmp.Or(structuredKinds[name], "int32"), true, name))
	}
	fields := m.fields
	m.append = func(to, text []byte) []byte {
		parts, infinite := timeParts(name, text), isInfinite(text)
		to = append(to, '{')
		for i, f := range fields {
			switch to = append(append(append(to, '"'), f.field...), `":`...); {
			case f.field == "precision":
				to = strconv.AppendInt(to, int64(digits), 10)
			case f.field == "specialValue" && infinite:
				to = append(to, specialNames[string(text)]...)
			case f.field == "specialValue" || infinite:
				to = append(to, "null"...)
			case f.field == "zoneId":
				to = append(to, `"Z"`...)
			default:
				to = strconv.AppendInt(to, parts[i], 10)
			}
			to = append(to, ',')
		}
		return jsonscan.Close(to, '}')
	}
	m.zero = strings.Replace(string(m.append(nil, []byte(temporalTypes[name].zero))), `"Z"`, "null", 1)
	if temporalTypes[name].layout == "" {
		return m
	}
	m.read = func(value []byte) []byte {
		t := struct{ Year, Month, Day, Hour, Minute, Second, Nanos int }{Year: 1970, Month: 1, Day: 1}
		_ = json.Unmarshal(value, &t) // the caller checks the result
		return formatTime(name, time.Date(t.Year, time.Month(t.Month), t.Day, 0, 0, 0, 0, time.UTC).Unix()/86400,
			time.Duration((t.Hour*60+t.Minute)*60+t.Second)*time.Second+time.Duration(t.Nanos))
	}
	return m.with(infinities{string(m.append(nil, []byte("-infinity"))), string(m.append(nil, []byte("infinity")))})
}
