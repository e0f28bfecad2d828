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

// bind works out the metadata that the session commits with each topic's offsets, and returns the
// group's offsets for all the topics' partitions.
//
// A member notes its sender there before it reads, and withdraws it when it has drained. So the next owner
// of a partition finds a sender only if that may have left a request in the network, and fences it.
func (s *session) bind(topics layout) (_ map[partition]storedOffset, err error) {
	s.bindings = map[string]offsetmeta.Binding{}
	for name, topic := range topics {
		b := offsetmeta.Binding{Format: offsetmeta.Format, TopicID: topic.id}
		if b.Destination, err = s.destinationOf(name); err != nil {
			return nil, fmt.Errorf("naming the destination of topic %q: %w", name, err)
		}
		s.bindings[name] = b
	}
	stored, err := s.fetchOffsets(s.readCtx, topics)
	if err != nil {
		return nil, err
	}
	if s.firstTopics, err = s.beginning(topics, stored); err != nil {
		return nil, err
	}
	var notes []string
	for _, p := range s.assignment.partitions {
		notes = append(notes, stored[p].Senders)
	}
	if s.senders, err = s.out.FenceSenders(slices.Compact(notes)...); err != nil {
		return nil, err
	}
	return stored, nil
}

// bindingOf returns the metadata that the session commits with an offset of p.
func (s *session) bindingOf(p partition) offsetmeta.Binding {
	b := s.bindings[p.topic]
	b.Senders, b.FirstTopics = s.senders, s.firstTopics
	return b
}

// toStore returns all that the session commits for o.
func (s *session) toStore(o offset) storedOffset {
	return storedOffset{o.next, s.claims[o.partition].written.before(o.next), s.bindingOf(o.partition)}
}

// withdrawSender commits the offsets of a session that has drained again, without its sender.
func (s *session) withdrawSender() {
	s.committed.mu.Lock()
	defer s.committed.mu.Unlock()
	if closing := s.out.ClosingNote(s.senders); closing != s.senders {
		s.senders = closing
		// If this fails, the next owner writes a few duplicates, and this member may need a new sender.
		_ = s.coordinator.commit(s.commitCtx, s.assignment.membership, s.offsets(), s.toStore)
	}
}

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
func (s *session) fetchOffsets(ctx context.Context, topics layout) (map[partition]storedOffset, error) {
	stored, err := s.coordinator.fetch(ctx, topics)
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
func (s *session) bindOffsets(starts []offset, before map[partition]storedOffset, topics layout) error {
	// A rebalance must not come between the steps, and the other member's start often causes one.
	ctx, cancel := context.WithTimeout(s.drainCtx, s.drainTimeout())
	defer cancel()
	if err := s.coordinator.commit(ctx, s.assignment.membership, starts, s.toStore); err != nil || s.destination == nil || len(starts) == 0 {
		return err
	}
	if _, err := s.fetchOffsets(ctx, topics); !errors.Is(err, ErrOtherDestination) {
		return err
	}
	replaced := slices.Clone(starts)
	for i, o := range replaced {
		replaced[i].next = unknown // which reads back as if the partition had no offset
		if old, ok := before[o.partition]; ok {
			replaced[i].next = old.next
		}
	}
	return cmp.Or(s.coordinator.commit(ctx, s.assignment.membership, replaced, func(o offset) storedOffset { return before[o.partition] }), errContested)
}

func describeDestination(name string) string {
	if name == "" {
		return "one without a name"
	}
	return strconv.Quote(name)
}
