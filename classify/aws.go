package classify

import (
	"slices"
	"strings"
)

// awsNoCode is the code that the SDK makes up when a response has none.
const awsNoCode = "UnknownError"

var awsClockSkewError = typeName{"github.com/aws/aws-sdk-go-v2/aws/retry", "retryableClockSkewError"}

// awsCodes covers Kinesis, STS, KMS and Glue. ErrorFault is of no use here:
// it calls throttling the client's fault.
var awsCodes = newTable(map[class][]string{
	oursUnknown: {
		"RequestTimeTooSkewed", "RequestExpired", // our clock
		"InvalidIdentityToken", "IDPRejectedClaim", "IDPCommunicationError", // our ambient identity
	},
	authorization: {
		"AccessDenied", "AccessDeniedException", "RegionDisabledException", "KMSOptInRequired",
		"GlueEncryptionException",
	},
	missingOrDenied: {"KMSAccessDeniedException"},
	readRetriable: {
		"Throttling", "ThrottlingException", "ProvisionedThroughputExceededException", "LimitExceededException",
		"KMSThrottlingException", "ResourceInUseException", "InternalServiceException",
		"OperationTimeoutException", "DependencyTimeoutException",
	},
	readFatal: {
		"ResourceNotFoundException", "EntityNotFoundException", "KMSNotFoundException", "KMSDisabledException",
		"KMSInvalidStateException", "DisabledException",
	},
	oursFatal: {
		"InvalidArgumentException", "InvalidInputException", "ValidationException", "MalformedPolicyDocument",
	},
	oursRetriable: {"ExpiredIteratorException", "ExpiredNextTokenException"}, // the next try gets a new one
})

var awsCredentialCodes = []string{
	"InvalidSignatureException", "SignatureDoesNotMatch", "ExpiredToken", "ExpiredTokenException",
	"UnrecognizedClientException", "InvalidClientTokenId",
}

type (
	awsAPIError interface {
		ErrorCode() string
		ErrorMessage() string
	}
	awsResponseError  interface{ HTTPStatusCode() int }
	awsOperationError interface {
		Service() string
		Operation() string
	}
)

// awsScope is what the SDK's wrappers say about the error beneath them.
type awsScope struct {
	status     int64 // of the response
	refreshing bool  // the call was made to load a credential
}

func (s *awsScope) enter(n *node) {
	s.refreshing = s.refreshing || isAWSRefresh(n)
	if e, ok := n.err.(awsResponseError); ok {
		s.status = int64(e.HTTPStatusCode())
	}
}

func isAWSRefresh(n *node) bool {
	return strings.HasPrefix(n.wrapperText, "failed to refresh cached credentials")
}

func awsRefreshRule(n *node) decision {
	if isAWSRefresh(n) {
		return oursUnknown.as("aws_credential_not_loaded")
	}
	return undecided
}

func awsRule(n *node) decision {
	if e, ok := n.err.(interface{ CanceledError() bool }); ok && e.CanceledError() {
		return oursUnknown.as("canceled").overriding()
	}
	if n.typ == awsClockSkewError {
		return oursUnknown.as("aws_clock_skew").overriding()
	}
	if e, ok := n.err.(awsOperationError); ok {
		if e.Service() == "ec2imds" || e.Service() == "STS" && e.Operation() == "AssumeRoleWithWebIdentity" {
			return oursUnknown.as("aws_ambient_credential").overriding()
		}
	}
	if e, ok := n.err.(awsAPIError); ok {
		if code := e.ErrorCode(); code != "" && code != awsNoCode {
			return awsReply(n, code, clip(e.ErrorMessage()))
		}
	}
	if n.aws.refreshing { // without a code, awsRefreshRule decides
		return undecided
	}
	if e, ok := n.err.(interface{ ConnectionError() bool }); ok && e.ConnectionError() {
		return readRetriable.as("aws_connection")
	}
	if _, ok := n.err.(awsResponseError); ok { // it counts only if no code beneath it decided
		d := httpStatus(n.aws.status)
		if d.class == authorization {
			d.class = missingOrDenied
		}
		return d
	}
	return undecided
}

// awsReply decides a response that has a code.
func awsReply(n *node, code, message string) decision {
	if strings.Contains(message, "Signature expired") || strings.Contains(message, "Signature not yet current") {
		return oursUnknown.as("aws_clock_skew")
	}
	if d := awsCode(code, n.evidence.Credential); d.decided() {
		return d
	}
	switch status := n.aws.status; {
	case status == 429 || status >= 500:
		return httpStatus(status)
	case status == 0: // no sign that this is AWS at all
		return undecided
	}
	return oursUnknown.as("aws_other")
}

func awsCode(code string, credential Credential) decision {
	if slices.Contains(awsCredentialCodes, code) {
		return rejectedCredential(credential).as("aws_" + code)
	}
	return awsCodes.decide(code, "aws_"+code)
}
