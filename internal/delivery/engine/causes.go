package engine

import (
	"fmt"

	"github.com/pawl/pawl/internal/fault"
)

// Resending is the cause of a stall in which the leader answers, but with a code
// that the client retries and keeps to itself.
func Resending(topic string, partition int32, inSync, replicas int) error {
	const text = "the leader of topic %q partition %d keeps asking for a retry"
	if inSync < replicas {
		return fault.Unavailable("replicas_out_of_sync", fmt.Errorf(
			text+", with %d of %d replicas in sync: see min.insync.replicas", topic, partition, inSync, replicas))
	}
	return fault.Unavailable("leader_retrying", fmt.Errorf(text, topic, partition))
}

// TooLarge explains err, a broker's refusal of a batch for its size. The client's
// setting limitName allows limit bytes.
func TooLarge(err error, limitName string, limit int) error {
	return fmt.Errorf("%w; the record or its batch is over the topic's max.message.bytes, "+
		"while %s allows %d: raise the first or lower the second", err, limitName, limit)
}
