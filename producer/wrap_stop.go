package producer

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/pawl/pawl/internal/fault"
)

// lateResults is how long a producer that is being closed has to report on its last records.
const lateResults = 400 * time.Millisecond

// standIn is a producer of package mocks, which stands for the brokers of a dialled sender. So its
// sender stops when it latches.
type standIn interface {
	// AwaitLateAnswers returns when records that were on their way are to count as aborted.
	AwaitLateAnswers(allAnswered <-chan struct{})
}

// closedEarly fails the sender if somebody else has closed its producer.
func (w *wrapped) closedEarly() {
	s := w.sender
	s.mu.Lock()
	again := w.closed || w.wire.Err() != nil
	w.closed = w.closed || !again
	s.mu.Unlock()
	if !again {
		s.fail(s.judge("", -1, fault.Fatal("producer_closed", errors.New("the producer was closed while the sender was using it"))))
		s.mu.Lock()
		defer s.mu.Unlock()
		s.stop()
	}
}

// stop closes the producer, and aborts the records on which it does not report in time.
func (w *wrapped) stop() {
	late, cancel := context.WithTimeout(context.Background(), lateResults)
	defer cancel()
	if w.standIn != nil {
		w.sender.mu.Lock()
		swept := w.sender.when(w.sender.swept)
		w.sender.mu.Unlock()
		w.standIn.AwaitLateAnswers(swept)
	}
	w.cut()
	select {
	case <-w.drained:
	case <-late.Done():
	}
	w.sender.mu.Lock()
	left := slices.SortedFunc(maps.Values(w.pending), func(a, b *message) int { return cmp.Compare(a.number, b.number) })
	clear(w.pending)
	w.sender.mu.Unlock()
	for _, m := range left {
		w.aborted(m)
	}
}

// aborted settles m, which may be nil. The sender stops with a record pending only once it has latched.
func (w *wrapped) aborted(m *message) {
	if s := w.sender; m != nil {
		s.mu.Lock()
		latch := s.ledger.Latched()
		s.mu.Unlock()
		w.settle(m, result{partition: -1, offset: -1, err: cutOff(m.Topic, latch), count: &s.tally.Aborted})
	}
}
