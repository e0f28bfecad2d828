// Package kafkaconn has what every Kafka client in pawl shares, whether it writes or
// reads: the checks of its addresses and its cluster, and how it waits for trouble to pass.
package kafkaconn

import (
	"errors"
	"fmt"
	"net"
	"strconv"
	"time"

	"github.com/pawl/pawl/internal/fault"
)

// CheckBrokers refuses a list that no client could use.
func CheckBrokers(brokers []string) error {
	if len(brokers) == 0 {
		return fault.Fatal("invalid_option", errors.New("no broker address was given"))
	}
	for i, address := range brokers {
		// The address is not shown: a URL given by mistake may hold a password.
		if _, port, err := net.SplitHostPort(address); err != nil || !isPort(port) {
			return fault.Fatal("invalid_option", fmt.Errorf("broker address %d of %d is not host:port", i+1, len(brokers)))
		}
	}
	return nil
}

func isPort(s string) bool {
	_, err := strconv.ParseUint(s, 10, 16)
	return err == nil
}

// MaxBackoff is the longest that Backoff returns.
const MaxBackoff = 250 * time.Millisecond

// Backoff is the pause after a number of failed tries.
func Backoff(tries int) time.Duration {
	return min(5*time.Millisecond<<min(max(tries, 0), 6), MaxBackoff)
}

// MissingTopicTimeout is how long the brokers may say that a topic does not exist
// before a client gives up. A new topic takes a moment to reach every broker.
const MissingTopicTimeout = 10 * time.Second

// MissingTopic times an unbroken run of answers that a topic does not exist.
type MissingTopic struct{ first time.Time }

// Observe takes the brokers' answer err, and whether it says that the topic is
// missing. It returns the failure once the run has lasted for MissingTopicTimeout.
func (m *MissingTopic) Observe(err error, missing bool) error {
	now := time.Now()
	switch {
	case !missing:
		m.first = time.Time{}
		return nil
	case m.first.IsZero():
		m.first = now
	}
	if now.Sub(m.first) < MissingTopicTimeout {
		return nil
	}
	return fmt.Errorf("%w; the topic has been missing for %v: create it, or check its name", err, MissingTopicTimeout)
}

// ErrClusterChanged is in the chain of what ClusterChanged returns.
var ErrClusterChanged = errors.New("another cluster answers")

// ClusterChanged is the failure of finding the cluster found in place of want. It is
// FATAL although a new connection would work: the checkpoint would then cover records
// that the new cluster never got.
func ClusterChanged(want, found string) error {
	return fault.Fatal("cluster_changed", fmt.Errorf(
		"%w: its id is %q, and the records so far belong to %q; check the brokers' addresses", ErrClusterChanged, found, want))
}
