package producer

import (
	"github.com/pawl/pawl/internal/delivery/engine"
	"github.com/pawl/pawl/internal/delivery/envelope"
	"github.com/pawl/pawl/internal/usercode"
)

// sink is the sender as its engine sees it.
type sink struct{ *NonTransactionalSender }

func (s sink) Acked(e *envelope.Envelope, partition int32, offset int64) {
	if len(s.settings.Observers) > 0 {
		s.report(e, partition, offset, nil)
	}
	s.mu.Lock()
	if s.ledger.Ack(&e.Entry) {
		s.tally.acknowledged++
		s.countTraffic(e)
		s.acknowledged(e)
		s.stopIfDrained()
		if s.traits.Owned && !s.sweeping {
			s.envelopes.Put(e)
		}
	}
	s.mu.Unlock()
}

func (s sink) Failed(e *envelope.Envelope, partition int32, cause error) {
	err := s.judge(e.Topic, partition, s.blame(e, cause))
	s.fail(err)
	s.lose(e, partition, err, &s.tally.failed)
}

func (s sink) Aborted(e *envelope.Envelope) {
	s.mu.Lock()
	err := s.ledger.Latched()
	s.mu.Unlock()
	// The engine is stopped only when the sender has latched or has nothing pending.
	if err != nil {
		s.lose(e, -1, err, &s.tally.aborted)
	}
}

func (s sink) Broken(topic string, partition int32, cause error) {
	s.fail(s.judge(topic, partition, cause))
}

func (s sink) Stopped(cause error) {
	s.Broken("", -1, cause)
	s.stop()
}

func (s sink) Retrying(cause error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.tally.cause, s.tally.causeAt = cause, s.now()
}

func (s sink) Pending() int { return s.Stats().PendingRecords }

// lose settles e as unconfirmed, and counts it. The sender has latched.
func (s *NonTransactionalSender) lose(e *envelope.Envelope, partition int32, err error, count *uint64) {
	if len(s.settings.Observers) > 0 {
		s.report(e, partition, -1, err)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ledger.Fail(&e.Entry, err) {
		*count++
		s.stopIfDrained()
	}
}

// report gives e's first result to the callback.
func (s *NonTransactionalSender) report(e *envelope.Envelope, partition int32, offset int64, err error) {
	s.reporting.Lock()
	defer s.reporting.Unlock()
	if e.Reported {
		return
	}
	e.Reported = true
	panicked := usercode.Func{Name: "the result callback", FatalAs: "callback_panicked"}.Call(func() error {
		for _, observe := range s.settings.Observers {
			observe(engine.Result{Metadata: e.Metadata, Topic: e.Topic, Partition: partition, Offset: offset, Err: err})
		}
		return nil
	})
	if panicked != nil {
		s.fail(failure(e.Topic, partition, panicked))
	}
}
