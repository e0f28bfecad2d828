package producer

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/IBM/sarama"

	"github.com/pawl/pawl/internal/delivery/core"
	"github.com/pawl/pawl/internal/delivery/ledger"
	"github.com/pawl/pawl/internal/delivery/transport"
)

// NewNonTransactionalSender takes over p, which was built from cfg: from now on
// only the sender may use or close it. After an error, p is still the caller's.
//
// The sender feeds p's Input, passes barriers from its Successes, and latches the first of its Errors.
// It cannot change p's settings, so it refuses a config that would break
// the promise or hang a barrier, and names the field. Nor can it reach p's
// client: a short outage may latch, and after an abort p stops in its own time.
// Prefer [Dial] in production.
func NewNonTransactionalSender(p sarama.AsyncProducer, cfg *sarama.Config, opts ...Option) (*NonTransactionalSender, error) {
	settings, err := newSettings(opts)
	if err != nil {
		return nil, err
	}
	if err := checkWrapped(p, cfg, settings); err != nil {
		return nil, settings.judge("", -1, err)
	}
	h := newHub()
	h.limits = transport.Limits{RecordBytes: cfg.Producer.MaxMessageBytes, LimitName: "Producer.MaxMessageBytes"}
	s := h.add(settings)
	w := &wrapped{
		sender: s, producer: p, noHeaders: !cfg.Version.IsAtLeast(sarama.V0_11_0_0),
		pending: map[*sarama.ProducerMessage]*message{}, filled: make(chan struct{}, 1), drained: make(chan struct{}),
	}
	w.standIn, _ = p.(standIn)
	w.wire, w.cut = context.WithCancel(context.Background())
	s.wrapped = w
	h.running.Go(w.feed)
	h.running.Go(w.read)
	go h.run(settings, w.stop)
	return s, nil
}

// wrapped runs a producer that the caller built. It may be a mock, so nothing is
// assumed: a message may get two results or none, and may be kept afterwards.
type wrapped struct {
	sender    *NonTransactionalSender
	producer  sarama.AsyncProducer
	standIn   standIn // the producer, if it is one
	noHeaders bool

	wire    context.Context // ends when the producer is given no more
	cut     context.CancelFunc
	filled  chan struct{} // full when the queue has grown
	drained chan struct{} // closed once the producer has closed its result channels

	// These are under the sender's lock.
	queue   []*sarama.ProducerMessage // one silent broker blocks Input, which Send must not wait on while it has room
	pending map[*sarama.ProducerMessage]*message
	closed  bool // by someone else; sarama's second close would panic out of reach
}

// message is a pending record. The producer's own message stays as a caller would have written it.
type message struct {
	ledger.Entry
	number    uint64
	metadata  any
	payload   int
	partition int32
	ownTime   bool
}

// messageCost is what a record takes beside its bytes, with sarama's structures for it, and headerCost a header.
const messageCost, headerCost = 540, 118

// accept queues a copy of r.
func (w *wrapped) accept(ctx context.Context, r *Record, o *sending) error {
	s, cost := w.sender, roughSize(r)+messageCost+len(r.Headers)*headerCost
	if guard := s.settings.guard; guard != nil { // it has no sockets to watch
		if err := guard(); err != nil {
			return s.refuse(s.judge(r.Topic, -1, err))
		}
	}
	native := toMessage(r.clone())
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.reserve(ctx, r.Topic, cost, o); err != nil {
		return err
	}
	m := &message{number: s.ledger.Accepted(), metadata: r.Metadata, payload: len(r.Key) + len(r.Value), partition: r.Partition}
	m.Topic, m.Since, m.ownTime = r.Topic, o.since, !r.Timestamp.IsZero() && time.Since(r.Timestamp).Abs() > aMoment
	s.ledger.Accept(&m.Entry, cost)
	s.buffered, s.wanted, s.rejected = s.buffered+cost, 0, 0
	w.pending[native], w.queue = m, append(w.queue, native)
	nudge(w.filled)
	return nil
}

