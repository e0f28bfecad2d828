package franz

import (
	"errors"
	"net"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

// shunFor is how long a broker that has timed out is not dialled. It is enough for
// franz-go to turn to another broker for metadata.
const shunFor = time.Second

// silences remembers the brokers that have just timed out.
//
// franz-go dials twice for every request, one request after another, and may pick
// the same broker again as a seed. Waiting out a frozen broker each time, it could
// take longer than the delivery timeout to learn of the new leader.
type silences struct {
	mu   sync.Mutex
	last map[string]silence // by address
}

// silence is a timeout, and the answer to the dials that follow it.
type silence struct {
	error
	at time.Time
}

func (s silence) Unwrap() error { return s.error }

func (s *silences) OnBrokerConnect(broker kgo.BrokerMetadata, _ time.Duration, _ net.Conn, err error) {
	s.note(broker, err)
}

func (s *silences) OnBrokerE2E(broker kgo.BrokerMetadata, _ int16, request kgo.BrokerE2E) {
	s.note(broker, request.Err())
}

func (s *silences) note(broker kgo.BrokerMetadata, err error) {
	failure, ok := errors.AsType[*net.OpError](err)
	if _, ours := errors.AsType[silence](err); ours || !ok || !failure.Timeout() {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.last == nil {
		s.last = map[string]silence{}
	}
	s.last[addressOf(broker)] = silence{failure, time.Now()}
}

// recent returns the timeout of the broker at address, if it has just had one.
func (s *silences) recent(address string) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if last, ok := s.last[address]; ok && time.Since(last.at) < shunFor {
		return last
	}
	return nil
}
