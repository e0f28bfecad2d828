package engine

import (
	"context"
	"math"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/pawl/pawl/internal/fault"
	"github.com/pawl/pawl/internal/wait"
)

const (
	// safeRequestBytes of records fit into the 1,046,528 bytes that Azure Event Hubs allows
	// a request, with room for the headers of 2,000 batches.
	safeRequestBytes = 900_000

	// ProbeBytes is four full batches. Smaller requests cost a fast cluster throughput.
	ProbeBytes = 132 * probeNameBytes

	probeNameBytes               = 32_000
	firstReprobe, longestReprobe = time.Second, 15 * time.Minute
)

// Prober sends one broker a DescribeConfigs request for the settings of topic that have these
// names, once, and not on a connection that carries records. Any answer is a success.
type Prober func(topic string, names []string) error

// requestLimit finds out whether the brokers take requests above a megabyte. One that is over
// socket.request.max.bytes gets no error: the broker hangs up, and the client sends it again.
// Few users may read that setting. So when records first queue behind the safe limit, a
// harmless request is padded to ProbeBytes, and an answer to it lifts the limit.
type requestLimit struct {
	life     context.Context
	settings *Settings
	probe    Prober

	started bool
	lifted  chan struct{}
	running sync.WaitGroup
}

// limit returns how many bytes a client may hold, and a channel that closes if that grows.
// needed says that more than the safe limit would be of use for a record of topic.
func (r *requestLimit) limit(topic string, needed bool) (int, <-chan struct{}) {
	select {
	case <-r.lifted:
		return math.MaxInt, nil
	default:
	}
	if needed && !r.started {
		r.started = true
		r.running.Go(func() { r.find(topic) })
	}
	return safeRequestBytes, r.lifted
}

func (r *requestLimit) find(topic string) {
	padding := slices.Repeat([]string{strings.Repeat("x", probeNameBytes)}, ProbeBytes/probeNameBytes)
	for pause := firstReprobe; ; pause = min(4*pause, longestReprobe) { // the brokers may only be down
		err := r.probe(topic, padding)
		if err == nil {
			close(r.lifted)
			return
		}
		if pause == 4*firstReprobe && r.life.Err() == nil {
			cause := err.Error()
			if fault.IsHangUp(err) {
				cause = "the broker hung up" // franz-go would guess at SASL
			}
			r.settings.Logger.Info("keeping requests below 1 MB, since a larger one got no answer", "cause", cause,
				"advice", "if socket.request.max.bytes is the reason, a record above that limit cannot be delivered")
		}
		if !wait.Sleep(r.life, pause) {
			return
		}
	}
}