// feed passes the queue to the producer's Input, and closes the producer in the end.
func (w *wrapped) feed() {
	defer func() {
		if recover() != nil { // a send on the Input of a closed producer panics, and so does a second close
			w.closedEarly()
		}
	}()
	for closed := false; !closed; {
		select {
		case <-w.filled:
		case <-w.wire.Done():
		}
		w.sender.mu.Lock()
		queue := w.queue
		w.queue, closed = nil, w.closed
		w.sender.mu.Unlock()
		for i := 0; i < len(queue) && w.wire.Err() == nil && !closed; i++ {
			select {
			case w.producer.Input() <- queue[i]:
				queue[i] = nil
			case <-w.wire.Done():
			}
		}
		if w.wire.Err() != nil && !closed {
			w.producer.AsyncClose()
			return
		}
	}
}

// read takes the producer's results until it has closed both channels.
func (w *wrapped) read() {
	defer close(w.drained)
	for successes, failures := w.producer.Successes(), w.producer.Errors(); successes != nil || failures != nil; {
		var acked []*sarama.ProducerMessage
		var failed []*sarama.ProducerError
		select {
		case m, ok := <-successes:
			if acked = append(acked, m); !ok {
				successes = nil
			}
		case f, ok := <-failures:
			if failed = append(failed, f); !ok {
				failures = nil
			}
		}
		// With buffered channels, select loses the order of results. Take all that
		// are ready, so that an earlier success is not held back by a later failure,
		// and a failure is not hidden by a success for the same message.
		for range len(successes) {
			acked = append(acked, <-successes)
		}
		for range len(failures) {
			failed = append(failed, <-failures)
		}
		failed = slices.DeleteFunc(failed, func(f *sarama.ProducerError) bool { return f == nil })
		for _, native := range acked {
			if !slices.ContainsFunc(failed, func(f *sarama.ProducerError) bool { return f.Msg == native }) {
				w.succeeded(native)
			}
		}
		for _, f := range failed {
			w.failed(f)
		}
		if successes == nil || failures == nil {
			w.closedEarly()
		}
	}
}

func (w *wrapped) succeeded(native *sarama.ProducerMessage) {
	if m := w.claim(native); m != nil {
		w.settle(m, result{partition: native.Partition, offset: native.Offset, count: &w.sender.tally.Acknowledged})
	}
}

// failed latches before it settles the record, so that no barrier passes it.
func (w *wrapped) failed(f *sarama.ProducerError) {
	s, cause := w.sender, f.Err
	if cause == nil {
		cause = errors.New("the producer reported a failure without a cause")
	}
	switch m := w.claim(f.Msg); {
	case w.wire.Err() != nil:
		w.aborted(m)
	case m == nil:
		s.fail(s.judge("", -1, cause))
	default:
		partition := int32(-1)
		if f.Msg.Partition != m.partition { // whether the partitioner ran shows only if it changed something
			partition = f.Msg.Partition
		}
		err := s.judge(m.Topic, partition, s.blame(cause, m.Since, func() bool { return m.ownTime || w.othersHaveOwnTime(m.Topic) }))
		s.fail(err)
		w.settle(m, result{partition: partition, offset: -1, err: err, count: &s.tally.Failed})
	}
}

// othersHaveOwnTime reports whether a batch of topic may have been refused for another record's timestamp.
func (w *wrapped) othersHaveOwnTime(topic string) bool {
	w.sender.mu.Lock()
	defer w.sender.mu.Unlock()
	if w.sender.ledger.Latched() != nil {
		return true // the batch may be partly settled, and the first failure has said it all
	}
	for _, m := range w.pending {
		if m.ownTime && m.Topic == topic {
			return true
		}
	}
	return false
}

// claim returns the record behind native, the first time only.
func (w *wrapped) claim(native *sarama.ProducerMessage) *message {
	w.sender.mu.Lock()
	defer w.sender.mu.Unlock()
	m := w.pending[native]
	delete(w.pending, native)
	return m
}

// settle tells the callbacks of m's result, and only then the ledger.
func (w *wrapped) settle(m *message, r result) {
	s := w.sender
	if r.entry, r.payload = &m.Entry, m.payload; s.settings.onResult != nil {
		r.notes = []core.Note{{Metadata: m.metadata}}
		s.report(r)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.readClock()
	s.settle(r)
	s.wake()
}
