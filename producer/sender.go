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

	failed chan struct{} // closed once the ledger has an error

	routes    sync.Map // of the topics that it has been given, by name
	lastRoute atomic.Pointer[route]

	// The rest is under mu.
	ledger   *ledger.Ledger
	stopped  bool // it has latched or drained, and writes no more
	tally    tally
	results  []result // that wait for the callbacks; the first is being reported
	rejected int      // records in a row that Send has found bad

	blocked []*int          // the cost of each Send that waits for room; served in order
	room    <-chan struct{} // what Room returns, until there is room
	wanted  int             // the cost of the record that TrySend last turned down
	unready bool            // it did so for want of the topic's settings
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
	var refused *pawl.Error
	var err error
	if s.client != nil && s.client.Intercept != nil {
		refused, err = s.intercept(ctx, r, o)
	} else {
		refused, err = s.offer(ctx, r, o)
	}
	if refused != nil {
		return s.reject(*r, o.at, refused)
	}
	return err
}

// intercept offers what the interceptors make of r.
func (s *NonTransactionalSender) intercept(ctx context.Context, r *Record, o *sending) (refused *pawl.Error, err error) {
	changed, done, err := s.client.Intercept(traceContext(ctx, r), *r)
	if bad, ok := errors.AsType[unencoded](err); ok {
		return s.unencodable(r.Topic, bad.error), nil
	} else if err != nil {
		return failure(r.Topic, -1, err), nil
	}
	if o.done = done; s.settings.onBadRecord != nil {
		o.original = new(r.clone())
	}
	if refused, err = s.offer(ctx, &changed, o); refused != nil {
		err = refused
	}
	if err != nil && done != nil {
		s.call(r.Topic, func() { done(-1, -1, err) }) // not under reporting, since a result callback may have called Send
	}
	return refused, err
}

// noWait is a context that has ended.
var noWait = func() context.Context {
	ctx, end := context.WithCancel(context.Background())
	end()
	return ctx
}()

// offer accepts r, unless it is refused for what it is or there is another error.
func (s *NonTransactionalSender) offer(ctx context.Context, r *Record, o *sending) (refused *pawl.Error, err error) {
	patience := ctx
	if !o.waits {
		patience = noWait
	}
	route, refused := s.admit(patience, r)
	if refused != nil {
		return refused, nil
	}
	if s.settings.durableOnly {
		err = s.awaitDurable(patience, route)
	}
	if ctx.Err() != nil {
		s.mu.Lock()
		defer s.mu.Unlock()
		return nil, s.giveUp(ctx, r.Topic)
	}
	if err != nil {
		return nil, err
	}
	if s.settings.traceHeaders != nil {
		r = new(*r)
		if err := s.addTraceHeaders(traceContext(ctx, r), route, r); err != nil {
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
