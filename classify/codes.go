package classify

import (
	"cmp"
	"strconv"
	"strings"
)

// class is a verdict's category, reason and disposition.
type class struct {
	category    Category
	reason      Reason
	disposition Disposition
	// ifStatic turns it into authentication if the credential is static. It is for "your credential is
	// no good" from a service whose SDK also fetches and renews credentials by itself.
	ifStatic bool
}

var (
	oursUnknown     = class{}
	oursRetriable   = class{disposition: Retriable}
	oursFatal       = class{disposition: Fatal}
	readUnknown     = class{category: SourceRead}
	readRetriable   = class{category: SourceRead, disposition: Retriable}
	readFatal       = class{category: SourceRead, disposition: Fatal}
	authentication  = class{category: Auth, reason: Authentication, disposition: Fatal}
	authorization   = class{category: Auth, reason: Authorization, disposition: Fatal}
	missingOrDenied = class{category: Auth, reason: MissingOrDenied, disposition: Fatal}
	refused         = class{category: Auth, reason: Unspecified, disposition: Fatal}
	badCredential   = class{ifStatic: true}
)

// codeRows has every code that a service sends and that we know. Only these, HTTP's statuses and
// Kafka's numbers reach a verdict, which is what keeps its codes bounded.
var codeRows = []struct {
	service string
	class   class
	codes   string
}{
	// These follow Kafka's protocol, not either client's retriable flag.
	{"kafka", authentication, "33 34 58"},                            // SASL mechanism, state, login
	{"kafka", authorization, "29 30 31 53 65"},                       // topic, group, cluster, transactional ID, token
	{"kafka", readRetriable, "2 3 100 103 106"},                      // corrupt in transit, topic not known yet
	{"kafka", readRetriable, "5 6 41 72 74 75 78 80 83 84"},          // leader or controller on the move
	{"kafka", readRetriable, "7 8 9 13 56 89 129"},                   // timeout, broker, disk, quota, stale bootstrap
	{"kafka", readRetriable, "14 15 16 51 88"},                       // coordinator busy
	{"kafka", readRetriable, "44"},                                   // a policy: Event Hubs throttles with it
	{"kafka", readRetriable, "19 20"},                                // too few in-sync replicas
	{"kafka", readRetriable, "70 71 122 123 133"},                    // fetch and share sessions
	{"kafka", readFatal, "1"},                                        // offset out of range
	{"kafka", readUnknown, "-1"},                                     // unknown server error
	{"kafka", oursFatal, "10 18 32 87"},                              // the record: size, timestamp, validity
	{"kafka", oursFatal, "4 12 17 21 23 24 26 28 35 42 43 48 50 76"}, // the request
	{"kafka", oursFatal, "52 82 90"},                                 // fenced
	{"kafka", oursRetriable, "45 47 49 59 120"},                      // a new producer ID mends these
	{"kafka", oursRetriable, "22 25 27 79 110 113"},                  // so does rejoining the group
	{"kafka", oursRetriable, "55"},                                   // not attempted
	{"kafka", oursRetriable, "81"},                                   // the group is full, until a dead member's session ends

	{"tls_alert", authentication, "42 43 44 45 46 48 116"}, // our certificate is bad or missing
	{"tls_alert", authorization, "49"},

	{"http", authentication, "401"},
	{"http", authorization, "403"},
	{"http", readFatal, "404"},
	{"http", readRetriable, "408 421 423 425 429"},

	{"oauth", authentication, "invalid_client invalid_grant"},
	{"oauth", authorization, "unauthorized_client invalid_scope access_denied"},
	{"oauth", readRetriable, "temporarily_unavailable server_error slow_down"}, // also with status 400
	{"oauth", oursFatal, "invalid_request"},

	{"kerberos", oursUnknown, "33 37"},           // ticket not yet valid, clock skew
	{"kerberos", authentication, "1 6 18 23 24"}, // client expired, unknown or revoked; password expired or wrong
	{"kerberos", authorization, "12"},            // policy
	{"kerberos", oursFatal, "7"},                 // unknown service
	{"kerberos", readRetriable, "29"},            // service unavailable

	// These are of Kinesis, STS, KMS and Glue. ErrorFault is of no use: it calls throttling the client's fault.
	{"aws", oursUnknown, "RequestTimeTooSkewed RequestExpired"},                         // our clock
	{"aws", oursUnknown, "InvalidIdentityToken IDPRejectedClaim IDPCommunicationError"}, // our ambient identity
	{"aws", badCredential, "InvalidSignatureException SignatureDoesNotMatch ExpiredToken ExpiredTokenException"},
	{"aws", badCredential, "UnrecognizedClientException InvalidClientTokenId"},
	{"aws", authorization, "AccessDenied AccessDeniedException RegionDisabledException KMSOptInRequired GlueEncryptionException"},
	{"aws", missingOrDenied, "KMSAccessDeniedException"},
	{"aws", readRetriable, "Throttling ThrottlingException ProvisionedThroughputExceededException LimitExceededException KMSThrottlingException"},
	{"aws", readRetriable, "ResourceInUseException InternalServiceException OperationTimeoutException DependencyTimeoutException"},
	{"aws", readFatal, "ResourceNotFoundException EntityNotFoundException KMSNotFoundException"},
	{"aws", readFatal, "KMSDisabledException KMSInvalidStateException DisabledException"},
	{"aws", oursFatal, "InvalidArgumentException InvalidInputException ValidationException MalformedPolicyDocument"},
	{"aws", oursRetriable, "ExpiredIteratorException ExpiredNextTokenException"}, // the next try gets a new one

	{"grpc", badCredential, "16"},           // Unauthenticated, also when the client's own token fetch fails
	{"grpc", authorization, "7"},            // PermissionDenied
	{"grpc", readFatal, "5 9 15"},           // NotFound, FailedPrecondition, DataLoss
	{"grpc", readRetriable, "4 8 10 13 14"}, // DeadlineExceeded, ResourceExhausted, Aborted, Internal, Unavailable
	{"grpc", oursFatal, "3 6 11 12"},        // InvalidArgument, AlreadyExists, OutOfRange, Unimplemented
	{"grpc", oursUnknown, "1 2"},            // Canceled, Unknown

	{"pulsar", authentication, "AuthenticationError"},
	{"pulsar", authorization, "AuthorizationError"},
	{"pulsar", readFatal, "TopicNotFound SubscriptionNotFound TopicTerminatedError"},
	{"pulsar", readRetriable, "ServiceNotReady TooManyRequests MetadataError PersistenceError"},

	{"clickhouse", authentication, "192 193 194 516"},
	{"clickhouse", authorization, "164 195 291 497"},
	{"clickhouse", readFatal, "60 81"},                                                // unknown table, unknown database
	{"clickhouse", oursFatal, "6 16 20 27 33 47 50 53 62 69 248 321 349 396 407 565"}, // the schema, the data or a limit on them
	{"clickhouse", readRetriable, "252 241"},                                          // merges catch up, and memory is freed
	{"clickhouse", readRetriable, "159 201 202 203 209 210"},                          // timeouts, quotas, connections
	{"clickhouse", readRetriable, "225 242 243 279 285 319 999"},                      // replicas, disks, Keeper

	// The numbers of MySQL and MariaDB come before the class of the SQLSTATE, which is the same for a
	// missing permission, a quota and a mistake in the syntax.
	{"mysql", authentication, "1045 1251 1698 1820 1862 3118 4151"}, // wrong, expired or locked
	{"mysql", refused, "1129 1130 3159"},                            // this host may not connect, or not in clear
	{"mysql", authorization, "1044 1142 1143 1227 1370"},
	{"mysql", readFatal, "1049 1146"},                    // unknown database, unknown table
	{"mysql", readRetriable, "1040 1203 1226 1637"},      // too many connections, queries or transactions
	{"mysql", readRetriable, "1021 1037 1041 1114 1135"}, // out of disk, memory or threads
	{"mysql", readRetriable, "1205 1412 1615"},           // a lock's timeout, or a table that has just changed
	{"mysql", readRetriable, "1290 1792 1836"},           // a replica, as during a failover
	{"mysql", readRetriable, "1927 4031"},                // the server ended the connection
	{"mysql", oursUnknown, "1317 1969 3024"},             // a statement's timeout, or our own cancel
	{"mysql", oursFatal, "1046 1153"},                    // no database was chosen, or a packet is too large
	{"mysql_class", authentication, "28"},
	{"mysql_class", readRetriable, "08 40"},
	{"mysql_class", oursFatal, "0A 21 22 23 42"},

	{"postgres", authentication, "28P01"},
	{"postgres", refused, "28000"}, // no such role, or no line in pg_hba.conf
	{"postgres", authorization, "42501"},
	{"postgres", readFatal, "3D000 3F000 42P01 57P04 XX001 XX002"}, // missing, dropped or corrupt
	{"postgres", readRetriable, "55P03 55006 25006 25P03"},         // a lock, a slot in use, a standby, idle for too long
	{"postgres", readUnknown, "XX000"},
	{"postgres", oursUnknown, "57014 25P02"}, // a timeout or our own cancel; an earlier error
	{"postgres_class", readRetriable, "08 40 53 57"},
	{"postgres_class", readUnknown, "58"},
	{"postgres_class", oursFatal, "0A 22 23 42"},
}

