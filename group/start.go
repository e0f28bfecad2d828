package group

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"

	"github.com/IBM/sarama"

	"github.com/pawl/pawl/internal/fault"
	"github.com/pawl/pawl/internal/offsetmeta"
	"github.com/pawl/pawl/internal/wait"
)

// commitStarts commits each partition's first offset before anything is read. If the choice were
// kept in memory, a failure before the first commit would choose again, and would skip what had been
// read and not delivered if that end of the partition had moved.
//
// A partition that has neither an offset nor a leader is left for a later session.
func (s *session) commitStarts() error {
	for {
		// The pause is random, so that one of two members that contest the group comes back first.
		if err := s.tryStarts(); !errors.Is(err, errContested) || !wait.Sleep(s.readCtx, rand.N(retryPause)) { //nolint:gosec // no secret
			return err
		}
	}
}

func (s *session) tryStarts() error {
	topics, err := describe(s.readCtx, s.client.Request, s.assignment.topics)
	if err := cmp.Or(err, topics.check(s.assignment.topics)); err != nil {
		return err
	}
	for p := range s.claims {
		// The broker that was asked may be behind the one that the group's leader asked.
		if !topics.has(p) {
			return fmt.Errorf("%s: %w", p, sarama.ErrUnknownTopicOrPartition)
		}
	}
	stored, err := s.bind(topics)
	if err != nil {
		return err
	}
	starts, resets, err := s.chooseStarts(topics, stored)
	if err != nil {
		return err
	}
	if err := s.bindOffsets(starts, stored, topics); err != nil {
		return fmt.Errorf("committing its first offsets: %w", err)
	}
	for _, o := range starts {
		if reason := resets[o.partition]; reason != "" {
			s.log.Warn("reset an offset that "+reason, "partition", o.String(), "from", stored[o.partition].next, "to", o.next)
		}
		s.claims[o.partition].fetchFrom = o.next
		s.advance(s.claims[o.partition], o.next)
	}
	for name, topic := range topics {
		s.source.topicIDs[name] = topic.id
	}
	clear(s.diverged)
	s.layout.Store(&topics)
	return nil
}

// chooseStarts returns the offsets to begin at, and the reason for each that is a reset.
func (s *session) chooseStarts(topics layout, stored map[partition]storedOffset) (starts []offset, resets map[partition]string, _ error) {
	recreated, err := s.recreatedPartitions(stored)
	if err != nil {
		return nil, nil, err
	}
	undecided := slices.DeleteFunc(slices.Clone(s.assignment.partitions), func(p partition) bool {
		_, known := stored[p]
		return known && s.reset == nil
	})
	ends := map[bound]map[partition]int64{}
	for _, which := range []bound{bounds[Oldest], bounds[Newest], highWaterMark} {
		if ends[which], err = s.listOffsets(s.readCtx, topics, undecided, which); err != nil {
			return nil, nil, err
		}
	}
	resets = map[partition]string{}
	for _, p := range s.assignment.partitions {
		old, known := stored[p]
		if old.Format == 0 { // another client may mean something else by it
			old.epoch = unknown
		}
		if at, diverged := s.diverged[p]; diverged && at.next <= old.next {
			old, resets[p] = at, "counted records which an unclean leader election has removed"
		}
		oldest, listed := ends[bounds[Oldest]][p]
		switch gone := slices.Contains(recreated, p); {
		case gone && !listed:
			return nil, nil, sarama.ErrLeaderNotAvailable // it must not be read from its old offset
		case gone:
			old.next, old.epoch, resets[p] = ends[bounds[*s.reset]][p], unknown, "belonged to a deleted topic"
		case !known && !listed:
			continue
		case !known:
			old.next = ends[bounds[s.startOf(p)]][p]
		case listed && (old.next < oldest || old.next > ends[highWaterMark][p]): // one within an open transaction is in range
			old.next, old.epoch, resets[p] = ends[bounds[*s.reset]][p], unknown, "was out of range"
		}
		s.claims[p].written.note(unknown, old.epoch)
		starts = append(starts, offset{p, old.next})
	}
	return starts, resets, nil
}

// noteFirstLayout takes the topics of the first join. If the source has had to wait for them, it notes what
// they were before that, so that only those which came meanwhile are read whole.
func (s *source) noteFirstLayout(topics layout) {
	s.firstLayout = maps.Clone(topics)
	if s.beforeWait != nil {
		for name := range topics {
			s.firstLayout[name] = s.beforeWait[name]
		}
	}
	s.beforeWait = nil
}

// beginning returns the digest of the first topics if the group is new and starts at the newest records, and otherwise "".
//
// The members commit their starts one by one, so a group with offsets may still be new. It is if every offset, of
// any topic, has this digest. Otherwise a partition without an offset has appeared since the group began.
func (s *session) beginning(topics layout, stored map[partition]storedOffset) (string, error) {
	if s.start != Newest || len(stored) == len(topics.partitions()) {
		return "", nil
	}
	all, err := s.coordinator.fetch(s.readCtx, nil)
	if err != nil {
		return "", fmt.Errorf("reading its offsets: %w", err)
	}
	digest := s.source.firstLayout.digest()
	for _, o := range all {
		if o.FirstTopics != digest {
			return "", nil
		}
	}
	return digest, nil
}

// startOf returns where a partition without an offset is first read. One that has appeared since the group
// or this source began is read whole: its newest offset would skip what it received before it was noticed.
func (s *session) startOf(p partition) Edge {
	if s.firstTopics != "" && s.source.firstLayout.has(p) {
		return Newest
	}
	return Oldest
}

// recreatedPartitions returns the session's partitions whose offset is of an earlier topic
// with the same name. Unless a reset is allowed, any such partition is a failure.
func (s *session) recreatedPartitions(stored map[partition]storedOffset) (recreated []partition, _ error) {
	var forgotten []offset
	// Kafka drops a deleted topic's offsets, and then only this process knows the topic's old id.
	lastSeen := func(o offset) storedOffset {
		b := s.bindingOf(o.partition)
		b.TopicID = s.source.topicIDs[o.topic]
		return storedOffset{o.next, unknown, b}
	}
	for _, p := range s.assignment.partitions {
		o, known := stored[p]
		if !known {
			o = lastSeen(offset{p, 0})
		}
		if !offsetmeta.SameTopic(o.TopicID, s.bindingOf(p).TopicID) {
			recreated = append(recreated, p)
			if !known {
				forgotten = append(forgotten, offset{p, 0})
			}
		}
	}
	if len(recreated) == 0 || s.reset != nil {
		return recreated, nil
	}
	// Without these, the next process would take the group for a new one, and might start at the newest record.
	if err := s.coordinator.commit(s.readCtx, s.assignment.membership, forgotten, lastSeen); err != nil {
		return nil, fmt.Errorf("noting that a topic was created again: %w", err)
	}
	return nil, fault.Fatal("topic_recreated", fmt.Errorf(
		"%s: %w, and records that the group had not read from the old one are gone; allow a reset to the oldest record to read the new one",
		recreated[0], ErrTopicRecreated))
}
