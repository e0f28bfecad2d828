package producer

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/pawl/pawl/internal/fault"
)

// TrySend is Send for a host that must not block. If Send would have to wait, it reports
// false and nothing changes: the record is still the caller's, to be tried again before any
// later one, and no position may cover it yet. An error is as from Send.
//
// Interceptors run again for a record that is tried again.
func (s *NonTransactionalSender) TrySend(r Record) (taken bool, err error) {
	if err = s.send(context.Background(), &r, &sending{}); err == errNoRoom { //nolint:errorlint // it is never wrapped
		return false, nil
	}
	return err == nil, err
}

var errNoRoom = errors.New("the sender had no room for the record")

// Room returns a channel that closes when TrySend is worth calling: there is room for the
// record that it last turned down, or the sender has failed or been closed. Another
// goroutine may take the room first. Call Room anew for each wait.
func (s *NonTransactionalSender) Room() <-chan struct{} {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.hasRoom() {
		return decided
	}
	select {
	case <-s.room:
		s.room = s.when(s.hasRoom)
	default: // a host that asks again and again adds no waiter
	}
	return s.room
}

// WaitForRoom waits for [NonTransactionalSender.Room], and returns the sender's failure if
// it has one. If ctx ends first, the error matches ctx.Err() and, unlike in Send, nothing
// changes: later records and barriers are unaffected.
func (s *NonTransactionalSender) WaitForRoom(ctx context.Context) error {
	room := s.Room()
	select {
	case <-room:
	case <-ctx.Done():
		select {
		case <-room:
		default:
			return failure("", -1, fmt.Errorf("stopped waiting for room: %w", ctx.Err()))
		}
	}
	return s.Err()
}

// The caller of each of the following holds mu.

// Reading the clock for each record would cost a quarter of the throughput. So while sampleFrom records
// are pending, it is read for one in sampleEvery, and for each batch, answer and tick.
const sampleFrom, sampleEvery = 64, 32

// reserve returns nil once the sender can accept a record that takes about cost bytes.
func (s *NonTransactionalSender) reserve(ctx context.Context, topic string, cost int, o *sending) error {
	if records, _ := s.ledger.Pending(); records < sampleFrom || s.ledger.Accepted()%sampleEvery == 0 {
		s.readClock()
	}
	if err := s.ledger.Refusal(); err != nil {
		return turnedAway(topic, err)
	}
	if o.since = s.clock; len(s.blocked) == 0 && s.fits(cost) && (o.waits || !s.pacing()) {
		return nil
	}
	if !s.fits(cost) {
		s.flush() // no batch fills while the source waits
	}
	if !o.waits {
		s.wanted = cost
		return errNoRoom
	}
	return s.block(ctx, topic, new(cost))
}

// block waits in line for room. It needs no timer: some pending record is older, and its timeout wakes everyone.
func (s *NonTransactionalSender) block(ctx context.Context, topic string, cost *int) error {
	s.blocked = append(s.blocked, cost)
	turn := func() bool { return s.ledger.Refuses() || s.blocked[0] == cost && s.fits(*cost) }
	for ctx.Err() == nil && !turn() {
		s.await(ctx, turn)
	}
	s.blocked = slices.DeleteFunc(s.blocked, func(other *int) bool { return other == cost })
	s.readClock()
	s.wake() // the next in line looks again once this record is accepted
	if ctx.Err() != nil {
		return s.giveUp(ctx, topic)
	}
	return turnedAway(topic, s.ledger.Refusal())
}

// giveUp leaves a hole for a Send whose context has ended. Only that call's error matches the context's.
func (s *NonTransactionalSender) giveUp(ctx context.Context, topic string) error {
	if err := s.ledger.Refusal(); err != nil {
		return turnedAway(topic, err)
	}
	s.hole(fault.SendCancelled(topic, errors.New(ctx.Err().Error())))
	return fault.SendCancelled(topic, ctx.Err())
}

// fits reports whether the buffer has room for cost bytes. A sender that shares it takes no more than
// it leaves free, so those whose topics have stalled never fill it.
func (s *NonTransactionalSender) fits(cost int) bool {
	records, own := s.ledger.Pending()
	if len(s.senders) > 1 {
		own += s.buffered
	}
	return records == 0 || own+cost <= s.settings.maxBufferedBytes
}

// pacing reports whether the source should wait for a broker to catch up.
func (s *NonTransactionalSender) pacing() bool { return s.flow != nil && s.client.core.Paused(s.flow) }

func (s *NonTransactionalSender) hasRoom() bool {
	return s.ledger.Refuses() || !s.unready && len(s.blocked) == 0 && s.fits(s.wanted) && !s.pacing()
}
