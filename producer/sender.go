package producer

import (
	"context"
	"sync"
	"time"

	"github.com/IBM/sarama"

	"github.com/pawl/pawl/internal/delivery/engine"
	"github.com/pawl/pawl/internal/delivery/envelope"
	"github.com/pawl/pawl/internal/delivery/ledger"
	"github.com/pawl/pawl/internal/delivery/pace"
	"github.com/pawl/pawl/internal/fault"
)

// NonTransactionalSender writes records to Kafka at least once. Its first
// failure latches for good, and every error that it returns is a *pawl.Error
// with the code PRODUCE_DATA_FAILED. All methods are safe for concurrent use.
//
// With idempotence, one goroutine's records reach a partition in order and once
// each, through retries. If the sender is from Dial, none lands behind one that
// has failed, so a replay brings no record for the first time out of order.
type NonTransactionalSender struct {
	settings *engine.Settings
	engine   engine.Engine
	traits   engine.Traits
	born     time.Time // zero of the sender's clock

	stop     context.CancelFunc // ends the engine's life: only when latched or drained
	stopping <-chan struct{}    // closed by stop
	failed   chan struct{}      // closed once the ledger has an error
	swept    chan struct{}      // closed after stop, once every record has its result

	envelopes *envelope.Pool // under mu, but for Single
	rooms     sync.Pool      // of the channels on which Send waits

	interceptors []sarama.ProducerInterceptor
	intercepting sync.Mutex // sarama never runs interceptors side by side, so neither do we
	reporting    sync.Mutex // serialises the result callback, and guards Envelope.Reported

	mu     sync.Mutex // guards the rest; never held over the user's code, loggers included
	ledger *ledger.Ledger[*envelope.Envelope]
	pacer  pace.Pacer
	tally  tally
	clock  time.Duration // its last reading under mu
	// flushedAt is how many records had been accepted when endLingerIfDue last acted.
	flushedAt uint64

	paused   signal // for the calls of Send that the pacer holds
	progress signal // for an engine that waits for an acknowledgement
	room     signal // for Room
	wanted   int    // the cost of the record that TrySend last turned down
	unready  bool   // it did so for want of the topic's settings

	// sweeping ends the reuse of envelopes: the sweep holds them outside the lock.
	sweeping bool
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
	if len(s.interceptors) > 0 {
		var err error
		if r, err = s.intercepted(r); err != nil {
			return err
		}
	}
	return s.send(ctx, &r)
}

func (s *NonTransactionalSender) send(ctx context.Context, r *Record) error {
	if err := s.admit(ctx, r); err != nil {
		return s.refuse(err)
	}
	if ctx.Err() != nil {
		s.mu.Lock()
		defer s.mu.Unlock()
		return s.giveUp(ctx, r.Topic)
	}
	trace := traceContext(ctx, r)
	if s.settings.TraceHeaders != nil {
		if err := s.addTraceHeaders(trace, r); err != nil {
			return err
		}
	}
	size := measure(r)

	var e *envelope.Envelope
	if !size.small() {
		e = size.pack(s.envelopes.Single(size.buffer), r)
	}
	s.mu.Lock()
	if e == nil {
		e = size.pack(s.envelopes.Small(size.buffer), r)
	}
	now := s.sendTime()
	e.Since = now
	err := s.ledger.Offer(&e.Entry)
	if err == nil && e.State() == ledger.Waiting {
		err, now = s.awaitRoom(ctx, e), s.now()
	}
	if err != nil {
		s.mu.Unlock()
		return err
	}
	s.accepted(e, now)
	var pause <-chan struct{}
	if s.pacerFull() && !s.ledger.Refuses() {
		pause = s.paused.wait()
	}
	s.mu.Unlock()
	e.Carrier.Submit(trace)
	if pause != nil {
		s.endLinger()
		select {
		case <-pause:
		case <-ctx.Done():
		}
	}
	return nil
}

// awaitRoom waits until the ledger accepts e or turns it away. It needs no timer:
// some pending record is older than e, and its timeout wakes everyone.
// The caller holds mu, which is released meanwhile.
func (s *NonTransactionalSender) awaitRoom(ctx context.Context, e *envelope.Envelope) error {
	room, ok := s.rooms.Get().(chan struct{})
	if !ok {
		room = make(chan struct{}, 1)
	}
	e.Room = room
	s.endLingerIfDue()
	s.mu.Unlock()
	select {
	case <-room:
		s.mu.Lock()
	case <-ctx.Done():
		s.mu.Lock()
		if e.State() == ledger.Waiting {
			_ = s.giveUp(ctx, e.Topic) // returned below
		}
		<-room // whichever way e left the queue, it was woken
	}
	e.Room = nil
	s.rooms.Put(room)
	if e.State() == ledger.Refused {
		return s.ledger.Refusal()
	}
	return nil
}

// giveUp leaves a hole for a Send whose context has ended. The caller holds mu.
func (s *NonTransactionalSender) giveUp(ctx context.Context, topic string) error {
	if err := s.ledger.Refusal(); err != nil {
		return err
	}
	s.ledger.Hole(fault.SendCancelled(topic, ctx.Err()))
	close(s.failed)
	s.wake()
	return s.ledger.Err()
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

func (s *NonTransactionalSender) now() time.Duration { return time.Since(s.born) }
