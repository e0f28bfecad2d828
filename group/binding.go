package group

import (
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"unicode/utf8"

	"github.com/pawl/pawl/internal/fault"
	"github.com/pawl/pawl/internal/usercode"
)

// ErrOtherDestination is in the chain of a stream's failure if the group's offsets belong to
// another destination: see [WithDestination].
var ErrOtherDestination = errors.New("its offsets belong to another destination")

// ErrTopicRecreated is in the chain of a stream's failure if an input topic was deleted and
// created again, so that the group's offsets say nothing about its records. [WithReset] lets
// the stream go on instead.
var ErrTopicRecreated = errors.New("the topic was deleted and created again")

const (
	bindingFormat = 1
	// maxDestinationBytes keeps a binding within the 4,096 bytes that a broker allows by default.
	maxDestinationBytes = 512
)

// binding says what an offset counts. It is stored as the offset's metadata:
//
//	{"pawl":1,"topic_id":"q1Sh-9_ISia_zwGINzRvyQ","destination":"kafka:west/orders"}
//
// An offset with any other metadata is unbound, and is adopted.
type binding struct {
	Format      int    `json:"pawl"`
	TopicID     string `json:"topic_id,omitempty"` // empty if the brokers report none
	Destination string `json:"destination,omitempty"`
}

func (b binding) String() string {
	text, _ := json.Marshal(b) // it has only a number and strings
	return string(text)
}

func parseBinding(metadata string) binding {
	var b binding
	if err := json.Unmarshal([]byte(metadata), &b); b.Format == 0 || err != nil && b.Format == bindingFormat {
		return binding{}
	}
	return b
}

// storedOffset is a partition's committed offset.
type storedOffset struct {
	next int64
	binding
}

// sameTopic reports whether two topic ids may be of one topic.
func sameTopic(a, b string) bool { return a == "" || b == "" || a == b }

// bind learns what the session's offsets count, and returns every partition of its topics.
func (s *session) bind() (map[string][]int32, error) {
	topics, err := s.coordinator.describe(s.readCtx, s.topics)
	if err != nil {
		return nil, err
	}
	bindings, partitions := map[string]binding{}, map[string][]int32{}
	for name, topic := range topics {
		b := binding{Format: bindingFormat, TopicID: topic.id}
		if b.Destination, err = s.destinationOf(name); err != nil {
			return nil, fmt.Errorf("naming the destination of topic %q: %w", name, err)
		}
		bindings[name], partitions[name] = b, topic.partitions
	}
	s.bindings = bindings
	return partitions, nil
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

// fetchOffsets returns the group's offsets, unless one is bound to another destination. It is
// given other members' partitions too, so that a stranger is refused whatever its share is.
func (s *session) fetchOffsets(partitions map[string][]int32) (map[partition]storedOffset, error) {
	stored, err := s.coordinator.fetch(s.readCtx, partitions)
	if err != nil {
		return nil, fmt.Errorf("reading its offsets: %w", err)
	}
	for p, o := range stored {
		switch ours := s.bindings[p.topic].Destination; {
		case o.Format > bindingFormat:
			return nil, fault.Fatal("newer_format", fmt.Errorf("a newer pawl committed the offset of %s: upgrade this one", p))
		case o.Destination != "" && o.Destination != ours:
			return nil, fault.Fatal("other_destination", fmt.Errorf(
				"%w: those of topic %q count the records sent to %q, and this member sends to %s; give each destination a group of its own",
				ErrOtherDestination, p.topic, o.Destination, describeDestination(ours)))
		}
	}
	return stored, nil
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
	earlier := map[string]binding{}
	for _, p := range s.partitions {
		o, ok := stored[p]
		if !ok {
			// Kafka drops a deleted topic's offsets, and then only this process knows of it.
			o.binding = s.bindings[p.topic]
			o.TopicID = s.topicIDs[p.topic]
		}
		if !sameTopic(o.TopicID, s.bindings[p.topic].TopicID) {
			recreated = append(recreated, p)
			if !ok {
				forgotten, earlier[p.topic] = append(forgotten, offset{p, 0}), o.binding
			}
		}
	}
	if len(recreated) == 0 || s.reset != nil {
		return recreated, nil
	}
	// Without these, the next process would take the group for a new one, and might start at the newest record.
	if err := s.coordinator.commit(s.readCtx, s.membership, forgotten, earlier); err != nil {
		return nil, fmt.Errorf("noting that a topic was created again: %w", err)
	}
	return nil, fault.Fatal("topic_recreated", fmt.Errorf(
		"%s: %w, and records that the group had not read from the old one are gone; allow a reset to the oldest record to read the new one",
		recreated[0], ErrTopicRecreated))
}
