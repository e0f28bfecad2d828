package producer

import (
	"context"
	"fmt"

	"github.com/pawl/pawl/internal/delivery/ledger"
)

// Barrier covers the records that a sender accepted before it was taken. It
// passes once all of them are acknowledged, whatever is sent or fails later.
// Barriers pass in the order in which they were taken.
type Barrier struct {
	sender *NonTransactionalSender
	at     ledger.Barrier
}

// Barrier takes a barrier. It never blocks and never holds up Send. A barrier
// needs no clean-up.
func (s *NonTransactionalSender) Barrier() *Barrier {
	s.mu.Lock()
	defer s.mu.Unlock()
	return &Barrier{s, s.ledger.Barrier()}
}

// SnapshotState takes a barrier and waits for it. Nil means that Kafka has every
// record whose Send has returned, so the position after them may be saved.
func (s *NonTransactionalSender) SnapshotState(ctx context.Context) error {
	return s.Barrier().Wait(ctx)
}

// Wait returns nil once the barrier has passed, and the sender's failure if it
// never will. Records that linger are sent at once. If ctx ends first, the error matches ctx.Err() and nothing changes:
// the records may still arrive, and Wait may be called again.
func (b *Barrier) Wait(ctx context.Context) error {
	s := b.sender
	s.mu.Lock()
	done := s.ledger.Watch(b.at)
	if done != nil {
		s.flush()
	}
	s.mu.Unlock()
	if done != nil {
		select {
		case <-done:
		case <-ctx.Done():
		}
	}
	s.mu.Lock()
	decided, err := s.ledger.Outcome(b.at)
	s.mu.Unlock()
	if !decided {
		return failure("", -1, fmt.Errorf("stopped waiting for acknowledgements: %w", ctx.Err()))
	}
	return err
}

// Done returns a channel that closes when the barrier has passed or failed. Wait
// then says which, at once.
func (b *Barrier) Done() <-chan struct{} {
	b.sender.mu.Lock()
	defer b.sender.mu.Unlock()
	if done := b.sender.ledger.Watch(b.at); done != nil {
		return done
	}
	return decided
}

var decided = func() chan struct{} {
	c := make(chan struct{})
	close(c)
	return c
}()
