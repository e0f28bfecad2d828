package classify_test

import (
	"errors"
	"fmt"
	"net"
	"testing"

	"github.com/stretchr/testify/assert"
	"go.uber.org/goleak"

	"github.com/pawl/pawl/classify"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// Verdicts without their codes, as labels spells them.
const (
	authn       = "AUTH/authentication FATAL"
	authz       = "AUTH/authorization FATAL"
	mod         = "AUTH/missing_or_denied FATAL"
	unspecified = "AUTH/unspecified FATAL"
	readFatal   = "SOURCE_READ FATAL"
	readRetry   = "SOURCE_READ RETRIABLE"
	readUnknown = "SOURCE_READ UNKNOWN"
	oursFatal   = "UNCLASSIFIED FATAL"
	oursRetry   = "UNCLASSIFIED RETRIABLE"
	oursUnknown = "UNCLASSIFIED UNKNOWN"
)

func labels(v classify.Verdict) string {
	return classify.Verdict{Category: v.Category, Reason: v.Reason, Disposition: v.Disposition}.String()
}

type fixture struct {
	name       string
	err        error
	want, code string
}

// check classifies each fixture, bare and beneath a wrapper that says nothing.
func check(t *testing.T, c *classify.Classifier, fixtures []fixture) {
	t.Helper()
	for _, f := range fixtures {
		for _, err := range []error{f.err, wrap(f.err)} {
			v := c.Classify(err)
			assert.Equal(t, f.want+" "+f.code, labels(v)+" "+v.Code, f.name)
		}
	}
}

// link wraps without calling Error, as fmt.Errorf would.
type link struct{ next error }

func (l *link) Error() string { return "link" }
func (l *link) Unwrap() error { return l.next }

func wrap(err error) error { return &link{err} }

// fork is a list of errors that can be neither hashed nor compared.
type fork []error

func (fork) Error() string     { return "fork" }
func (f fork) Unwrap() []error { return f }

// hostile panics in every method that a rule might call.
type hostile struct{ next error }

func (hostile) Error() string             { panic("Error") }
func (hostile) Is(error) bool             { panic("Is") }
func (hostile) As(any) bool               { panic("As") }
func (hostile) Verdict() classify.Verdict { panic("Verdict") }
func (hostile) SQLState() string          { panic("SQLState") }
func (hostile) ErrorCode() string         { panic("ErrorCode") }
func (hostile) ErrorMessage() string      { panic("ErrorMessage") }
func (hostile) HTTPStatusCode() int       { panic("HTTPStatusCode") }
func (hostile) GRPCStatus() *grpcStatus   { panic("GRPCStatus") }
func (h hostile) Unwrap() error           { return h.next }

type brokenUnwrap struct{}

func (brokenUnwrap) Error() string { return "broken" }
func (brokenUnwrap) Unwrap() error { panic("Unwrap") }

// pinned classifies itself.
type pinned struct {
	link
	verdict classify.Verdict
}

func (p *pinned) Verdict() classify.Verdict { return p.verdict }

// The SDKs that are matched by their methods need no import to stand in for.
type (
	pgError struct {
		link
		state string
	}
	awsError struct {
		link
		code, message string
	}
	awsResponse struct {
		link
		status int
	}
	awsOperation struct {
		link
		service, operation string
	}
	awsCanceled   struct{ link }
	awsConnection struct{ link }
	grpcStatus    struct {
		code    uint32
		message string
	}
	grpcError struct {
		link
		status *grpcStatus
	}
)

func (e *pgError) SQLState() string          { return e.state }
func (e *awsError) ErrorCode() string        { return e.code }
func (e *awsError) ErrorMessage() string     { return e.message }
func (e *awsResponse) HTTPStatusCode() int   { return e.status }
func (e *awsOperation) Service() string      { return e.service }
func (e *awsOperation) Operation() string    { return e.operation }
func (*awsCanceled) CanceledError() bool     { return true }
func (*awsConnection) ConnectionError() bool { return true }
func (s *grpcStatus) Code() uint32           { return s.code }
func (s *grpcStatus) Message() string        { return s.message }
func (e *grpcError) GRPCStatus() *grpcStatus { return e.status }

func aws(status int, code, message string) error {
	return &awsResponse{link{&awsError{code: code, message: message}}, status}
}

func refreshing(err error) error { return fmt.Errorf("failed to refresh cached credentials, %w", err) }

func grpc(code uint32, message string) error { return &grpcError{status: &grpcStatus{code, message}} }

func dial(err error) error {
	return &net.OpError{Op: "dial", Net: "tcp", Addr: &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: 9092}, Err: err}
}

func with(c classify.Credential, err error) error {
	return classify.WithEvidence(err, classify.Evidence{Credential: c})
}

func coded(code string) error {
	return classify.WithEvidence(errOpaque, classify.Evidence{Code: code})
}

var errOpaque = errors.New("something went wrong")

// vendorError belongs to an SDK that only users' rules know.
type vendorError struct {
	link
	kind string
}

func vendorRule(kind string, v classify.Verdict) classify.Rule {
	return func(err error, _ classify.Evidence) (classify.Verdict, bool) {
		e, ok := err.(*vendorError) //nolint:errorlint // see Rule
		return v, ok && e.kind == kind
	}
}
