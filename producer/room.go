package producer

import (
	"context"
	"fmt"
)

// TrySend is Send for a host that must not block. If Send would have to wait, it reports
// false and nothing changes: the record is still the caller's, to be tried again before any
// later one, and no position may cover it yet. An error is as from Send.
//
// Interceptors run again for a record that is tried again.
func (s *NonTransactionalSender) TrySend(r Record) (taken bool, err error) {
	if len(s.interceptors) > 0 {
		if r, err = s.intercepted(r); err != nil {
			return false, err
		}
	}
	ready, refused := s.admitNow(&r)
	if refused != nil {
		return false, s.refuse(refused)
	}
	trace := traceContext(context.Background(), &r)
	if s.settings.TraceHeaders != nil {
		if err := s.addTraceHeaders(trace, &r); err != nil {
			return false, err
		}
	}
	size := measure(&r)
	s.mu.Lock()
	if err = s.ledger.Refusal(); err != nil || !ready || s.pacerFull() || !s.ledger.HasRoom(size.cost()) {
		if ready {
			s.endLingerIfDue()
		}
		s.wanted, s.unready = size.cost(), !ready
		s.mu.Unlock()
		return false, err
	}
	e := size.pack(s.envelopes.Get(size.buffer, size.small()), &r)
	e.Since = s.sendTime()
	_ = s.ledger.Offer(&e.Entry) // there is room, and no refusal
	s.wanted = 0
	s.accepted(e, e.Since)
	s.paused.fire() // or a host that polls would keep the window from ever easing for a paused Send
	s.mu.Unlock()
	e.Carrier.Submit(trace)
	return true, nil
}

// Room returns a channel that closes when TrySend is worth calling: there is room for the
// record that it last turned down, or the sender has failed or been closed. Another
// goroutine may take the room first. Call Room anew for each wait.
func (s *NonTransactionalSender) Room() <-chan struct{} {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.hasRoom() {
		return decided
	}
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

func (s *NonTransactionalSender) pacerFull() bool { return s.traits.Paced && s.pacer.Full() }

func (s *NonTransactionalSender) hasRoom() bool {
	return s.ledger.Refuses() || !s.unready && !s.pacerFull() && s.ledger.HasRoom(s.wanted)
}

// wake frees those whose wait is over.
func (s *NonTransactionalSender) wake() {
	if s.paused == nil && s.room == nil {
		return
	}
	if s.ledger.Refuses() || !s.traits.Paced || s.pacer.Eased() {
		s.paused.fire()
		if s.room != nil && s.hasRoom() {
			s.room.fire()
		}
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
