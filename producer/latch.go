package producer

import (
	"context"
	"log/slog"
	"slices"

	"github.com/pawl/pawl"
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
func (s *NonTransactionalSender) judge(topic string, partition int32, cause error) *pawl.Error {
	return failure(topic, partition, fault.Judge(s.settings.Classifier, fault.JudgeEOF(s.settings.Classifier, cause)))
}

// refuse latches a record that is refused for what it is, unless the sender
// turns every record away already, and returns what Send is to return.
func (s *NonTransactionalSender) refuse(err *pawl.Error) error {
	s.mu.Lock()
	refusal := s.ledger.Refusal()
	s.mu.Unlock()
	if refusal != nil {
		return refusal
	}
	s.fail(err)
	return s.Err()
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
	if s.traits.Owned {
		s.stop() // before anyone can see the latch, so that no write starts after it
	}
	if s.ledger.Err() == nil {
		close(s.failed)
	}
	defer s.wake()
	return s.ledger.Latch(err)
}

func (s *NonTransactionalSender) logLatched(err *pawl.Error) {
	s.logFailure(slog.LevelError, "delivery failed; the sender has latched", "error", err.Error(), "verdict", err.Verdict())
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
		s.logFailure(slog.LevelWarn, "suppressed a later failure", "error", err.Error(), "verdict", err.Verdict())
	}
}

// logSuppressedCount logs the suppressed failures that have had no line yet.
func (s *NonTransactionalSender) logSuppressedCount() {
	s.mu.Lock()
	count, last := s.tally.unlogged, s.tally.lastSuppressed
	s.tally.unlogged = 0
	s.mu.Unlock()
	if count > 0 {
		s.logFailure(slog.LevelWarn, "suppressed more failures", "count", count, "error", last.Error(), "verdict", last.Verdict())
	}
}

func (s *NonTransactionalSender) logFailure(level slog.Level, msg string, args ...any) {
	if most := s.settings.FailureLevel; most != nil {
		level = min(level, most.Level())
	}
	s.settings.Logger.Log(context.Background(), level, msg, args...)
}
