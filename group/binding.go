package group

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"unicode/utf8"

	"github.com/pawl/pawl/internal/fault"
	"github.com/pawl/pawl/internal/offsetmeta"
	"github.com/pawl/pawl/internal/usercode"
)

// ErrOtherDestination is in the chain of a stream's failure if the group's offsets belong to
// another destination: see [WithDestination].
var ErrOtherDestination = errors.New("its offsets belong to another destination")

// ErrTopicRecreated is in the chain of a stream's failure if an input topic was deleted and
// created again, so that the group's offsets say nothing about its records. [WithReset] lets
// the stream go on instead.
var ErrTopicRecreated = errors.New("the topic was deleted and created again")

// errContested says that a member with another destination was starting at the same moment.
var errContested = errors.New("another destination was being bound to the group")

// maxDestinationBytes keeps an offset's metadata within the 4,096 bytes that a broker allows by default.
const maxDestinationBytes = 512

// noOffset, when committed, reads back as if the partition had no offset.
const noOffset = -1

// storedOffset is a partition's committed offset, with its metadata.
type storedOffset struct {
	next int64
	offsetmeta.Binding
}

// lookUpBindings finds the id and the destination of each of the session's topics. It returns all
// their partitions, including those of other members.
func (s *session) lookUpBindings() (map[string][]int32, error) {
	topics, err := s.coordinator.describe(s.readCtx, s.topics)
	if err != nil {
		return nil, err
	}
	bindings, partitions := map[string]offsetmeta.Binding{}, map[string][]int32{}
	for name, topic := range topics {
		b := offsetmeta.Binding{Format: offsetmeta.Format, TopicID: topic.id}
		if b.Destination, err = s.destinationOf(name); err != nil {
			return nil, fmt.Errorf("naming the destination of topic %q: %w", name, err)
		}
		if s.start == Newest {
			b.FirstPartitions = len(topic.partitions)
		}
		bindings[name], partitions[name] = b, topic.partitions
	}
	s.bindings = bindings
	return partitions, nil
}

// keepFirstPartitions carries each topic's first number of partitions over from its stored offsets.
// Where those do not note it, the topic is taken to have ended with the last partition that has one.
func (s *session) keepFirstPartitions(stored map[partition]storedOffset) {
	first := map[string]int{}
	for p, o := range stored {
		if offsetmeta.SameTopic(o.TopicID, s.bindingOf(p).TopicID) {
			first[p.topic] = max(first[p.topic], cmp.Or(o.FirstPartitions, int(p.number)+1))
		}
	}
	for topic, n := range first {
		b := s.bindings[topic]
		b.FirstPartitions = min(b.FirstPartitions, n)
		s.bindings[topic] = b
	}
}

// bindingOf returns the metadata that the session commits with an offset of p.
func (s *session) bindingOf(p partition) offsetmeta.Binding { return s.bindings[p.topic] }

func (s *session) destinationOf(topic string) (string, error) {
	if s.destination == nil {
		return "", nil
	}
	name, err := usercode.Await(s.readCtx, usercode.Func{Name: "the function of WithDestination"},
		func() (string, error) { return s.destination(s.readCtx, topic) }, nil)
	if err == nil && (name == "" || len(name) > maxDestinationBytes || !utf8.ValidString(name)) {
		err = fault.Fatal("invalid_option", fmt.Errorf("WithDestination: the name must be 1 to %d bytes of UTF-8", maxDestinationBytes))
	}
	return name, err
}

// fetchOffsets returns the group's offsets, unless one is bound to another destination. It is given
// other members' partitions too, so that the check does not depend on which ones this member got.
func (s *session) fetchOffsets(ctx context.Context, partitions map[string][]int32) (map[partition]storedOffset, error) {
	stored, err := s.coordinator.fetch(ctx, partitions)
	if err != nil {
		return nil, fmt.Errorf("reading its offsets: %w", err)
	}
	for p, o := range stored {
		switch ours := s.bindings[p.topic].Destination; {
		case o.Format > offsetmeta.Format:
			return nil, fault.Fatal("newer_format", fmt.Errorf("a newer pawl committed the offset of %s: upgrade this one", p))
		case o.Destination != "" && o.Destination != ours:
			return nil, fault.Fatal("other_destination", fmt.Errorf(
				"%w: those of topic %q count the records sent to %q, and this member sends to %s; give each destination a group of its own",
				ErrOtherDestination, p.topic, o.Destination, describeDestination(ours)))
		}
	}
	return stored, nil
}

// bindOffsets commits a session's first offsets under its destination. Two members with different
// destinations may do so at once, so each commits and then reads all the offsets again: at least one
// sees the other. That one puts back what it replaced, and returns errContested. Offsets left under
// both names would refuse both members for good.
func (s *session) bindOffsets(starts []offset, before map[partition]storedOffset, everyPartition map[string][]int32) error {
	// A rebalance must not come between the steps, and the other member's start often causes one.
	ctx, cancel := context.WithTimeout(s.connCtx, s.drainTimeout())
	defer cancel()
	if err := s.coordinator.commit(ctx, s.membership, starts, s.bindingOf); err != nil || s.destination == nil {
		return err
	}
	if _, err := s.fetchOffsets(ctx, everyPartition); !errors.Is(err, ErrOtherDestination) {
		return err
	}
	replaced := slices.Clone(starts)
	for i, o := range replaced {
		replaced[i].next = noOffset
		if old, ok := before[o.partition]; ok {
			replaced[i].next = old.next
		}
	}
	return cmp.Or(s.coordinator.commit(ctx, s.membership, replaced, func(p partition) offsetmeta.Binding { return before[p].Binding }), errContested)
}

func describeDestination(name string) string {
	if name == "" {
		return "one without a name"
	}
	return strconv.Quote(name)
}

// recreatedPartitions returns the session's partitions whose offset is of an earlier topic
// with the same name. Unless a reset is allowed, any such partition is a failure.
func (s *session) recreatedPartitions(stored map[partition]storedOffset) (recreated []partition, _ error) {
	var forgotten []offset
	// Kafka drops a deleted topic's offsets, and then only this process knows the topic's old id.
	lastSeen := func(p partition) offsetmeta.Binding {
		b := s.bindingOf(p)
		b.TopicID = s.topicIDs[p.topic]
		return b
	}
	for _, p := range s.partitions {
		o, ok := stored[p]
		if !ok {
			o.Binding = lastSeen(p)
		}
		if !offsetmeta.SameTopic(o.TopicID, s.bindingOf(p).TopicID) {
			recreated = append(recreated, p)
			if !ok {
				forgotten = append(forgotten, offset{p, 0})
			}
		}
	}
	if len(recreated) == 0 || s.reset != nil {
		return recreated, nil
	}
	// Without these, the next process would take the group for a new one, and might start at the newest record.
	if err := s.coordinator.commit(s.readCtx, s.membership, forgotten, lastSeen); err != nil {
		return nil, fmt.Errorf("noting that a topic was created again: %w", err)
	}
	return nil, fault.Fatal("topic_recreated", fmt.Errorf(
		"%s: %w, and records that the group had not read from the old one are gone; allow a reset to the oldest record to read the new one",
		recreated[0], ErrTopicRecreated))
}
