package classify

import "strings"

const (
	clickhouseDriver       = "github.com/ClickHouse/clickhouse-go/v2"
	clickhouseLowLevel     = "github.com/ClickHouse/ch-go"
	clickhouseTooManyParts = 252
)

var (
	clickhouseException         = typeName{clickhouseDriver + "/lib/proto", "Exception"}
	clickhouseHTTPError         = typeName{clickhouseDriver, "HTTPError"}
	clickhouseOpError           = typeName{clickhouseDriver, "OpError"}
	clickhouseLowLevelException = typeName{clickhouseLowLevel, "Exception"}
	clickhouseLowLevelCode      = typeName{clickhouseLowLevel + "/proto", "Error"}
)

var clickhouseCodes = newNumberTable(map[class][]int64{
	authentication: {192, 193, 194, 516},
	authorization:  {164, 195, 291, 497},
	readFatal:      {60, 81}, // unknown table, unknown database
	oursFatal: { // the schema, the data or a limit on them
		6, 16, 20, 27, 33, 47, 50, 53, 62, 69, 248, 321, 349, 396, 407, 565,
	},
	readRetriable: {
		clickhouseTooManyParts, 241, // merges catch up, and memory is freed
		159, 201, 202, 203, 209, 210, // timeouts, quotas, connections
		225, 242, 243, 279, 285, 319, 999, // replicas, disks, Keeper
	},
})

func clickhouseRule(n *node) decision {
	switch n.typ {
	case clickhouseException, clickhouseLowLevelException:
		if code, ok := n.intField("Code"); ok {
			// ch-go unwraps to bare codes, which say less.
			return clickhouseCode(code, n.stringField("Message")).overriding()
		}
	case clickhouseLowLevelCode:
		if code, ok := n.intField(); ok {
			return clickhouseCode(code, "")
		}
	case clickhouseHTTPError:
		return httpStatusField(n, "StatusCode")
	}
	return clickhouseText(n.text)
}

// clickhouseText reads the HTTP body that drivers before 2.48 put in their
// errors. Other SDKs print "Code: " too, but none follows it with "DB::".
func clickhouseText(text string) decision {
	for {
		var found bool
		if _, text, found = strings.Cut(text, "Code: "); !found {
			return undecided
		}
		if code, rest, ok := leadingNumber(text); ok && strings.HasPrefix(rest, ".") {
			if !strings.Contains(rest, "DB::") {
				return undecided
			}
			return clickhouseCode(code, rest)
		}
	}
}

func clickhouseCode(code int64, message string) decision {
	if code == clickhouseTooManyParts && strings.Contains(message, "Too many partitions for single INSERT block") {
		return oursFatal.as("clickhouse_252_partitions")
	}
	return clickhouseCodes.number("clickhouse_", code).or(oursUnknown.as("clickhouse_other"))
}
