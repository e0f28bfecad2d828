package group

import (
	"errors"
	"fmt"

	"github.com/IBM/sarama"

	"github.com/pawl/pawl/internal/connections/dialer"
	"github.com/pawl/pawl/internal/usercode"
)

// commitStartOffsets commits a starting offset for each partition that has none, or is to be
// reset, before anything is read. sarama would keep that choice in memory: after a
// failure before the first commit it would choose again, and skip what it had read
// and not delivered, if that end of the partition had moved.
//
// A partition without a leader is left for a later session: see ConsumeClaim.
func (s *session) commitStartOffsets(native sarama.ConsumerGroupSession) error {
	if len(s.partitions) == 0 {
		return nil
	}
	committed, err := s.coordinator.fetch(s.readCtx, native.Claims())
	if err != nil {
		return fmt.Errorf("reading its offsets: %w", err)
	}
	var fresh, known []partition
	for _, p := range s.partitions {
		if _, ok := committed[p]; ok {
			known = append(known, p)
		} else {
			fresh = append(fresh, p)
		}
	}
	moves, err := s.listOffsets(fresh, s.start, sarama.ReadCommitted)
	if err != nil {
		return err
	}
	resets, err := s.resets(known, committed)
	if err != nil {
		return err
	}
	moves = append(moves, resets...)
	switch err := s.coordinator.commit(s.readCtx, s.membership, moves); {
	case isEviction(err) || errors.Is(err, sarama.ErrRebalanceInProgress):
		s.stopReading()
		return nil
	case err != nil:
		return fmt.Errorf("committing its first offsets: %w", err)
	}
	for _, o := range resets {
		s.log.Warn("reset an offset that was out of range", "partition", o.String(), "from", committed[o.partition], "to", o.next)
	}
	for _, o := range moves {
		// These only tell sarama where to begin. One moves forward, the other back.
		native.MarkOffset(o.topic, o.number, o.next, "")
		native.ResetOffset(o.topic, o.number, o.next, "")
	}
	return nil
}

// resets returns new offsets for the partitions whose committed one is out of range.
func (s *session) resets(known []partition, committed map[partition]int64) ([]offset, error) {
	if s.reset == nil {
		return nil, nil
	}
	var outside []partition
	for _, edge := range []Edge{Oldest, Newest} {
		// An offset within an open transaction is in range.
		ends, err := s.listOffsets(known, edge, sarama.ReadUncommitted)
		if err != nil {
			return nil, err
		}
		for _, end := range ends {
			if at := committed[end.partition]; edge == Oldest && at < end.next || edge == Newest && at > end.next {
				outside = append(outside, end.partition)
			}
		}
	}
	return s.listOffsets(outside, *s.reset, sarama.ReadCommitted)
}

// listOffsets asks the brokers for one end of each partition. It returns early when the
// session ends, since a silent leader would hold up the whole group's rebalance.
func (s *session) listOffsets(partitions []partition, edge Edge, isolation sarama.IsolationLevel) ([]offset, error) {
	return usercode.Await(s.readCtx, dialer.UserCode, func() ([]offset, error) { return s.client.listOffsets(partitions, edge, isolation) }, nil)
}

// listOffsets returns one end of each of the partitions that have a leader. Read committed,
// the newest is where the first open transaction begins.
func (c *client) listOffsets(partitions []partition, edge Edge, isolation sarama.IsolationLevel) ([]offset, error) {
	const failure = "finding the ends of %s: %w"
	leaders, failed := c.leaders(partitions)
	for p, err := range failed {
		if !errors.Is(err, sarama.ErrLeaderNotAvailable) {
			return nil, fmt.Errorf(failure, p, err)
		}
	}
	which := sarama.OffsetOldest
	if edge == Newest {
		which = sarama.OffsetNewest
	}
	var ends []offset
	for leader, led := range leaders {
		request := sarama.NewOffsetRequest(c.Config().Version)
		request.IsolationLevel = isolation
		for _, p := range led {
			request.AddBlock(p.topic, p.number, which, 1)
		}
		response, err := leader.GetAvailableOffsets(request)
		if err != nil {
			_ = leader.Close() // so that the next try connects again
			return nil, fmt.Errorf(failure, led[0].partition, err)
		}
		for _, p := range led {
			switch block := response.GetBlock(p.topic, p.number); {
			case block != nil && block.Err != sarama.ErrNoError:
				return nil, fmt.Errorf(failure, p.partition, block.Err)
			case block == nil || block.Offset < 0:
				return nil, fmt.Errorf(failure, p.partition, sarama.ErrIncompleteResponse)
			default:
				ends = append(ends, offset{p.partition, block.Offset})
			}
		}
	}
	return ends, nil
}
