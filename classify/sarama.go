//nolint:errorlint // A rule reads one error; the walk does the unwrapping.
package classify

import (
	"reflect"

	"github.com/IBM/sarama"
)

var (
	saramaWrapper = nameOf(sarama.Wrap(nil))
	kerrorType    = reflect.TypeFor[sarama.KError]()
)

var saramaSentinels = []struct {
	err error
	decision
}{
	{sarama.ErrOutOfBrokers, readRetriable.as("kafka_out_of_brokers").at(tierFallback)},
	{sarama.ErrNotConnected, readRetriable.as("kafka_not_connected")},
	{sarama.ErrBrokerNotFound, readRetriable.as("kafka_broker_not_found")},
	{sarama.ErrControllerNotAvailable, readRetriable.as("kafka_no_controller")},
	{sarama.ErrIncompleteResponse, readRetriable.as("kafka_incomplete_response")},
	{sarama.ErrConsumerRetriesExhausted, readRetriable.as("kafka_retries_exhausted")},
	{sarama.ErrInsufficientData, readUnknown.as("kafka_bad_response")},
	{sarama.ErrInvalidPartition, oursFatal.as("kafka_invalid_partition")},
	{sarama.ErrMessageTooLarge, oursFatal.as("kafka_fetch_too_large")},
	{sarama.ErrDecompressedBatchTooLarge, oursFatal.as("kafka_fetch_too_large")},
	{sarama.ErrNonTransactedProducer, oursFatal.as("kafka_configuration")},
	{sarama.ErrClosedClient, oursFatal.as("kafka_client_closed")},
	{sarama.ErrClosedConsumerGroup, oursFatal.as("kafka_client_closed")},
	{sarama.ErrShuttingDown, oursFatal.as("kafka_client_closed")},
	{sarama.ErrProducerRetryBufferOverflow, oursRetriable.as("kafka_buffer_full")},
	{sarama.ErrMessageNotSubmitted, oursRetriable.as("kafka_not_submitted")},
}

func saramaRule(n *node) decision {
	switch e := n.err.(type) {
	case sarama.KError:
		return kafkaCode(int64(e))
	case sarama.ConfigurationError:
		return oursFatal.as("kafka_configuration")
	case sarama.PacketEncodingError:
		return oursFatal.as("kafka_encoding")
	case sarama.PacketDecodingError:
		return readUnknown.as("kafka_bad_response")
	}
	switch {
	case n.typ == saramaWrapper:
		return saramaWrapped(n)
	case n.text == "circuit breaker is open":
		return oursUnknown.as("kafka_breaker_open")
	case n.text != "":
		return saramaSentinel(reflect.ValueOf(n.err))
	}
	return undecided
}

// saramaWrapped decides a sarama.Wrap, whose first argument Unwrap does not
// reach. Its Is method does, but also searches the causes with errors.Is and
// so never returns on a cycle. Hence the reading of its field.
func saramaWrapped(n *node) decision {
	sentinel := n.field("sentinel").Elem()
	if sentinel.Type() != kerrorType {
		return saramaSentinel(sentinel)
	}
	if sentinel.Int() != kafkaSASLFailed {
		return kafkaCode(sentinel.Int())
	}
	// The cause is the broker's message, which no other text rule should read.
	var message string
	if _, joined := n.causes(); joined != nil {
		if causes, _ := newNode(joined, scope{}).causes(); len(causes) > 0 {
			message = newNode(causes[0], scope{}).text
		}
	}
	d := kafkaLoginFailure(message)
	d.final = message != ""
	return d
}

func saramaSentinel(v reflect.Value) decision {
	if v.Type() == plainType {
		for _, s := range saramaSentinels {
			if v.Pointer() == reflect.ValueOf(s.err).Pointer() {
				return s.decision
			}
		}
	}
	return undecided
}
