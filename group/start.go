package group

import (
	"fmt"

	"github.com/IBM/sarama"
)

// place commits a starting offset for each partition that is to begin at its newest
// record, or to be reset, before anything is read. sarama would keep that choice in
// memory: after a failure before the first commit, it would pick the newest record
// again, and skip what it had read and not delivered.
func (s *session) place(native sarama.ConsumerGroupSession) error {
	if s.start == Oldest && s.reset == nil || len(s.order) == 0 {
		return nil
	}
	committed, err := s.coordinator.fetch(s.reading, native.Claims())
	if err != nil {
		return fmt.Errorf("reading its offsets: %w", err)
	}
	var moves []offset
	for _, p := range s.order {
		at, known := committed[p]
		if !known {
			at = unknown
		}
		to, err := s.startOf(p, at)
		if err != nil {
			return fmt.Errorf("finding the ends of %s: %w", p, err)
		}
		if to != at {
			moves = append(moves, offset{p, to})
		}
	}
	if err := s.coordinator.commit(s.reading, s.term, moves); err != nil {
		return fmt.Errorf("committing its first offsets: %w", err)
	}
	for _, o := range moves {
		if from, known := committed[o.partition]; known {
			s.log.Warn("reset an offset that was out of range", "partition", o.String(), "from", from, "to", o.next)
		}
		// These only tell sarama where to begin. One moves forward, the other back.
		native.MarkOffset(o.topic, o.number, o.next, "")
		native.ResetOffset(o.topic, o.number, o.next, "")
	}
	return nil
}

// startOf returns where to read p, whose committed offset is at.
func (s *session) startOf(p partition, at int64) (int64, error) {
	switch {
	case at == unknown && s.start == Newest:
		return s.client.GetOffset(p.topic, p.number, sarama.OffsetNewest)
	case at == unknown || s.reset == nil:
		return at, nil
	}
	oldest, err := s.client.GetOffset(p.topic, p.number, sarama.OffsetOldest)
	if err != nil {
		return 0, err
	}
	newest, err := s.client.GetOffset(p.topic, p.number, sarama.OffsetNewest)
	switch {
	case err != nil || oldest <= at && at <= newest:
		return at, err
	case *s.reset == Oldest:
		return oldest, nil
	}
	return newest, nil
}
