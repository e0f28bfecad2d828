package classify

import (
	"strconv"
	"strings"
)

const (
	kafkaSASLFailed = 58
	// maxKafkaLabel leaves room for the codes that Kafka has yet to define.
	maxKafkaLabel = 255
)

// kafkaCodes follows Kafka's protocol, not either client's retriable flag.
var kafkaCodes = newNumberTable(map[class][]int64{
	authentication: {33, 34, kafkaSASLFailed}, // SASL mechanism, state, login
	authorization:  {29, 30, 31, 53, 65},      // topic, group, cluster, transactional ID, token
	readRetriable: {
		2, 3, 100, 103, 106, // corrupt in transit, topic not known yet
		5, 6, 41, 72, 74, 75, 78, 80, 83, 84, // leader or controller on the move
		7, 8, 9, 13, 56, 89, 129, // timeout, broker, disk, quota, stale bootstrap
		14, 15, 16, 51, 88, // coordinator busy
		44,     // a policy: Event Hubs throttles with it
		19, 20, // too few in-sync replicas
		70, 71, 122, 123, 133, // fetch and share sessions
	},
	readFatal:   {1},  // offset out of range
	readUnknown: {-1}, // unknown server error
	oursFatal: {
		10, 18, 32, 87, // the record: size, timestamp, validity
		4, 12, 17, 21, 23, 24, 26, 28, 35, 42, 43, 48, 50, 76, // the request
		52, 82, 90, // fenced
	},
	oursRetriable: {
		45, 47, 49, 59, 120, // a new producer ID mends these
		22, 25, 27, 79, 110, 113, // so does rejoining the group
		55, // not attempted
		81, // the group is full, until a dead member's session ends
	},
})

func kafkaCode(code int64) decision {
	if code < -1 || code > maxKafkaLabel {
		return oursUnknown.as("kafka_other")
	}
	return kafkaCodes.table[code].as("kafka_" + strconv.FormatInt(code, 10))
}

// KafkaCode returns the error code of Kafka's protocol that decided v, whichever
// client reported it. It can be compared with sarama's constants as a sarama.KError.
func (v Verdict) KafkaCode() (code int16, ok bool) {
	label, ok := strings.CutPrefix(v.Code, "kafka_")
	number, _, _ := strings.Cut(label, "_")
	n, err := strconv.ParseInt(number, 10, 16)
	if !ok || err != nil {
		return 0, false
	}
	return int16(n), true
}

// kafkaLoginFailure reads the message that came with code 58. Amazon MSK uses
// that code for throttling, and for any failure of IAM.
func kafkaLoginFailure(message string) decision {
	switch {
	case strings.Contains(message, "Too many connects"):
		return readRetriable.as("kafka_58_throttled")
	case strings.Contains(message, "Session too short"), strings.Contains(message, "Cannot change principals"):
		// The token was about to expire, or its successor has another subject, as when a
		// role's session is renewed. A new connection is accepted.
		return oursRetriable.as("kafka_58_reauthentication")
	case strings.Contains(message, "Access denied"):
		return refused.as("kafka_58_access_denied")
	}
	return kafkaCode(kafkaSASLFailed)
}
