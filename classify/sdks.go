//nolint:errorlint // A rule reads one error; the walk does the unwrapping.
package classify

import (
	"cmp"
	"encoding/json"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"github.com/IBM/sarama"
)

// A type is known by its package's whole path, since several SDKs have an OpError or a rest.Error.
const (
	saramaPackage     = "github.com/IBM/sarama"
	franzPackages     = "github.com/twmb/franz-go/pkg/"
	kerberosPackages  = "github.com/jcmturner/gokrb5/v8/"
	pulsarPackages    = "github.com/apache/pulsar-client-go/"
	clickhousePackage = "github.com/ClickHouse/clickhouse-go/v2"
	postgresPackage   = "github.com/jackc/pgx/v5/pgconn"
)

type rule func(*node) decision

func always(d decision) rule { return func(*node) decision { return d } }

// codeIn is the rule for a type that has a service's code in the field with this path, or is that code.
func codeIn(service string, path ...string) rule {
	return func(n *node) decision { return coded(service, codeOf(n.field(path...))) }
}

// byType has the rule for each type of error that is known by its name.
var byType = map[typeName]rule{
	{saramaPackage, "KError"}:              codeIn("kafka"),
	{saramaPackage, "ConfigurationError"}:  always(oursFatal.as("kafka_configuration")),
	{saramaPackage, "PacketEncodingError"}: always(oursFatal.as("kafka_encoding")),
	{saramaPackage, "PacketDecodingError"}: always(readUnknown.as("kafka_bad_response")),
	nameOf(sarama.Wrap(nil)):               saramaWrapped,

	{franzPackages + "kerr", "Error"}:          codeIn("kafka", "Code"),
	{franzPackages + "kgo", "ErrFirstReadEOF"}: always(readUnknown.as("kafka_first_read_eof")),
	{franzPackages + "sr", "ResponseError"}:    codeIn("http", "StatusCode"),

	{"github.com/confluentinc/confluent-kafka-go/v2/schemaregistry/rest", "Error"}: registryReply,
	{"github.com/riferrei/srclient", "Error"}:                                      registryReply,

	{"golang.org/x/oauth2", "RetrieveError"}:  oauthReply,
	{pulsarPackages + "oauth2", "TokenError"}: oauthReply,

	{kerberosPackages + "messages", "KRBError"}: codeIn("kerberos", "ErrorCode"),
	{kerberosPackages + "krberror", "Krberror"}: func(n *node) decision { return flattened(n.err.Error()) },

	{"github.com/aws/aws-sdk-go-v2/aws/retry", "retryableClockSkewError"}: always(oursUnknown.as("aws_clock_skew").overriding()),

	{"github.com/googleapis/gax-go/v2/apierror", "APIError"}: gaxReply,
	{"google.golang.org/api/googleapi", "Error"}:             func(n *node) decision { return googleThrottle("", n.field("Errors")) },

	{pulsarPackages + "pulsar", "Error"}:               pulsarResult,
	{pulsarPackages + "pulsaradmin/pkg/rest", "Error"}: codeIn("http", "Code"),

	{clickhousePackage + "/lib/proto", "Exception"}: clickhouseException,
	{clickhousePackage, "HTTPError"}:                codeIn("http", "StatusCode"),
	{"github.com/ClickHouse/ch-go", "Exception"}:    clickhouseException,
	{"github.com/ClickHouse/ch-go/proto", "Error"}:  codeIn("clickhouse"),

	{postgresPackage, "ParseConfigError"}:            always(oursFatal.as("postgres_configuration")),
	{"github.com/go-sql-driver/mysql", "MySQLError"}: mysqlReply,
}

// sourceRule returns the decision of the SDK that n belongs to. A method that panics has not decided.
func sourceRule(n *node) (d decision) {
	switch {
	case n.text != "":
		// It is we who cancelled a token's request that ends so.
		if strings.HasPrefix(n.text, "oauth2: ") && strings.HasSuffix(n.text, "canceled") {
			return undecided
		}
		return cmp.Or(saramaSentinel(reflect.ValueOf(n.err)), flattened(n.text))
	case strings.HasPrefix(n.wrapperText, awsRefreshing):
		return oursUnknown.as("aws_credential_not_loaded")
	case strings.HasPrefix(n.wrapperText, "SASL_AUTHENTICATION_FAILED"): // franz-go appends the broker's message to code 58
		if causes := n.causes(); nameOf(causes[0]) == (typeName{franzPackages + "kerr", "Error"}) {
			return loginFailure(n.wrapperText).overriding()
		}
	case n.wrapperText == "":
		for _, r := range []rule{byType[n.typ], recordedCode, awsRule, grpcRule, postgresRule} {
			if d == undecided && r != nil {
				try(func() { d = r(n) })
			}
		}
	}
	return d
}

