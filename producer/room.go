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
	s.waiters[s] = struct{}{}
	return s.room.wait()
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

// blocked is a call of Send that waits for room.
type blocked struct {
	cost  int
	woken signal
}

// reserve returns nil once the sender can accept a record that takes about cost bytes. It releases
// mu while it waits. It needs no timer: some pending record is older, and its timeout wakes everyone.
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
	b := &blocked{cost: cost}
	s.blocked = append(s.blocked, b)
	for !s.ledger.Refuses() && ctx.Err() == nil && (s.blocked[0] != b || !s.fits(cost)) {
		s.await(ctx, &b.woken)
	}
	s.blocked = slices.DeleteFunc(s.blocked, func(other *blocked) bool { return other == b })
	s.readClock()
	s.wake() // the next in line looks again once this record is accepted
	if ctx.Err() != nil {
		return s.giveUp(ctx, topic)
	}
	return turnedAway(topic, s.ledger.Refusal())
}

// await waits for event or for the end of ctx, and releases mu meanwhile.
func (s *NonTransactionalSender) await(ctx context.Context, event *signal) {
	fired := event.wait()
	s.waiters[s] = struct{}{}
	s.mu.Unlock()
	defer s.mu.Lock()
	select {
	case <-fired:
	case <-ctx.Done():
	}
}

// giveUp leaves a hole for a Send whose context has ended. Only that call's error matches the context's.
func (s *NonTransactionalSender) giveUp(ctx context.Context, topic string) error {
	if err := s.ledger.Refusal(); err != nil {
		return turnedAway(topic, err)
	}
	s.ledger.Hole(fault.SendCancelled(topic, errors.New(ctx.Err().Error())))
	close(s.failed)
	s.wake()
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

// wake frees those whose wait is over.
func (s *NonTransactionalSender) wake() {
	if len(s.blocked) > 0 && (s.ledger.Refuses() || s.fits(s.blocked[0].cost)) {
		s.blocked[0].woken.fire()
	}
	if s.paused != nil && (s.ledger.Refuses() || !s.pacing()) {
		s.paused.fire()
	}
	if s.room != nil && s.hasRoom() {
		s.room.fire()
	}
	if len(s.blocked) == 0 && s.paused == nil && s.room == nil {
		delete(s.waiters, s)
	}
}

// signal is a channel that exists only while someone waits for it to close.
type signal chan struct{}

func (s *signal) wait() <-chan struct{} {
	if *s == nil {
		*s = make(signal)
	}
	return *s
}

func (s *signal) fire() {
	if *s != nil {
		close(*s)
		*s = nil
	}
}
