package group

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"

	"github.com/IBM/sarama"

	"github.com/pawl/pawl/internal/connections/dialer"
	"github.com/pawl/pawl/internal/usercode"
	"github.com/pawl/pawl/internal/wait"
)

// chooseStartOffsets commits an offset for each partition that has none, or is to be reset
// or adopted, before anything is read. sarama would keep its choice in memory: after a
// failure before the first commit it would choose again, and skip what it had read
// and not delivered, if that end of the partition had moved.
//
// A partition without a leader is left for a later session: see ConsumeClaim.
func (s *session) chooseStartOffsets(native sarama.ConsumerGroupSession) error {
	for {
		// The pause is random, so that one of two members that contest the group comes back first.
		if err := s.commitStartOffsets(native); !errors.Is(err, errContested) || !wait.Sleep(s.readCtx, rand.N(retryPause)) { //nolint:gosec // no secret
			return err
		}
	}
}

func (s *session) commitStartOffsets(native sarama.ConsumerGroupSession) error {
	everyPartition, err := s.lookUpBindings()
	if err != nil {
		return err
	}
	for _, p := range s.partitions {
		// The broker that was asked may be behind the one that the group's leader asked.
		if !slices.Contains(everyPartition[p.topic], p.number) {
			return fmt.Errorf("%s: %w", p, sarama.ErrUnknownTopicOrPartition)
		}
	}
	stored, err := s.fetchOffsets(s.readCtx, everyPartition)
	if err != nil {
		return err
	}
	s.keepFirstPartitions(stored)
	if err := s.fenceSenders(stored); err != nil {
		return err
	}
	starts, resets, err := s.chooseStarts(stored)
	if err == nil && len(starts) > 0 {
		if err = s.bindOffsets(starts, stored, everyPartition); err != nil {
			err = fmt.Errorf("committing its first offsets: %w", err)
		}
	}
	switch {
	case isEviction(err) || errors.Is(err, sarama.ErrRebalanceInProgress):
		s.stopReading()
		return nil
	case err != nil:
		return err
	}
	s.starts = starts
	for _, r := range resets {
		s.log.Warn("reset an offset that "+r.reason, "partition", r.String(), "from", stored[r.partition].next, "to", r.next)
	}
	for _, o := range starts {
		// These only tell sarama where to begin. One moves forward, the other back.
		native.MarkOffset(o.topic, o.number, o.next, "")
		native.ResetOffset(o.topic, o.number, o.next, "")
	}
	for topic, b := range s.bindings {
		s.topicIDs[topic] = b.TopicID
	}
	return nil
}

// offsetReset is a new offset for a partition whose committed one cannot be used.
type offsetReset struct {
	offset
	reason string // completes "an offset that"
}

// chooseStarts returns the offsets to commit before reading, and which of them are resets.
func (s *session) chooseStarts(stored map[partition]storedOffset) (starts []offset, resets []offsetReset, _ error) {
	recreated, err := s.recreatedPartitions(stored)
	if err != nil {
		return nil, nil, err
	}
	var known []partition
	fresh := map[Edge][]partition{}
	for _, p := range s.partitions {
		switch _, ok := stored[p]; {
		case slices.Contains(recreated, p):
		case ok:
			known = append(known, p)
		default:
			edge := s.startOf(p)
			fresh[edge] = append(fresh[edge], p)
		}
	}
	for edge, partitions := range fresh {
		ends, err := s.listOffsets(partitions, edge, sarama.ReadCommitted)
		if err != nil {
			return nil, nil, err
		}
		starts = append(starts, ends...)
	}
	outside, err := s.outOfRange(known, stored)
	if err != nil {
		return nil, nil, err
	}
	for reason, partitions := range map[string][]partition{"was out of range": outside, "belonged to a deleted topic": recreated} {
		if len(partitions) == 0 {
			continue
		}
		moved, err := s.listOffsets(partitions, *s.reset, sarama.ReadCommitted)
		if err == nil && len(moved) < len(partitions) {
			err = sarama.ErrLeaderNotAvailable // it must not be read from its old offset
		}
		if err != nil {
			return nil, nil, err
		}
		for _, o := range moved {
			starts, resets = append(starts, o), append(resets, offsetReset{o, reason})
		}
	}
	for _, p := range known {
		if ours := s.bindingOf(p); (stored[p].Destination != ours.Destination || ours.Senders != "") && !slices.Contains(outside, p) {
			starts = append(starts, offset{p, stored[p].next}) // the same offset, now under our destination and our sender
		}
	}
	return starts, resets, nil
}

// startOf returns where a partition without an offset is first read. One that has appeared since the
// group began is read whole: its newest offset would skip what it received before it was noticed.
func (s *session) startOf(p partition) Edge {
	if int(p.number) >= s.bindingOf(p).FirstPartitions || !slices.Contains(*s.firstTopics.Load(), p.topic) {
		return Oldest
	}
	return s.start
}

// outOfRange returns the partitions whose offset is to be reset because it is out of range.
func (s *session) outOfRange(known []partition, stored map[partition]storedOffset) ([]partition, error) {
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
			if at := stored[end.partition].next; edge == Oldest && at < end.next || edge == Newest && at > end.next {
				outside = append(outside, end.partition)
			}
		}
	}
	return outside, nil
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
