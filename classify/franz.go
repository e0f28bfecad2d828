package classify

import "strings"

const franzPackages = "github.com/twmb/franz-go/pkg/"

var (
	franzKafkaError   = typeName{franzPackages + "kerr", "Error"}
	franzFirstReadEOF = typeName{franzPackages + "kgo", "ErrFirstReadEOF"}
)

// franzSentinels are made by errors.New, so only their text identifies them.
var franzSentinels = map[string]decision{
	"records have timed out before they were able to be produced":    readRetriable.as("kafka_record_timeout"),
	"record failed after being retried too many times":               readRetriable.as("kafka_retries_exhausted"),
	"the maximum amount of records are buffered, cannot buffer more": oursRetriable.as("kafka_buffer_full"),
	"decompressed data would exceed MaxDecompressBatchBytes":         oursFatal.as("kafka_fetch_too_large"),
	"client closed": oursFatal.as("kafka_client_closed"),
}

func franzRule(n *node) decision {
	switch {
	case n.typ == franzKafkaError:
		if code, ok := n.intField("Code"); ok {
			return kafkaCode(code)
		}
	case n.typ == franzFirstReadEOF:
		return readUnknown.as("kafka_first_read_eof")
	case n.text != "":
		return franzSentinels[n.text]
	}
	return undecided
}

// franzLoginFailure decides the wrapper in which franz-go appends the broker's
// message to code 58.
func franzLoginFailure(n *node) decision {
	if !strings.HasPrefix(n.wrapperText, "SASL_AUTHENTICATION_FAILED") {
		return undecided
	}
	_, cause := n.causes()
	if nameOf(cause) != franzKafkaError {
		return undecided
	}
	if d := kafkaLoginFailure(n.wrapperText); d.class != authentication {
		return d.overriding()
	}
	return undecided
}
