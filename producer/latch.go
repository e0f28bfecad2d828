package producer

import (
	"context"
	"errors"
	"log/slog"
	"slices"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/classify"
	"github.com/pawl/pawl/internal/delivery/refusal"
	"github.com/pawl/pawl/internal/fault"
)

const (
	loggedSingly = 10 // suppressed failures that get a line each
	keptCauses   = 5  // distinct suppressed causes that Close returns
)

func failure(topic string, partition int32, cause error) *pawl.Error {
	return &pawl.Error{Code: pawl.CodeProduceDataFailed, Topic: topic, Partition: partition, Err: cause}
}

// judge returns a client's error as a failure with its verdict.
func (s *settings) judge(topic string, partition int32, cause error) *pawl.Error {
	return failure(topic, partition, fault.Judge(s.classifier, fault.JudgeEOF(s.classifier, cause)))
}

// CutOffError is the cause for a record that was not delivered only because the sender had failed
// for another reason. The record may be in Kafka all the same. If that reason is another record's
// fault, errors.Is and errors.As do not reach it, so that this record is not taken for the bad one.
type CutOffError struct {
	// First is the sender's failure.
	First error
}

func (e *CutOffError) Error() string { return "cut off by an earlier failure: " + e.First.Error() }

// Unwrap returns First, unless that is a record's fault.
func (e *CutOffError) Unwrap() error {
	if blamesRecord(e.First) {
		return nil
	}
	return e.First
}

func blamesRecord(err error) bool {
	kind := refusal.Of(err)
	return errors.Is(err, ErrInvalidRecord) || kind == refusal.Size || kind == refusal.Content
}

// cutOff returns the failure of a record of topic that shares the fate of first.
func cutOff(topic string, first error) error {
	var cause error = &CutOffError{first}
	if blamesRecord(first) {
		cause = fault.Pin(cause, classify.Verdict{Disposition: classify.Retriable, Code: "cut_off"})
	}
	return failure(topic, -1, cause)
}

// turnedAway returns what Send returns for a record of topic, which the ledger refuses with err.
func turnedAway(topic string, err error) error {
	if err != nil && blamesRecord(err) {
		return cutOff(topic, err)
	}
	return err
}

// refusal returns why a record of topic is turned away whatever it is, or nil.
func (s *NonTransactionalSender) refusal(topic string) error {
	s.mu.Lock()
	err := s.ledger.Refusal()
	s.mu.Unlock()
	return turnedAway(topic, err)
}

// refuse latches the failure of a record that is not accepted, unless the sender
// turns every record away already, and returns what Send is to return.
func (s *NonTransactionalSender) refuse(err *pawl.Error) error {
	if refusal := s.refusal(err.Topic); refusal != nil {
		return refusal
	}
	s.fail(err)
	return err
}

// fail latches err, or suppresses it if it is not the first.
func (s *NonTransactionalSender) fail(err *pawl.Error) {
	s.mu.Lock()
	first := s.latch(err)
	s.mu.Unlock()
	if first {
		s.logLatched(err)
	} else {
		s.suppress(err)
	}
}

// latch reports whether err is the first to latch. The caller holds mu.
func (s *NonTransactionalSender) latch(err *pawl.Error) bool {
	s.hole(err)
	first := s.ledger.Latch(err)
	if s.wrapped == nil || s.wrapped.standIn != nil {
		s.stop() // before anyone can see the latch, so that no write starts after it
	}
	return first
}

// hole fails later records and new barriers, while those before may still pass. The caller holds mu.
func (s *NonTransactionalSender) hole(err error) {
	if s.ledger.Err() == nil {
		s.ledger.Hole(err)
		close(s.failed)
		s.wake()
	}
}

func (s *NonTransactionalSender) logLatched(err *pawl.Error) {
	s.logFailure(slog.LevelError, "delivery failed; the sender has latched", err)
}

func (s *NonTransactionalSender) suppress(err *pawl.Error) {
	text := err.Err.Error()
	s.mu.Lock()
	t := &s.tally
	t.suppressed++
	singly := t.suppressed <= loggedSingly
	if !singly {
		t.unlogged++
		t.lastSuppressed = err
	}
	if len(t.causes) < keptCauses && !slices.ContainsFunc(t.causes, func(c cause) bool { return c.text == text }) {
		t.causes = append(t.causes, cause{text, err})
	}
	s.mu.Unlock()
	if singly {
		s.logFailure(slog.LevelWarn, "suppressed a later failure", err)
	}
}

// logSuppressedCount logs the suppressed failures that have had no line yet.
func (s *NonTransactionalSender) logSuppressedCount() {
	s.mu.Lock()
	count, last := s.tally.unlogged, s.tally.lastSuppressed
	s.tally.unlogged = 0
	s.mu.Unlock()
	if count > 0 {
		s.logFailure(slog.LevelWarn, "suppressed more failures", last, "count", count)
	}
}

func (s *NonTransactionalSender) logFailure(level slog.Level, msg string, err *pawl.Error, args ...any) {
	s.settings.logger.Log(context.Background(), level, msg, append(args, "error", err.Error(), "verdict", err.Verdict(), "latched", true)...)
}

// failUnlessStopped is fail for a cause that says nothing new to a sender that has stopped.
func (s *NonTransactionalSender) failUnlessStopped(err *pawl.Error) {
	s.mu.Lock()
	first := !s.stopped && s.latch(err)
	s.mu.Unlock()
	if first {
		s.logLatched(err)
	}
}
