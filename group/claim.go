package group

import (
	"errors"
	"fmt"
	"time"

	"github.com/IBM/sarama"

	"github.com/pawl/pawl/internal/usercode"
	"github.com/pawl/pawl/pipeline"
	"github.com/pawl/pawl/producer"
)

// idleCheck is how long a partition is quiet before we look for markers at its end.
const idleCheck = time.Second

// ConsumeClaim implements sarama.ConsumerGroupHandler. Failures stop the member:
// sarama would only log them, and rejoin.
func (s *session) ConsumeClaim(_ sarama.ConsumerGroupSession, claim sarama.ConsumerGroupClaim) error {
	s.claims.RLock()
	defer s.claims.RUnlock()
	p := partition{claim.Topic(), claim.Partition()}
	if claim.InitialOffset() < 0 {
		return nil // it had no leader to place it. This ends the session, and the next one will.
	}
	next, busy, name := s.next[p], s.busy[p], p.String()+" offset"
	s.advance(next, claim.InitialOffset())

	idle := time.NewTicker(idleCheck)
	defer idle.Stop()
	for before := int64(unknown); s.reading.Err() == nil; {
		select {
		case m, open := <-claim.Messages():
			if !open {
				return nil
			}
			after := m.Offset + 1 // the transform may write to m
			busy.Store(true)
			if !s.handle(p, m, pipeline.Locator{Name: name, Number: m.Offset}) {
				return nil
			}
			s.advance(next, after)
			busy.Store(false)
		case <-idle.C:
			at := next.Load()
			if at == before && at < claim.HighWaterMarkOffset() && len(claim.Messages()) == 0 {
				if after := s.skipMarkers(p, at); after > at {
					s.advance(next, after)
				}
			}
			before = at
		case <-s.reading.Done():
		}
	}
	return nil
}

// handle reports whether all that m makes has been sent, or m is a dead letter.
func (s *session) handle(p partition, m *sarama.ConsumerMessage, at pipeline.Locator) bool {
	records, err := s.call(m)
	if s.reading.Err() != nil {
		return false
	}
	// A send that is cancelled ends the attempt, and half a message would be sent
	// twice. So sends go on through a rebalance or a stop.
	switch {
	case err == nil:
		for i := 0; i < len(records) && err == nil; i++ {
			err = s.out.SendAt(s.grace, records[i], at)
		}
	case errors.Is(err, ErrBadMessage):
		_ = s.mark() // if this stops the stream, the group's offset points at m
		err = s.out.Reject(s.grace, Copy(m, p.topic), at, err)
	default:
		failure := s.failure(fmt.Errorf("transforming the message at offset %d: %w", at.Number, err))
		failure.Topic, failure.Partition = p.topic, p.number
		err = failure
	}
	if err != nil {
		s.stop(err)
	}
	return err == nil
}

// call turns a panic into an error. On sarama's goroutine it would end the process.
func (s *session) call(m *sarama.ConsumerMessage) (records []producer.Record, err error) {
	defer usercode.Func{Name: "the transform"}.Catch(&err)
	return s.transform(s.reading, m)
}
