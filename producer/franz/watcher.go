package franz

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strconv"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/pawl/pawl/internal/connections/kafkaconn"
	"github.com/pawl/pawl/internal/delivery/engine"
	"github.com/pawl/pawl/internal/fault"
)

// watcher judges the troubles that franz-go retries and keeps to itself. It would
// try a refused login for ever, and never say what a record is waiting for.
type watcher struct {
	life     context.Context
	settings *engine.Settings
	sink     engine.Sink
	started  chan error // hears once how the start went

	mu      sync.Mutex
	phase   phase
	cause   error                             // the last trouble seen
	missing map[string]kafkaconn.MissingTopic // by topic
}

type phase uint8

const (
	starting phase = iota
	running
	stillborn
)

// absenceGap ends a run of answers that a topic does not exist.
// franz-go asks several times a second while records wait,
// and is silent once the topic is there.
const absenceGap = 3 * time.Second

func newWatcher(life context.Context, s *engine.Settings, sink engine.Sink) *watcher {
	return &watcher{life: life, settings: s, sink: sink, started: make(chan error, 1), missing: map[string]kafkaconn.MissingTopic{}}
}

// start ends the start with err, unless it has ended already, and returns the
// phase that it found.
func (w *watcher) start(err error) phase {
	w.mu.Lock()
	defer w.mu.Unlock()
	found := w.phase
	if found == starting {
		if w.phase = running; err != nil {
			w.phase = stillborn
		}
		w.started <- err
	}
	return found
}

// OnBrokerConnect hears of failures to dial, to shake hands and to log in.
func (w *watcher) OnBrokerConnect(broker kgo.BrokerMetadata, _ time.Duration, _ net.Conn, err error) {
	w.noteBroker(broker, err)
}

// OnBrokerE2E hears of requests that got no answer.
func (w *watcher) OnBrokerE2E(broker kgo.BrokerMetadata, _ int16, request kgo.BrokerE2E) {
	w.noteBroker(broker, request.Err())
}

func (w *watcher) noteBroker(broker kgo.BrokerMetadata, err error) {
	// A connection that we closed ourselves has had its cause reported.
	if err != nil && !errors.Is(err, net.ErrClosed) {
		w.note("", -1, fmt.Errorf("broker %s: %w", addressOf(broker), err))
	}
}

func addressOf(broker kgo.BrokerMetadata) string {
	return net.JoinHostPort(broker.Host, strconv.Itoa(int(broker.Port)))
}

// note latches err if no retry can help, and otherwise keeps it as the cause.
func (w *watcher) note(topic string, partition int32, err error) {
	if w.life.Err() != nil {
		return
	}
	if err = w.settings.AfterLogin(err); w.settings.IsFatal(err) {
		w.fail(topic, partition, err)
	} else if gone := w.observeMissing(topic, err); gone != nil {
		w.fail(topic, -1, gone)
	} else {
		w.retrying(fault.JudgeEOF(w.settings.Classifier, err))
	}
}

func (w *watcher) fail(topic string, partition int32, err error) {
	if w.start(err) == running {
		w.sink.Broken(topic, partition, err)
	}
}

func (w *watcher) retrying(err error) {
	w.mu.Lock()
	w.cause = err
	w.mu.Unlock()
	w.sink.Retrying(err)
}

func (w *watcher) lastCause() error {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.cause
}

// observeMissing returns the failure once topic has been missing for too long.
func (w *watcher) observeMissing(topic string, err error) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	if topic == "" || !errors.Is(err, kerr.UnknownTopicOrPartition) {
		delete(w.missing, topic)
		return nil
	}
	run := w.missing[topic]
	run.Gap = absenceGap
	gone := run.Observe(err, true)
	w.missing[topic] = run
	return gone
}
