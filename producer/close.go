package producer

import (
	"context"
	"errors"
	"fmt"
	"time"

	"go.uber.org/multierr"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/internal/fault"
	"github.com/pawl/pawl/internal/logqueue"
)

// logGrace is how long Close waits for a log writer that is behind.
const logGrace = 200 * time.Millisecond

// ErrClosed is the cause when a record is sent after Close.
var ErrClosed = errors.New("the sender is closed")

// A stopped client is gone within milliseconds, unless it was taken over and
// cannot be cut off, or the result callback is stuck. Close waits for it this
// long at most, and only briefly once its own context has ended.
const (
	stopLimit = 5 * time.Second
	stopGrace = 600 * time.Millisecond
)

// Close refuses new records and waits for the accepted ones. If ctx ends first,
// it aborts them and returns within a second. So to drain after a cancellation, pass
// [context.WithoutCancel]: the delivery timeout still bounds the wait.
//
// Nil means that every accepted record was acknowledged. Otherwise the error
// joins the latched failure, the first few distinct failures that were
// suppressed, and the number of unconfirmed records. Close may be called twice,
// and beside any other call.
func (s *NonTransactionalSender) Close(ctx context.Context) error {
	s.mu.Lock()
	s.ledger.Close(failure("", -1, fault.Fatal("closed", ErrClosed)))
	s.stopIfDrained()
	s.wake()
	s.mu.Unlock()

	select {
	case <-s.stopping:
	case <-ctx.Done():
		s.abort(ctx.Err())
	}
	s.awaitStop(ctx)
	logqueue.Flush(s.settings.Logger, logGrace)
	return s.outcome()
}

// stopIfDrained ends the engine's life once Close has nothing left to wait for.
// Closing a client is no way to flush it. The caller holds mu.
func (s *NonTransactionalSender) stopIfDrained() {
	if s.ledger.Drained() {
		s.stop()
	}
}

func (s *NonTransactionalSender) abort(why error) {
	err := failure("", -1, fmt.Errorf("closed before Kafka had answered: %w", why))
	s.mu.Lock()
	first := !s.ledger.Drained() && s.latch(err)
	s.stop()
	s.mu.Unlock()
	if first {
		s.logLatched(err)
	}
}

func (s *NonTransactionalSender) awaitStop(ctx context.Context) {
	timer := time.NewTimer(stopLimit)
	defer timer.Stop()
	swept, done, ended := s.swept, s.engine.Done(), ctx.Done()
	for swept != nil || done != nil {
		select {
		case <-swept:
			swept = nil
		case <-done:
			done = nil
		case <-ended:
			ended = nil
			timer.Reset(stopGrace)
		case <-timer.C:
			return
		}
	}
}

func (s *NonTransactionalSender) outcome() error {
	s.mu.Lock()
	first, latch := s.ledger.Err(), s.ledger.Latched()
	causes := s.tally.causes
	unconfirmed := s.ledger.Accepted() - s.tally.acknowledged
	s.mu.Unlock()

	err := first
	if latched, ok := errors.AsType[*pawl.Error](latch); ok {
		if latch != first { //nolint:errorlint // identity: a cancelled Send may have come before the latch
			err = multierr.Append(err, latch)
		}
		text := latched.Err.Error()
		for _, c := range causes {
			if c.text != text {
				err = multierr.Append(err, c.err)
			}
		}
	}
	if unconfirmed > 0 {
		err = multierr.Append(err, fmt.Errorf("unconfirmed records: %d", unconfirmed))
	}
	return err
}
