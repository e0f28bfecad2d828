package saramaengine

import (
	"net"

	"github.com/IBM/sarama"

	"github.com/pawl/pawl/internal/connections/dialer"
)

// newDeadEnd returns a broker that fails every batch, at once and for good.
//
// It is the leader of every partition after an abort. A failed lookup would do, but
// the third opens a circuit breaker, whose goroutine then sleeps for ten seconds.
func newDeadEnd() *sarama.Broker {
	cfg := sarama.NewConfig()
	cfg.Net.Proxy.Enable, cfg.Net.Proxy.Dialer = true, deadEndDialer{}
	b := sarama.NewBroker("")
	_ = b.Open(cfg) // the config is valid, and the broker is new
	return b
}

type deadEndDialer struct{}

// Dial fails with the one kind of error after which sarama does not retry a batch.
func (deadEndDialer) Dial(_, _ string) (net.Conn, error) {
	return nil, sarama.PacketEncodingError{Info: dialer.ErrAborted.Error()}
}