// recordedCode reads a code that was given as evidence.
func recordedCode(n *node) decision {
	if e, ok := n.err.(*annotated); ok {
		service, code, _ := strings.Cut(e.evidence.Code, "_")
		return coded(service, code)
	}
	return undecided
}

var saramaSentinels = map[error]decision{
	sarama.ErrOutOfBrokers:                readRetriable.as("kafka_out_of_brokers").at(tierFallback),
	sarama.ErrNotConnected:                readRetriable.as("kafka_not_connected"),
	sarama.ErrBrokerNotFound:              readRetriable.as("kafka_broker_not_found"),
	sarama.ErrControllerNotAvailable:      readRetriable.as("kafka_no_controller"),
	sarama.ErrIncompleteResponse:          readRetriable.as("kafka_incomplete_response"),
	sarama.ErrConsumerRetriesExhausted:    readRetriable.as("kafka_retries_exhausted"),
	sarama.ErrInsufficientData:            readUnknown.as("kafka_bad_response"),
	sarama.ErrInvalidPartition:            oursFatal.as("kafka_invalid_partition"),
	sarama.ErrMessageTooLarge:             oursFatal.as("kafka_fetch_too_large"),
	sarama.ErrDecompressedBatchTooLarge:   oursFatal.as("kafka_fetch_too_large"),
	sarama.ErrNonTransactedProducer:       oursFatal.as("kafka_configuration"),
	sarama.ErrClosedClient:                oursFatal.as("kafka_client_closed"),
	sarama.ErrClosedConsumerGroup:         oursFatal.as("kafka_client_closed"),
	sarama.ErrShuttingDown:                oursFatal.as("kafka_client_closed"),
	sarama.ErrProducerRetryBufferOverflow: oursRetriable.as("kafka_buffer_full"),
	sarama.ErrMessageNotSubmitted:         oursRetriable.as("kafka_not_submitted"),
}

// saramaSentinel takes a Value, which may be of an unexported field.
func saramaSentinel(v reflect.Value) decision {
	for sentinel, d := range saramaSentinels {
		if v.Equal(reflect.ValueOf(sentinel)) {
			return d
		}
	}
	return undecided
}

// saramaWrapped decides a sarama.Wrap, whose first argument Unwrap does not
// reach. Its Is method does, but also searches the causes with errors.Is and
// so never returns on a cycle. Hence the reading of its field.
func saramaWrapped(n *node) decision {
	sentinel := n.field("sentinel").Elem()
	if sentinel.Type() != reflect.TypeFor[sarama.KError]() {
		return saramaSentinel(sentinel)
	}
	d := coded("kafka", codeOf(sentinel))
	if joined := n.causes(); d.code == "kafka_58" && len(joined) > 0 {
		// The cause is the broker's message, which no other text rule should read.
		if causes := newNode(joined[0], scope{}).causes(); len(causes) > 0 && reflect.TypeOf(causes[0]) == plainType {
			return cmp.Or(loginFailure(causes[0].Error()), d).overriding()
		}
	}
	return d
}

// registryReply is for the clients that keep only the body's error_code: a status, or a status with two more digits.
func registryReply(n *node) decision {
	code := n.field("Code").Int()
	if code >= 10000 {
		code /= 100
	}
	return httpStatus(int(code))
}

func httpStatus(status int) decision { return coded("http", strconv.Itoa(status)) }

// oauthReply puts the code first, since some endpoints send it with status 200.
func oauthReply(n *node) decision {
	reply := struct {
		Code        string `json:"error"`
		Description string `json:"error_description"`
	}{codeOf(n.field("ErrorCode")), codeOf(n.field("ErrorDescription"))}
	if body := n.field("Body"); reply.Code == "" && body.Kind() == reflect.Slice && body.Len() <= maxText {
		_ = json.Unmarshal(body.Bytes(), &reply) // the JWT flow leaves that to its caller
	}
	if reply.Code == "invalid_grant" && strings.Contains(reply.Description, "short-lived token") {
		return oursUnknown.as("oauth_clock_skew") // Google's answer to an assertion whose times are off
	}
	return cmp.Or(coded("oauth", reply.Code), codeIn("http", "Response", "StatusCode")(n))
}

const awsRefreshing = "failed to refresh cached credentials"

type awsResponse interface{ HTTPStatusCode() int }

