package sdktest

import (
	"context"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/aws/retry"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/credentials/ec2rolecreds"
	"github.com/aws/aws-sdk-go-v2/credentials/stscreds"
	"github.com/aws/aws-sdk-go-v2/feature/ec2/imds"
	"github.com/aws/aws-sdk-go-v2/service/kinesis"
	kms "github.com/aws/aws-sdk-go-v2/service/kms/types"
	"github.com/aws/aws-sdk-go-v2/service/sts"
	"github.com/stretchr/testify/require"
)

const role = "arn:aws:iam::123456789012:role/reader"

var accessKey = credentials.NewStaticCredentialsProvider("AKID", "secret", "")

func retryAtOnce() aws.Retryer {
	return retry.NewStandard(func(o *retry.StandardOptions) {
		o.MaxAttempts = 2
		o.Backoff = retry.BackoffDelayerFunc(func(int, error) (time.Duration, error) { return 0, nil })
	})
}

func listShards(ctx context.Context, url string, provider aws.CredentialsProvider) error {
	client := kinesis.New(kinesis.Options{Region: "us-east-1", BaseEndpoint: &url, Credentials: provider, Retryer: retryAtOnce()})
	_, err := client.ListShards(ctx, &kinesis.ListShardsInput{StreamName: aws.String("orders")})
	return err
}

func stsClient(url string) *sts.Client {
	return sts.New(sts.Options{Region: "us-east-1", BaseEndpoint: &url, Credentials: accessKey, Retryer: retryAtOnce()})
}

func jsonFault(code, message string) string {
	return fmt.Sprintf(`{"__type":%q,"message":%q}`, code, message)
}

func xmlFault(code string) string {
	return "<ErrorResponse><Error><Code>" + code + "</Code><Message>no</Message></Error></ErrorResponse>"
}

func TestKinesis(t *testing.T) {
	call := func(status int, body string, headers ...string) error {
		return listShards(t.Context(), answer(t, status, body, headers...), accessKey)
	}
	for code, want := range map[string]string{
		"AccessDeniedException":                  authz,
		"KMSOptInRequired":                       authz,
		"KMSAccessDeniedException":               mod,
		"ProvisionedThroughputExceededException": readRetry,
		"LimitExceededException":                 readRetry,
		"ResourceInUseException":                 readRetry,
		"ResourceNotFoundException":              readFatal,
		"KMSDisabledException":                   readFatal,
		"ExpiredIteratorException":               oursRetry,
		"InvalidArgumentException":               oursFatal,
	} {
		expect(t, call(400, jsonFault(code, "no")), want, "aws_"+code)
	}
	for _, code := range []string{"UnrecognizedClientException", "InvalidSignatureException", "ExpiredTokenException"} {
		err := call(400, jsonFault(code, "no"))
		expect(t, err, oursUnknown, "aws_"+code)
		expect(t, static(err), authn, "aws_"+code)
	}
	expect(t, static(call(400, jsonFault("InvalidSignatureException", "Signature expired: x"))), oursUnknown, "aws_clock_skew")
	expect(t, call(400, jsonFault("NovelException", "no")), oursUnknown, "aws_other")
	expect(t, call(500, jsonFault("InternalFailureException", "no")), readRetry, "http_500")
	expect(t, call(403, ""), mod, "http_403")
	expect(t, call(403, htmlPage), mod, "http_403")
	expect(t, call(503, ""), readRetry, "http_503")
	expect(t, listShards(t.Context(), "http://"+refusing(t), accessKey), readRetry, "aws_connection")

	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	expect(t, listShards(ctx, "http://"+silent(t), accessKey), oursUnknown, "canceled")
}

func TestAWSClockSkew(t *testing.T) {
	later := time.Now().Add(10 * time.Minute).UTC().Format(http.TimeFormat)
	url := answer(t, 400, jsonFault("InvalidSignatureException", "no"), "Date", later)
	client := kinesis.New(kinesis.Options{Region: "us-east-1", BaseEndpoint: &url, Credentials: accessKey, RetryMaxAttempts: 1})
	_, err := client.ListStreams(t.Context(), &kinesis.ListStreamsInput{})
	expect(t, static(err), oursUnknown, "aws_clock_skew")
}

func TestSTS(t *testing.T) {
	assume := func(url string) error {
		provider := aws.NewCredentialsCache(stscreds.NewAssumeRoleProvider(stsClient(url), role))
		return listShards(t.Context(), "http://"+refusing(t), provider)
	}
	for code, want := range map[string]string{
		"AccessDenied":            authz,
		"RegionDisabledException": authz,
		"InvalidClientTokenId":    authn,
		"SignatureDoesNotMatch":   authn,
		"ExpiredToken":            authn,
		"Throttling":              readRetry,
		"MalformedPolicyDocument": oursFatal,
	} {
		expect(t, static(assume(answer(t, 403, xmlFault(code)))), want, "aws_"+code)
	}
	expect(t, assume("http://"+refusing(t)), oursUnknown, "aws_credential_not_loaded")
}

func TestAmbientCredentials(t *testing.T) {
	load := func(provider aws.CredentialsProvider) error {
		return listShards(t.Context(), "http://"+refusing(t), aws.NewCredentialsCache(provider))
	}
	tokenFile := filepath.Join(t.TempDir(), "token")
	webIdentity := stscreds.NewWebIdentityRoleProvider(
		stsClient(answer(t, 403, xmlFault("AccessDenied"))), role, stscreds.IdentityTokenFile(tokenFile))
	expect(t, load(webIdentity), oursUnknown, "aws_credential_not_loaded")
	require.NoError(t, os.WriteFile(tokenFile, []byte("token"), 0o600))
	expect(t, load(webIdentity), oursUnknown, "aws_ambient_credential")

	// The endpoint is a stub's, never the instance's own.
	metadata := imds.New(imds.Options{Endpoint: answer(t, 404, ""), ClientEnableState: imds.ClientEnabled, Retryer: retryAtOnce()})
	expect(t, load(ec2rolecreds.New(func(o *ec2rolecreds.Options) { o.Client = metadata })), oursUnknown, "aws_ambient_credential")
}

func TestKMS(t *testing.T) {
	expect(t, &kms.DisabledException{}, readFatal, "aws_DisabledException")
	expect(t, &kms.KMSInvalidStateException{}, readFatal, "aws_KMSInvalidStateException")
	expect(t, &kms.DependencyTimeoutException{}, readRetry, "aws_DependencyTimeoutException")
}
