package classify

import (
	"reflect"
	"strings"
)

const (
	pulsarPackages = "github.com/apache/pulsar-client-go/"
	pulsarTimeout  = 3
)

var (
	pulsarClientError = typeName{pulsarPackages + "pulsar", "Error"}
	pulsarAdminError  = typeName{pulsarPackages + "pulsaradmin/pkg/rest", "Error"}
)

// pulsarNames are the broker's errors, which the client reports as text.
var pulsarNames = newTable(map[class][]string{
	authentication: {"AuthenticationError"},
	authorization:  {"AuthorizationError"},
	readFatal:      {"TopicNotFound", "SubscriptionNotFound", "TopicTerminatedError"},
	readRetriable:  {"ServiceNotReady", "TooManyRequests", "MetadataError", "PersistenceError"},
})

// pulsarResults are the client's own.
var pulsarResults = map[int64]decision{
	2:             oursFatal.as("pulsar_configuration"),
	pulsarTimeout: readRetriable.as("pulsar_timeout"),
	7:             oursFatal.as("pulsar_configuration"), // AuthenticationError, but raised only for a bad provider
	27:            oursFatal.as("pulsar_message_too_big"),
	28:            readFatal.as("pulsar_TopicNotFound"),
	32:            readFatal.as("pulsar_TopicTerminatedError"),
}

func pulsarRule(n *node) decision {
	switch n.typ {
	case pulsarAdminError:
		return httpStatusField(n, "Code")
	case pulsarClientError:
		result, _ := intOf(reflect.ValueOf(n.err).MethodByName("Result").Call(nil)[0])
		if result == pulsarTimeout && strings.Contains(n.err.Error(), "context expired") {
			return oursUnknown.as("canceled")
		}
		return pulsarResults[result]
	}
	if reply, ok := strings.CutPrefix(n.text, "server error: "); ok {
		name, _, _ := strings.Cut(reply, ":")
		return pulsarName(name)
	}
	return pulsarName(n.text)
}

func pulsarName(name string) decision {
	if c, ok := pulsarNames[name]; ok {
		return c.as("pulsar_" + name)
	}
	return undecided
}
