package classify

import (
	"cmp"
	"regexp"
	"sync"
)

// text is a rule for a message. It has a decision, or a service whose code is the pattern's group.
type text struct {
	pattern  string
	decision decision
	service  string
}

// texts returns a function that gives the decision of the first row that has one for a message.
func texts(rows ...text) func(message string) decision {
	patterns := sync.OnceValue(func() (compiled []*regexp.Regexp) {
		for _, row := range rows {
			compiled = append(compiled, regexp.MustCompile("(?s)"+row.pattern))
		}
		return compiled
	})
	return func(message string) (d decision) {
		for i := 0; i < len(rows) && d == undecided; i++ {
			if match := patterns()[i].FindStringSubmatch(clip(message)); match != nil {
				d = cmp.Or(rows[i].decision, coded(rows[i].service, match[len(match)-1]))
			}
		}
		return d
	}
}

func says(pattern string, d decision) text { return text{pattern: pattern, decision: d} }
func names(service, pattern string) text   { return text{pattern: pattern, service: service} }

const (
	kerberosSign      = `(?:\[Root cause: |KRB Error: \()`
	tooManyPartitions = `Too many partitions for single INSERT block`
)

// flattened reads the errors that have only a text: sentinels, and those into which an SDK has put what it knew.
var flattened = texts(
	// sarama and franz-go
	says(`^circuit breaker is open$`, oursUnknown.as("kafka_breaker_open")),
	says(`^records have timed out before they were able to be produced$`, readRetriable.as("kafka_record_timeout")),
	says(`^record failed after being retried too many times$`, readRetriable.as("kafka_retries_exhausted")),
	says(`^the maximum amount of records are buffered, cannot buffer more$`, oursRetriable.as("kafka_buffer_full")),
	says(`^decompressed data would exceed MaxDecompressBatchBytes$`, oursFatal.as("kafka_fetch_too_large")),
	says(`^client closed$`, oursFatal.as("kafka_client_closed")),

	// The failed connection of OAuth's JWT flow.
	says(`^oauth2: cannot fetch token: Post .*(?:: (?:dial|read|write) tcp|Client.Timeout exceeded)`, readRetriable.as("oauth_unreachable")),

	// gokrb5 flattens the KDC's reply into its own error, and that again when it renews a ticket.
	// A wrong clock comes first, since it also shows as a wrong password.
	names("kerberos", `KRB Error: \((33|37)\)`),
	says(kerberosSign+`.*clock skew with KDC too large`, oursUnknown.as("kerberos_clock_skew")),
	says(kerberosSign+`.*matching key not found`, oursFatal.as("kerberos_keytab")),
	names("kerberos", `KRB Error: \((\d+)\)`),
	says(`\[Root cause: Configuration_Error]`, oursFatal.as("kerberos_configuration")),
	says(`\[Root cause: Networking_Error]`, readRetriable.as("kerberos_unreachable")),
	says(`\[Root cause: Decrypting_Error].*password/keytab incorrect`, authentication.as("kerberos_wrong_key")),

	names("pulsar", `^server error: (\w+)(?::|$)`),
	names("pulsar", `^(\w+)$`),

	// The HTTP body that ClickHouse's drivers before 2.48 put in their errors. Other SDKs print
	// "Code: " too, but none follows it with "DB::".
	says(`Code: 252\..*DB::.*`+tooManyPartitions, oursFatal.as("clickhouse_252_partitions")),
	names("clickhouse", `Code: (\d+)\..*DB::`),

	says(`^conn closed$`, readRetriable.as("postgres_connection_lost")),

	says(`^invalid connection(?:$|\. )`, readRetriable.as("mysql_connection_lost")),
	says(`^TLS requested but server does not support TLS(?:$|\. )`, readFatal.as("mysql_no_tls")),
	says(`^invalid DSN: |^this authentication plugin is not supported(?:$|\. )`, oursFatal.as("mysql_configuration")),
	says(`^this user requires (?:clear text|mysql native password|old password) authentication(?:$|\. )`, oursFatal.as("mysql_configuration")),
)

// loginFailure reads the message that came with Kafka's code 58, if that is no wrong password. Amazon
// MSK uses the code for throttling, and for any failure of IAM.
var loginFailure = texts(
	says(`Too many connects`, readRetriable.as("kafka_58_throttled")),
	// The token was about to expire, or its successor has another subject, as when a role's session is
	// renewed. A new connection is accepted.
	says(`Session too short|Cannot change principals`, oursRetriable.as("kafka_58_reauthentication")),
	says(`Access denied`, refused.as("kafka_58_access_denied")),
)
