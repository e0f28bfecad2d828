package classify_test

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"io"
	"strings"
	"syscall"
	"testing"

	"github.com/IBM/sarama"
	"github.com/stretchr/testify/assert"

	"github.com/pawl/pawl/classify"
)

// The rules that match a type by its name are tested in sdktest, with the real
// SDKs. Evidence reaches their tables from here.
func TestCodeTables(t *testing.T) {
	for family, rows := range map[string]map[string]string{
		"kafka": {
			authn:     "33 34 58",
			authz:     "29 30 31 53 65",
			readRetry: "2 3 5 6 7 8 9 13 14 15 16 19 20 41 44 51 56 70 71 72 74 75 78 80 83 84 88 89 100 103 106 122 123 129 133",
			readFatal: "1", readUnknown: "-1",
			oursFatal:   "4 10 12 17 18 21 23 24 26 28 32 35 42 43 48 50 52 76 82 87 90",
			oursRetry:   "22 25 27 45 47 49 55 59 79 81 110 113 120",
			oursUnknown: "0 11 36 46 128 200",
		},
		"http": {authn: "401", authz: "403", readFatal: "404", readRetry: "408 421 423 425 429 500 503 599", oursFatal: "400 409 422"},
		"oauth": {
			authn: "invalid_client invalid_grant", authz: "unauthorized_client invalid_scope access_denied",
			oursFatal: "invalid_request", readRetry: "temporarily_unavailable server_error slow_down",
		},
		"kerberos": {oursUnknown: "33 37", authn: "1 6 18 23 24", authz: "12", oursFatal: "7", readRetry: "29"},
		"grpc":     {authz: "7", readFatal: "5 9 15", readRetry: "4 8 10 13 14", oursFatal: "3 6 11 12", oursUnknown: "1 2 16"},
		"pulsar": {
			authn: "AuthenticationError", authz: "AuthorizationError",
			readFatal: "TopicNotFound SubscriptionNotFound TopicTerminatedError",
			readRetry: "ServiceNotReady TooManyRequests MetadataError PersistenceError",
		},
		"clickhouse": {
			authn: "192 193 194 516", authz: "164 195 291 497", readFatal: "60 81",
			oursFatal: "6 16 20 27 33 47 50 53 62 69 248 321 349 396 407 565",
			readRetry: "159 201 202 203 209 210 225 241 242 243 252 279 285 319 999",
		},
		"postgres": {
			authn: "28P01", unspecified: "28000", authz: "42501", readFatal: "3D000 3F000 42P01 57P04 XX001 XX002",
			readRetry: "55P03 55006 25006 25P03", readUnknown: "XX000", oursUnknown: "57014 25P02",
		},
		"aws": {
			oursUnknown: "RequestTimeTooSkewed RequestExpired InvalidIdentityToken IDPRejectedClaim IDPCommunicationError",
			authz:       "AccessDenied AccessDeniedException RegionDisabledException KMSOptInRequired GlueEncryptionException",
			mod:         "KMSAccessDeniedException",
			readRetry: `Throttling ThrottlingException ProvisionedThroughputExceededException LimitExceededException KMSThrottlingException
				ResourceInUseException InternalServiceException OperationTimeoutException DependencyTimeoutException`,
			readFatal: "ResourceNotFoundException EntityNotFoundException KMSNotFoundException KMSDisabledException KMSInvalidStateException DisabledException",
			oursFatal: "InvalidArgumentException InvalidInputException ValidationException MalformedPolicyDocument",
			oursRetry: "ExpiredIteratorException ExpiredNextTokenException",
		},
	} {
		for want, codes := range rows {
			for code := range strings.FieldsSeq(codes) {
				code = family + "_" + code
				check(t, nil, []fixture{{code, coded(code), want, code}})
			}
		}
	}
}

func TestKafkaCodeIsANumberOnlyForTheProtocolsCodes(t *testing.T) {
	for want, err := range map[int16]error{
		-1: sarama.ErrUnknown,
		29: coded("kafka_29"),
		58: sarama.Wrap(sarama.ErrSASLAuthenticationFailed, errors.New("Too many connects")),
	} {
		code, ok := classify.Classify(err).KafkaCode()
		assert.True(t, ok, err)
		assert.Equal(t, want, code)
	}
	for _, err := range []error{nil, errOpaque, sarama.ErrOutOfBrokers, sarama.KError(30000), coded("grpc_7")} {
		_, ok := classify.Classify(err).KafkaCode()
		assert.False(t, ok, err)
	}
}

