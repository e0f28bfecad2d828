package classify

import (
	"reflect"
	"strings"
)

const (
	grpcNotFound        = 5
	grpcUnauthenticated = 16
)

var grpcCodes = newNumberTable(map[class][]int64{
	authorization: {7},                   // PermissionDenied
	readFatal:     {grpcNotFound, 9, 15}, // FailedPrecondition, DataLoss
	readRetriable: {4, 8, 10, 13, 14},    // DeadlineExceeded, ResourceExhausted, Aborted, Internal, Unavailable
	oursFatal:     {3, 6, 11, 12},        // InvalidArgument, AlreadyExists, OutOfRange, Unimplemented
	oursUnknown:   {1, 2},                // Canceled, Unknown
})

func grpcRule(n *node) decision {
	if d := googleRule(n); d.decided() {
		return d
	}
	if n.text != "" {
		return undecided
	}
	// The method returns a type of the SDK, so no interface here can name it.
	// Constant method names let the linker go on dropping unused methods.
	method := reflect.ValueOf(n.err).MethodByName("GRPCStatus")
	if !method.IsValid() {
		return undecided
	}
	status := method.Call(nil)[0]
	code, _ := intOf(status.MethodByName("Code").Call(nil)[0])
	if code == grpcNotFound {
		message := clip(status.MethodByName("Message").Call(nil)[0].String())
		if strings.Contains(message, "not found or user does not have access") { // Pub/Sub, of a project
			return missingOrDenied.as("grpc_5")
		}
	}
	return grpcCode(code, n.evidence.Credential)
}

func grpcCode(code int64, credential Credential) decision {
	if code == grpcUnauthenticated { // also what the client says when its own token fetch fails
		return rejectedCredential(credential).as("grpc_16")
	}
	return grpcCodes.number("grpc_", code)
}
