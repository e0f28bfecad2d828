package saramaengine

import (
	"strings"
	"sync"
	"time"

	"github.com/IBM/sarama"
	"github.com/rcrowley/go-metrics"
)

// throttleRegistry hears of brokers' pauses, which sarama tells only to a histogram.
type throttleRegistry struct {
	metrics.Registry
	report func(time.Duration)
}

func (r *throttleRegistry) GetOrRegister(name string, metric any) any {
	registered := r.Registry.GetOrRegister(name, metric)
	if h, ok := registered.(metrics.Histogram); ok && strings.HasPrefix(name, "throttle-time-in-ms") {
		return throttleHistogram{h, r.report}
	}
	return registered
}

type throttleHistogram struct {
	metrics.Histogram
	report func(time.Duration)
}

func (h throttleHistogram) Update(milliseconds int64) {
	h.Histogram.Update(milliseconds)
	h.report(time.Duration(milliseconds) * time.Millisecond)
}

// leaders is the producer's client. It remembers the brokers that it has named, because
// sarama sits out a broker's pause under that broker's lock, and only closing the broker
// ends the wait. The client's own list can be stuck behind the same lock.
type leaders struct {
	sarama.Client
	mu    sync.Mutex
	named map[int32]*sarama.Broker
}

func (l *leaders) Leader(topic string, partition int32) (*sarama.Broker, error) {
	b, err := l.Client.Leader(topic, partition)
	if err == nil && b.ID() >= 0 {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.named[b.ID()] = b
	}
	return b, err
}

// interrupt closes the leaders. The engine's life has ended.
func (l *leaders) interrupt() {
	var closing sync.WaitGroup
	l.mu.Lock()
	for _, b := range l.named {
		closing.Go(func() { _ = b.Close() })
	}
	l.mu.Unlock()
	closing.Wait()
}
