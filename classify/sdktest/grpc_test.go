package sdktest

import (
	"context"
	"fmt"
	"testing"

	"github.com/googleapis/gax-go/v2/apierror"
	"github.com/stretchr/testify/require"
	"google.golang.org/api/googleapi"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/emptypb"
)

func invoke(ctx context.Context, t *testing.T, addr string) error {
	t.Helper()
	conn, err := grpc.NewClient("passthrough:///"+addr, grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithNoProxy())
	require.NoError(t, err)
	defer func() { require.NoError(t, conn.Close()) }()
	return conn.Invoke(ctx, "/stub.Source/Read", new(emptypb.Empty), new(emptypb.Empty))
}

func grpcFailure(t *testing.T, code codes.Code, message string) error {
	t.Helper()
	server := grpc.NewServer(grpc.UnknownServiceHandler(func(any, grpc.ServerStream) error { return status.Error(code, message) }))
	defer server.Stop()
	l := listen(t)
	go func() { _ = server.Serve(l) }()
	return invoke(t.Context(), t, l.Addr().String())
}

func gax(t *testing.T, err error, wrap bool) error {
	t.Helper()
	parsed, ok := apierror.ParseError(err, wrap)
	require.True(t, ok)
	return parsed
}

func TestGRPC(t *testing.T) {
	for want, list := range map[string][]codes.Code{
		authz:       {codes.PermissionDenied},
		readFatal:   {codes.NotFound, codes.FailedPrecondition, codes.DataLoss},
		readRetry:   {codes.DeadlineExceeded, codes.ResourceExhausted, codes.Aborted, codes.Internal, codes.Unavailable},
		oursFatal:   {codes.InvalidArgument, codes.AlreadyExists, codes.OutOfRange, codes.Unimplemented},
		oursUnknown: {codes.Canceled, codes.Unknown, codes.Unauthenticated},
	} {
		for _, code := range list {
			err := grpcFailure(t, code, "no")
			for _, err := range []error{err, gax(t, err, true), gax(t, err, false)} {
				expect(t, err, want, fmt.Sprintf("grpc_%d", code))
			}
		}
	}
	expect(t, static(grpcFailure(t, codes.Unauthenticated, "no")), authn, "grpc_16")
	expect(t, grpcFailure(t, codes.NotFound, "Requested project not found or user does not have access to it"), mod, "grpc_5")
	expect(t, invoke(t.Context(), t, refusing(t)), readRetry, "grpc_14")

	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	expect(t, invoke(ctx, t, silent(t)), oursUnknown, "grpc_1")
}

func TestGaxOverHTTP(t *testing.T) {
	failure := func(status int) error { return gax(t, &googleapi.Error{Code: status}, true) }
	expect(t, failure(401), oursUnknown, "http_401")
	expect(t, static(failure(401)), authn, "http_401")
	expect(t, failure(403), authz, "http_403")
	expect(t, failure(502), readRetry, "http_502")
}

func TestGoogleThrottlesWith403(t *testing.T) {
	refusal := func(reason string) *googleapi.Error {
		return &googleapi.Error{Code: 403, Errors: []googleapi.ErrorItem{{Reason: reason}}}
	}
	// Google's generated clients put gax's error inside their own.
	nested := refusal("userRateLimitExceeded")
	nested.Wrap(gax(t, nested, false))
	detailed := &googleapi.Error{Code: 403, Body: `{"error":{"code":403,"details":[
		{"@type":"type.googleapis.com/google.rpc.ErrorInfo","reason":"RATE_LIMIT_EXCEEDED"}]}}`}

	for _, err := range []error{refusal("rateLimitExceeded"), gax(t, refusal("rateLimitExceeded"), true), nested, gax(t, detailed, true)} {
		expect(t, err, readRetry, "http_403_throttled")
	}
	expect(t, gax(t, refusal("forbidden"), true), authz, "http_403")
}