var codes = func() map[[2]string]decision {
	all := map[[2]string]decision{}
	for _, row := range codeRows {
		for code := range strings.FieldsSeq(row.codes) {
			all[[2]string{row.service, code}] = row.class.as(row.service + "_" + code)
		}
	}
	return all
}()

// maxKafkaCode leaves room for the codes that Kafka has yet to define.
const maxKafkaCode = 255

// coded decides a service's code, by its row or else by the service's rule for the rest.
func coded(service, code string) decision {
	if d, listed := codes[[2]string{service, code}]; listed {
		return d
	}
	number, err := strconv.Atoi(code)
	switch label := service + "_" + strconv.Itoa(number); {
	case service == "postgres" && len(code) == 5:
		return cmp.Or(coded("postgres_class", code[:2]), oursUnknown.as("postgres_other"))
	case err != nil:
	case code != strconv.Itoa(number):
		return coded(service, strconv.Itoa(number))
	case service == "http" && 400 <= number && number < 500:
		return oursFatal.as(label)
	case service == "http" && 500 <= number && number < 600:
		return readRetriable.as(label)
	case service == "kafka" && 0 <= number && number <= maxKafkaCode:
		return oursUnknown.as(label)
	case service == "kafka", service == "clickhouse", service == "mysql":
		return oursUnknown.as(service + "_other")
	}
	return undecided
}