func TestDecidedTellsAnUnknownErrorFromAnUnknownDisposition(t *testing.T) {
	assert.True(t, classify.Classify(context.Canceled).Decided())
	assert.False(t, classify.Classify(errOpaque).Decided())
	assert.False(t, classify.Classify(nil).Decided())
}

func TestUnlistedCodesShareALabel(t *testing.T) {
	check(t, nil, []fixture{
		{"kafka", sarama.KError(30000), oursUnknown, "kafka_other"},
		{"aws", aws(400, "Anything", ""), oursUnknown, "aws_other"},
		{"clickhouse", coded("clickhouse_123456"), oursUnknown, "clickhouse_other"},
		{"postgres", &pgError{state: "P0001"}, oursUnknown, "postgres_other"},
		{"grpc", grpc(99, ""), oursUnknown, "unknown"},
		{"oauth", coded("oauth_anything"), oursUnknown, "unknown"},
	})
}

func TestSarama(t *testing.T) {
	outOfBrokers := func(causes ...error) error { return sarama.Wrap(sarama.ErrOutOfBrokers, causes...) }
	login := func(code sarama.KError, message string) error {
		return outOfBrokers(sarama.Wrap(code, errors.New(message)))
	}
	check(t, nil, []fixture{
		{"no cause", outOfBrokers(), readRetry, "kafka_out_of_brokers"},
		{"the bare sentinel", sarama.ErrOutOfBrokers, readRetry, "kafka_out_of_brokers"},
		{"an unknown cause", outOfBrokers(errOpaque), readRetry, "kafka_out_of_brokers"},
		{"a cause that decides", outOfBrokers(dial(context.Canceled)), oursUnknown, "canceled"},
		{"a closed socket", outOfBrokers(io.EOF), readRetry, "eof"},
		{"one broker down, one refusing", outOfBrokers(dial(syscall.ECONNREFUSED), login(58, "no")), authn, "kafka_58"},
		{"bad password", login(58, "Authentication failed: Invalid username or password"), authn, "kafka_58"},
		{"a message that another rule would read", login(58, "ServiceNotReady"), authn, "kafka_58"},
		{"no message", sarama.Wrap(sarama.KError(58)), authn, "kafka_58"},
		{"SASL state", login(34, "Unexpected request"), authn, "kafka_34"},
		{"MSK IAM", login(58, "[7d0ab893]: Access denied"), unspecified, "kafka_58_access_denied"},
		{"MSK throttling", login(58, "[446c81dc]: Too many connects"), readRetry, "kafka_58_throttled"},
		{"a token near its end", login(58, "[446c81dc]: Session too short"), oursRetry, "kafka_58_reauthentication"},
		{"a new subject", login(58, "Cannot change principals during re-authentication from User.a: User.b"), oursRetry, "kafka_58_reauthentication"},
		{"admin", &sarama.TopicError{Err: denied}, authz, "kafka_29"},
		{"EOF from the producer", &sarama.ProducerError{Err: io.ErrUnexpectedEOF}, readRetry, "eof"},
		{"configuration", sarama.ConfigurationError("x"), oursFatal, "kafka_configuration"},
		{"encoding", sarama.PacketEncodingError{}, oursFatal, "kafka_encoding"},
		{"decoding", sarama.PacketDecodingError{}, readUnknown, "kafka_bad_response"},
		{"breaker", errors.New("circuit breaker is open"), oursUnknown, "kafka_breaker_open"},
		{"a sentinel's text alone", errors.New(sarama.ErrClosedClient.Error()), oursUnknown, "unknown"},
	})
	for want, sentinels := range map[string][]error{
		readRetry: {
			sarama.ErrNotConnected, sarama.ErrBrokerNotFound, sarama.ErrControllerNotAvailable,
			sarama.ErrIncompleteResponse, sarama.ErrConsumerRetriesExhausted,
		},
		readUnknown: {sarama.ErrInsufficientData},
		oursFatal: {
			sarama.ErrInvalidPartition, sarama.ErrMessageTooLarge, sarama.ErrDecompressedBatchTooLarge,
			sarama.ErrNonTransactedProducer, sarama.ErrClosedClient, sarama.ErrClosedConsumerGroup, sarama.ErrShuttingDown,
		},
		oursRetry:   {sarama.ErrProducerRetryBufferOverflow, sarama.ErrMessageNotSubmitted},
		oursUnknown: {sarama.ErrAlreadyConnected},
	} {
		for _, err := range sentinels {
			assert.Equal(t, want, labels(classify.Classify(err)), err)
			assert.Equal(t, want, labels(classify.Classify(sarama.Wrap(err, errOpaque))), err)
		}
	}
}

