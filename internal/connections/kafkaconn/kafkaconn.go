// Package kafkaconn has what every Kafka client in pawl shares, whether it writes or
// reads: the check of its addresses, and how it waits for trouble to pass.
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
