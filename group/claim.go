package group

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/IBM/sarama"

	"github.com/pawl/pawl/internal/ordered"
	"github.com/pawl/pawl/internal/usercode"
	"github.com/pawl/pawl/pipeline"
	"github.com/pawl/pawl/producer"
)

// idleCheck is how long a partition is quiet before we look for markers at its end.
const idleCheck = time.Second

// transformName is what an error calls the transform when it has panicked.
const transformName = "the transform"

// message is an input message on its way through the transform.
type message struct {
	*sarama.ConsumerMessage
	// The transform may write to the ConsumerMessage, so its place is kept apart.
	from    partition
	at      pipeline.Locator
	records []producer.Record
}

// ConsumeClaim implements sarama.ConsumerGroupHandler. Failures stop the member:
// sarama would only log them, and rejoin.
func (s *session) ConsumeClaim(_ sarama.ConsumerGroupSession, claim sarama.ConsumerGroupClaim) error {
	s.claims.RLock()
	defer s.claims.RUnlock()
	if claim.InitialOffset() < 0 {
		return nil // without a leader it got no first offset. Returning ends the session, and the next one tries again.
	}
	select {
	case <-s.firstHeartbeat:
	case <-s.readCtx.Done():
		return nil
	}
	if s.pool == nil {
		s.receive(claim, s.handle)
		return nil
	}
	// send reports its own failures, and the only other error is the end of the session.
	_ = s.pool.Run(s.readCtx, func(_ context.Context, queue *ordered.Queue) error {
		s.receive(claim, func(m message) error { return s.submit(queue, m) })
		return nil
	})
	return nil
}

// receive passes the claim's messages to handle, until that fails or the session ends.
func (s *session) receive(claim sarama.ConsumerGroupClaim, handle func(message) error) {
	p := partition{claim.Topic(), claim.Partition()}
	next, inProgress, name := s.next[p], s.inProgress[p], p.String()+" offset"
	s.advance(next, claim.InitialOffset())

	idle := time.NewTicker(idleCheck)
	defer idle.Stop()
	for before := int64(unknown); s.readCtx.Err() == nil; {
		select {
		case m, open := <-claim.Messages():
			if !open {
				return
			}
			inProgress.Add(1)
			if handle(message{ConsumerMessage: m, from: p, at: pipeline.Locator{Name: name, Number: m.Offset}}) != nil {
				return
			}
		case <-idle.C:
			quiet := inProgress.Load() == 0 && len(claim.Messages()) == 0
			at := next.Load()
			if quiet && at == before && at < claim.HighWaterMarkOffset() {
				if after := s.skipMarkers(p, at); after > at {
					s.advance(next, after)
				}
			}
			before = at
		case <-s.readCtx.Done():
		}
	}
}

// handle transforms and sends m on the claim's goroutine.
func (s *session) handle(m message) error {
	err := usercode.Func{Name: transformName}.Call(func() (err error) {
		m.records, err = s.transform(s.readCtx, m.ConsumerMessage)
		return err
	})
	if s.readCtx.Err() != nil {
		return s.readCtx.Err()
	}
	return s.send(m, err)
}

// submit has m transformed on a worker, and sent after the messages before it.
func (s *session) submit(queue *ordered.Queue, m message) error {
	return queue.Submit(m.Key, func(ctx context.Context) (err error) {
		m.records, err = s.transform(ctx, m.ConsumerMessage)
		return err
	}, func(err error) error { return s.send(m, err) })
}

// send acts on the transform's result. If all of m's records are sent, or m is a dead
// letter, it moves the partition's offset past m. Otherwise it stops the member.
func (s *session) send(m message, err error) error {
	// A send that is cancelled ends the attempt, and half a message would be sent
	// twice. So sends go on through a rebalance or a stop.
	switch {
	case err == nil:
		for i := 0; i < len(m.records) && err == nil; i++ {
			if err = s.out.SendAt(s.drainCtx, m.records[i], m.at); err != nil && i > 0 {
				s.ownership.noteHalfSent()
			}
		}
	case errors.Is(err, ErrBadMessage):
		_ = s.mark() // if this stops the stream, the group's offset points at m
		err = s.out.Reject(s.drainCtx, Copy(m.ConsumerMessage, m.from.topic), m.at, err)
	default:
		failure := s.failure(fmt.Errorf("transforming the message at offset %d: %w", m.at.Number, err))
		failure.Topic, failure.Partition = m.from.topic, m.from.number
		err = failure
	}
	if err != nil {
		s.stop(err)
		return err
	}
	s.advance(s.next[m.from], m.at.Number+1)
	s.inProgress[m.from].Add(-1)
	return nil
}
