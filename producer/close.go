package producer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"go.uber.org/multierr"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/classify"
	"github.com/pawl/pawl/internal/fault"
	"github.com/pawl/pawl/internal/logqueue"
)

// logGrace is how long Close waits for a log writer that is behind.
const logGrace = 200 * time.Millisecond

// ErrClosed is the cause when a record is sent after Close.
var ErrClosed = errors.New("the sender is closed")

// These are the cause of a sender's failure when one caller's context has ended: in Send, or in Close with
// records pending. Only the error of that call matches the context's, so that no other caller takes
// it for the end of its own.
var (
	ErrSendCancelled = fault.ErrSendCancelled
	ErrAborted       = fault.ErrAborted
)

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
// Nil means that every accepted record was acknowledged, or set aside by a
// [WithBadRecordHandler]. Otherwise the error
// joins the latched failure, the first few distinct failures that were
// suppressed, and the number of unconfirmed records. Close may be called twice,
// and beside any other call.
func (s *NonTransactionalSender) Close(ctx context.Context) error {
	s.mu.Lock()
	s.ledger.Close(failure("", -1, fault.Fatal("closed", ErrClosed)))
	s.stopIfDrained()
	s.wake()
	s.flush()
	s.await(ctx, func() bool { return s.stopped })
	s.mu.Unlock()

	aborted := s.abort(ctx)
	s.awaitStop(ctx, func() bool { return s.swept() && (s.finished || s.life.Err() == nil) }) // others may still have the connections
	s.logSuppressedCount()
	logqueue.Flush(s.settings.logger, logGrace)
	return s.outcome(aborted)
}

// stopIfDrained stops the sender once Close has nothing left to wait for.
// Closing a client is no way to flush it. The caller holds mu.
func (s *NonTransactionalSender) stopIfDrained() {
	if s.ledger.Drained() {
		s.stop()
	}
}

// stop has the sender write no more. It has latched, or has nothing pending. The caller holds mu.
func (s *NonTransactionalSender) stop() {
	if s.stopped {
		return
	}
	s.stopped = true
	if delete(s.senders, s.ledger); len(s.senders) == 0 {
		s.end()
	}
	if s.flow != nil {
		s.client.drop(s)
	}
	s.wake()
}

// swept reports whether the sender has stopped, and every record has its result. The caller holds mu.
func (s *NonTransactionalSender) swept() bool { return s.stopped && s.ledger.Oldest() == nil }

// abort gives up what is pending, unless the sender has stopped. If that is what latches, it returns the latch as
// the caller of Close is to see it. For nobody else does it match the end of that caller's context.
func (s *NonTransactionalSender) abort(ctx context.Context) error {
	why := ctx.Err()
	if why == nil {
		return nil
	}
	err := failure("", -1, fault.Pin(fmt.Errorf("%w: %s", fault.ErrAborted, why.Error()), classify.Classify(why)))
	s.mu.Lock()
	first := !s.stopped && s.latch(err)
	s.stop()
	s.mu.Unlock()
	if !first {
		return nil
	}
	s.logLatched(err)
	return failure("", -1, fmt.Errorf("%w: %w", fault.ErrAborted, why))
}

// awaitStop waits until over is true, for stopLimit at most, and for stopGrace from the end of ctx.
func (h *hub) awaitStop(ctx context.Context, over func() bool) {
	h.mu.Lock()
	done := h.when(over)
	h.mu.Unlock()
	timer := time.NewTimer(stopLimit)
	defer timer.Stop()
	for ended := ctx.Done(); ; ended = nil {
		select {
		case <-ended:
			timer.Reset(stopGrace)
		case <-done:
			return
		case <-timer.C:
			return
		}
	}
}

func (s *NonTransactionalSender) outcome(aborted error) error {
	s.mu.Lock()
	first, latch := s.ledger.Err(), s.ledger.Latched()
	causes := s.tally.causes
	unconfirmed := s.ledger.Accepted() - s.tally.Acknowledged - s.tally.SetAside
	s.mu.Unlock()

	var err error
	if latch != first { //nolint:errorlint // identity: a cancelled Send may have come before the latch
		err = first
	}
	if latched, ok := errors.AsType[*pawl.Error](latch); ok {
		err = multierr.Append(err, cmp.Or(aborted, latch))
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