func TestAWS(t *testing.T) {
	call := func(service, operation string, err error) error { return &awsOperation{link{err}, service, operation} }
	down := &awsConnection{link{dial(syscall.ECONNREFUSED)}}
	static := classify.StaticCredential
	check(t, nil, []fixture{
		{"canceled", &awsCanceled{link{down}}, oursUnknown, "canceled"},
		{"unreachable", &awsResponse{link{down}, 0}, readRetry, "aws_connection"},
		{"instance metadata", call("ec2imds", "GetMetadata", aws(401, "", "")), oursUnknown, "aws_ambient_credential"},
		{"web identity", call("STS", "AssumeRoleWithWebIdentity", aws(403, "AccessDenied", "")), oursUnknown, "aws_ambient_credential"},
		{"a role refused", refreshing(call("STS", "AssumeRole", aws(403, "AccessDenied", ""))), authz, "aws_AccessDenied"},
		{"no credential", refreshing(errOpaque), oursUnknown, "aws_credential_not_loaded"},
		{"no credential, unreachable", refreshing(down), oursUnknown, "aws_credential_not_loaded"},
		{"no credential, no code", refreshing(aws(403, "UnknownError", "")), oursUnknown, "aws_credential_not_loaded"},
		{"late signature", with(static, aws(400, "InvalidSignatureException", "Signature expired: x")), oursUnknown, "aws_clock_skew"},
		{"early signature", with(static, aws(403, "SignatureDoesNotMatch", "Signature not yet current: x")), oursUnknown, "aws_clock_skew"},
		{"no code, 403", aws(403, "UnknownError", ""), mod, "http_403"},
		{"no code, 404", aws(404, "UnknownError", ""), readFatal, "http_404"},
		{"another code, 403", aws(403, "Novel", ""), oursUnknown, "aws_other"},
		{"another code, 429", aws(429, "Novel", ""), readRetry, "http_429"},
		{"another code, 500", aws(500, "Novel", ""), readRetry, "http_500"},
		{"another SDK with the same methods", &awsError{link{dial(io.EOF)}, "Novel", ""}, readRetry, "eof"},
	})
	for code := range strings.FieldsSeq(`InvalidSignatureException SignatureDoesNotMatch ExpiredToken ExpiredTokenException
		UnrecognizedClientException InvalidClientTokenId`) {
		err := aws(403, code, "")
		check(t, nil, []fixture{
			{"static", with(static, err), authn, "aws_" + code},
			{"ambient", with(classify.AmbientCredential, err), oursUnknown, "aws_" + code},
			{"unmarked", err, oursUnknown, "aws_" + code},
		})
	}
}

func TestGRPC(t *testing.T) {
	check(t, nil, []fixture{
		{"ok", grpc(0, ""), oursUnknown, "unknown"},
		{"not found", grpc(5, "Resource not found"), readFatal, "grpc_5"},
		{"or denied", grpc(5, "Requested project not found or user does not have access to it"), mod, "grpc_5"},
	})
}

func TestPostgres(t *testing.T) {
	for want, states := range map[string]string{
		readRetry: "08006 40001 53300 57P01", readUnknown: "58030", oursFatal: "0A000 22001 23505 42601",
	} {
		for state := range strings.FieldsSeq(states) {
			check(t, nil, []fixture{{state, &pgError{state: state}, want, "postgres_class_" + state[:2]}})
		}
	}
	check(t, nil, []fixture{
		{"bad connection", driver.ErrBadConn, readRetry, "sql_connection_lost"},
		{"no rows", sql.ErrNoRows, oursUnknown, "unknown"},
		{"no state", &pgError{link{dial(io.EOF)}, ""}, readRetry, "eof"},
	})
}