func awsRule(n *node) decision {
	if e, ok := n.err.(interface{ CanceledError() bool }); ok && e.CanceledError() {
		return oursUnknown.as("canceled").overriding()
	}
	if e, ok := n.err.(interface {
		Service() string
		Operation() string
	}); ok && (e.Service() == "ec2imds" || e.Service() == "STS" && e.Operation() == "AssumeRoleWithWebIdentity") {
		return oursUnknown.as("aws_ambient_credential").overriding()
	}
	if e, ok := n.err.(interface {
		ErrorCode() string
		ErrorMessage() string
	}); ok && e.ErrorCode() != "" && e.ErrorCode() != "UnknownError" { // which the SDK makes up for a response that has none
		switch d, message := coded("aws", e.ErrorCode()), clip(e.ErrorMessage()); {
		case strings.Contains(message, "Signature expired") || strings.Contains(message, "Signature not yet current"):
			return oursUnknown.as("aws_clock_skew")
		case d != undecided || n.awsStatus == 0: // without a status, there is no sign that this is AWS at all
			return d
		case n.awsStatus == 429 || n.awsStatus >= 500:
			return httpStatus(n.awsStatus)
		}
		return oursUnknown.as("aws_other")
	}
	if n.awsRefreshing { // without a code, the wrapper that says so decides
		return undecided
	}
	if e, ok := n.err.(interface{ ConnectionError() bool }); ok && e.ConnectionError() {
		return readRetriable.as("aws_connection")
	}
	switch _, ok := n.err.(awsResponse); { // it counts only if no code beneath it decided
	case !ok:
		return undecided
	case n.awsStatus == 403:
		return missingOrDenied.as("http_403")
	}
	return httpStatus(n.awsStatus)
}

// grpcRule calls a method that returns a type of the SDK, so no interface here can name it.
// Constant method names let the linker go on dropping unused methods.
func grpcRule(n *node) decision {
	method := reflect.ValueOf(n.err).MethodByName("GRPCStatus")
	if !method.IsValid() {
		return undecided
	}
	status := method.Call(nil)[0]
	d, message := coded("grpc", codeOf(status.MethodByName("Code").Call(nil)[0])), codeOf(status.MethodByName("Message").Call(nil)[0])
	if d.code == "grpc_5" && strings.Contains(message, "not found or user does not have access") { // Pub/Sub, of a project
		d.class = missingOrDenied
	}
	return d
}

// gaxReply decides the errors of Google's APIs over HTTP.
func gaxReply(n *node) decision {
	e, _ := n.err.(interface {
		HTTPCode() int
		Reason() string
	})
	switch e.HTTPCode() {
	case 401:
		return badCredential.as("http_401")
	case 403:
		return cmp.Or(googleThrottle(e.Reason(), n.field("httpErr", "Errors")), httpStatus(403))
	}
	return httpStatus(e.HTTPCode())
}

// googleThrottle knows the reasons for which Google answers 403 in place of 429. items is a []googleapi.ErrorItem.
func googleThrottle(reason string, items reflect.Value) decision {
	reasons := []string{reason}
	for i := 0; items.IsValid() && i < items.Len(); i++ {
		reasons = append(reasons, items.Index(i).FieldByName("Reason").String())
	}
	for _, throttle := range []string{"rateLimitExceeded", "userRateLimitExceeded", "quotaExceeded", "RATE_LIMIT_EXCEEDED"} {
		if slices.Contains(reasons, throttle) {
			return readRetriable.as("http_403_throttled")
		}
	}
	return undecided
}

// pulsarResult decides the client's own errors. It reports the broker's as text.
func pulsarResult(n *node) decision {
	switch codeOf(reflect.ValueOf(n.err).MethodByName("Result").Call(nil)[0]) {
	case "2", "7": // the second is AuthenticationError, but is raised only for a bad provider
		return oursFatal.as("pulsar_configuration")
	case "3":
		if strings.Contains(n.err.Error(), "context expired") {
			return oursUnknown.as("canceled")
		}
		return readRetriable.as("pulsar_timeout")
	case "27":
		return oursFatal.as("pulsar_message_too_big")
	case "28":
		return coded("pulsar", "TopicNotFound")
	case "32":
		return coded("pulsar", "TopicTerminatedError")
	}
	return undecided
}

// clickhouseException overrides the bare codes that ch-go unwraps to, which say less.
func clickhouseException(n *node) decision {
	d := codeIn("clickhouse", "Code")(n)
	if d.code == "clickhouse_252" && strings.Contains(codeOf(n.field("Message")), tooManyPartitions) {
		d = oursFatal.as("clickhouse_252_partitions")
	}
	return d.overriding()
}

func postgresRule(n *node) decision {
	switch e, ok := n.err.(interface{ SQLState() string }); {
	case !ok:
		return undecided
	case e.SQLState() == "0A000" && codeOf(n.field("Routine")) == "RevalidateCachedQuery":
		// After a change of schema, pgx drops the prepared statement and the next try passes.
		return oursRetriable.as("postgres_cached_plan")
	default:
		return coded("postgres", e.SQLState())
	}
}

func mysqlReply(n *node) decision {
	d := codeIn("mysql", "Number")(n)
	if state, _ := reflect.TypeAssert[[5]byte](n.field("SQLState")); d.code == "mysql_other" {
		return cmp.Or(coded("mysql_class", string(state[:2])), d)
	}
	return d
}
