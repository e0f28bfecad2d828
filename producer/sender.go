package producer

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/internal/delivery/core"
	"github.com/pawl/pawl/internal/delivery/ledger"
	"github.com/pawl/pawl/internal/delivery/transport"
)

// NonTransactionalSender writes records to Kafka at least once. Its first
// failure latches for good, and every error that it returns is a *pawl.Error
// with the code PRODUCE_DATA_FAILED. All methods are safe for concurrent use.
//
// With idempotence, one goroutine's records reach a partition in order and once
// each, through retries. If the sender is from Dial, none lands behind one that
// has failed, so a replay brings no record for the first time out of order.
type NonTransactionalSender struct {
	*hub
	settings *settings
	// A sender has either a flow in its client's core, or a producer that it wraps.
	flow    *core.Flow
	wrapped *wrapped

	stopping chan struct{} // closed once it has latched or drained, and writes no more
	swept    chan struct{} // closed after that, once every record has its result
	failed   chan struct{} // closed once the ledger has an error

	routes    sync.Map // of the topics that it has been given, by name
	lastRoute atomic.Pointer[route]

	// The rest is under mu.
	ledger   *ledger.Ledger
	tally    tally
	results  []result // that wait for the callbacks; the first is being reported
	rejected int      // records in a row that Send has found bad

	blocked []*blocked // served in order
	paused  signal     // for the calls of Send that wait for a broker to catch up
	room    signal     // for Room
	wanted  int        // the cost of the record that TrySend last turned down
	unready bool       // it did so for want of the topic's settings
}

// Sender is a shorter name for the same type.
type Sender = NonTransactionalSender

// Send copies r, queues it and returns; the caller may reuse r's buffers at once.
// Nil does not mean delivered: only a barrier says that. Send blocks while the
// buffer is full, at most until ctx ends or the delivery timeout passes. To avoid
// that, use [NonTransactionalSender.TrySend].
//
// A source that outruns the brokers is slowed to their pace long before the buffer is
// full: Send accepts r, and then pauses. If ctx ends in that pause, it returns nil.
//
// After any error, later sends and later barriers fail too, so ignoring one
// cannot lose a record. If the cause is ctx, records that were accepted before
// still drain, and earlier barriers may pass.
func (s *NonTransactionalSender) Send(ctx context.Context, r Record) error {
	return s.send(ctx, &r, &sending{waits: true})
}

// SendAt is Send with the place to report to a [WithBadRecordHandler] if the record proves to be bad.
func (s *NonTransactionalSender) SendAt(ctx context.Context, r Record, at Locator) error {
	return s.send(ctx, &r, &sending{waits: true, at: at})
}

// sending is what goes with a record through Send.
type sending struct {
	waits    bool // it is not TrySend
	at       Locator
	since    time.Duration
	original *Record        // a copy of what the interceptors were given, for the handler of bad records
	done     transport.Done // or nil
}

func (s *NonTransactionalSender) send(ctx context.Context, r *Record, o *sending) error {
	if s.HasInterceptors() {
		return s.intercept(ctx, r, o)
	}
	refused, err := s.offer(ctx, r, o)
	if refused != nil {
		return s.reject(*r, o.at, refused)
	}
	return err
}

// intercept sends what the interceptors make of r.
func (s *NonTransactionalSender) intercept(ctx context.Context, r *Record, o *sending) error {
	changed, done, err := s.client.Intercept(traceContext(ctx, r), *r)
	if bad, ok := errors.AsType[unencoded](err); ok {
		return s.reject(*r, o.at, s.unencodable(r.Topic, bad.error))
	} else if err != nil {
		return s.refuse(failure(r.Topic, -1, err))
	}
	if o.done = done; s.settings.onBadRecord != nil {
		o.original = new(r.clone())
	}
	refused, err := s.offer(ctx, &changed, o)
	if refused != nil {
		err = refused
	}
	if err != nil && done != nil {
		s.call(r.Topic, func() { done(-1, -1, err) })
	}
	if refused != nil {
		return s.reject(*r, o.at, refused)
	}
	return err
}

// offer accepts r, unless it is refused for what it is or there is another error.
func (s *NonTransactionalSender) offer(ctx context.Context, r *Record, o *sending) (refused *pawl.Error, err error) {
	patience := ctx
	if !o.waits {
		if patience = noWait; s.undecided(r) {
			s.mu.Lock()
			s.unready = true
			s.mu.Unlock()
			if err := s.refusal(r.Topic); err != nil {
				return nil, err
			}
			return nil, errNoRoom
		}
	}
	route, refused := s.admit(patience, r)
	if refused != nil {
		return refused, nil
	}
	if ctx.Err() != nil {
		s.mu.Lock()
		defer s.mu.Unlock()
		return nil, s.giveUp(ctx, r.Topic)
	}
	if s.settings.traceHeaders != nil {
		r = new(*r)
		if err := s.addTraceHeaders(traceContext(ctx, r), r); err != nil {
			return nil, err
		}
	}
	if route == nil {
		return nil, s.wrapped.accept(ctx, r, o)
	}
	return nil, s.accept(ctx, route, r, o)
}

// Err returns the failure that the sender has latched, or nil. Reading it does
// not clear it.
func (s *NonTransactionalSender) Err() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.ledger.Err()
}

// Failed returns a channel that closes when Err becomes non-nil.
func (s *NonTransactionalSender) Failed() <-chan struct{} { return s.failed }

func (s *NonTransactionalSender) judge(topic string, partition int32, cause error) *pawl.Error {
	return s.settings.judge(topic, partition, cause)
}