// textFixtures has an entry for each rule that reads a flattened error, and
// seeds the fuzzer.
var textFixtures = []struct{ text, want, code string }{
	{"records have timed out before they were able to be produced", readRetry, "kafka_record_timeout"},
	{"record failed after being retried too many times", readRetry, "kafka_retries_exhausted"},
	{"the maximum amount of records are buffered, cannot buffer more", oursRetry, "kafka_buffer_full"},
	{"decompressed data would exceed MaxDecompressBatchBytes", oursFatal, "kafka_fetch_too_large"},
	{"client closed", oursFatal, "kafka_client_closed"},
	{"client closed the door", oursUnknown, "unknown"},
	{"conn closed", readRetry, "postgres_connection_lost"},
	{"invalid connection", readRetry, "mysql_connection_lost"},
	{"invalid connection string", oursUnknown, "unknown"},
	{"invalid DSN: missing the slash separating the database name", oursFatal, "mysql_configuration"},

	{`oauth2: cannot fetch token: Post "http://idp": dial tcp 127.0.0.1:1: connect: connection refused`, readRetry, "oauth_unreachable"},
	{`oauth2: cannot fetch token: Post "http://idp": read tcp a->b: read: connection reset by peer`, readRetry, "oauth_unreachable"},
	{`oauth2: cannot fetch token: Post "http://idp": write tcp a->b: write: broken pipe`, readRetry, "oauth_unreachable"},
	{`oauth2: cannot fetch token: Post "http://idp": context deadline exceeded (Client.Timeout exceeded while awaiting headers)`, readRetry, "oauth_unreachable"},
	{`oauth2: cannot fetch token: Post "http://idp": dial tcp 127.0.0.1:1: operation was canceled`, oursUnknown, "unknown"},
	{`oauth2: cannot fetch token: Post "idp": unsupported protocol scheme ""`, oursUnknown, "unknown"},

	{"could not get valid TGT: [Root cause: KDC_Error] KRB Error: (24) KDC_ERR_PREAUTH_FAILED", authn, "kerberos_24"},
	{"[Root cause: Networking_Error] KRB Error: (37) KRB_AP_ERR_SKEW", oursUnknown, "kerberos_37"},
	{"KRB Error: (37) KRB_AP_ERR_SKEW < matching key not found in keytab", oursUnknown, "kerberos_37"},
	{"[Root cause: KRBMessage_Handling_Error] password/keytab incorrect < clock skew with KDC too large", oursUnknown, "kerberos_clock_skew"},
	{"[Root cause: Decrypting_Error] password/keytab incorrect < matching key not found in keytab", oursFatal, "kerberos_keytab"},
	{"[Root cause: Decrypting_Error] AS_REP is not valid or client password/keytab incorrect", authn, "kerberos_wrong_key"},
	{"[Root cause: Encoding_Error] AS_REP is not valid or client password/keytab incorrect", oursUnknown, "unknown"},
	{"[Root cause: Configuration_Error] client does not have a username", oursFatal, "kerberos_configuration"},
	{"[Root cause: Networking_Error] failed sending AS_REQ to KDC", readRetry, "kerberos_unreachable"},
	{"matching key not found", oursUnknown, "unknown"},

	{"server error: AuthorizationError: Client is not authorized to subscribe", authz, "pulsar_AuthorizationError"},
	{"TopicNotFound", readFatal, "pulsar_TopicNotFound"},
	{"server error: ConsumerBusy: not an AuthenticationError", oursUnknown, "unknown"},
	{"connection error", oursUnknown, "unknown"},
	{"request timed out", oursUnknown, "unknown"},

	{"clickhouse [execute]:: 404 code: Code: 60. DB::Exception: Table a.b does not exist", readFatal, "clickhouse_60"},
	{"Code: 252. DB::Exception: Too many parts (300). Code: 60. DB::Exception", readRetry, "clickhouse_252"},
	{"Code: 252. DB::Exception: Too many partitions for single INSERT block (more than 100)", oursFatal, "clickhouse_252_partitions"},
	{"StatusCode: 500, Code: 516. DB::Exception: default: Authentication failed", authn, "clickhouse_516"},
	{"Code: 401, Reason: DB:: unauthorized", oursUnknown, "unknown"},
	{"Code: 60. No such thing", oursUnknown, "unknown"},

	{"403 Forbidden", oursUnknown, "unknown"},
	{"access denied: connection refused: unauthorized", oursUnknown, "unknown"},
}

func TestTextRules(t *testing.T) {
	for _, f := range textFixtures {
		check(t, nil, []fixture{
			{f.text, errors.New(f.text), f.want, f.code},
			{"a wrapper's own words: " + f.text, fmt.Errorf("%s%w", f.text, errOpaque), oursUnknown, "unknown"},
		})
	}
}
