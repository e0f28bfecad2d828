package group

import (
	"errors"
	"fmt"
	"iter"
	"strconv"
	"strings"
)

// partition names one partition of one topic.
type partition struct {
	topic  string
	number int32
}

// unknown stands for an offset or an epoch that is not known.
const unknown = -1

// noPartition is the place of a failure that concerns none.
var noPartition = partition{number: unknown}

func (p partition) topicName() string { return p.topic }

// byTopic yields each run of items that belong to one topic.
func byTopic[T interface{ topicName() string }](items []T) iter.Seq2[string, []T] {
	return func(yield func(string, []T) bool) {
		for first, end := 0, 1; end <= len(items); end++ {
			if topic := items[first].topicName(); end == len(items) || items[end].topicName() != topic {
				if !yield(topic, items[first:end]) {
					return
				}
				first = end
			}
		}
	}
}

func (p partition) String() string { return fmt.Sprintf("%s/%d", p.topic, p.number) }

// offset is the next message to read in a partition, which is what Kafka stores.
type offset struct {
	partition
	next int64
}

// membership identifies the session in which messages were read. Only that session may commit them.
type membership struct {
	// session tells two sessions apart: a member that rejoins a settled group is
	// given the same generation again.
	session    uint64
	generation int32
	memberID   string
}

// position is what a session marks. The pipeline may skip a mark, so each has all the offsets:
//
//	orders:0=120,1=98 refunds:0=7 (session 2, generation 5, member pawl-3f2a)
type position struct {
	membership
	offsets []offset // a topic's are adjacent
}

func (p position) String() string {
	var text []byte
	for topic, offsets := range byTopic(p.offsets) {
		text = append(append(text, topic...), ':')
		for _, o := range offsets {
			text = append(strconv.AppendInt(text, int64(o.number), 10), '=')
			text = append(strconv.AppendInt(text, o.next, 10), ',')
		}
		text[len(text)-1] = ' '
	}
	return fmt.Sprintf("%s(session %d, generation %d, member %s)", text, p.session, p.generation, p.memberID)
}

var errPosition = errors.New("the position was not marked by a group source")

func parsePosition(text string) (position, error) {
	var p position
	offsets, rest, _ := strings.Cut(text, " (")
	numbers, member, _ := strings.Cut(rest, ", member ")
	p.memberID = strings.TrimSuffix(member, ")")
	if _, err := fmt.Sscanf(numbers, "session %d, generation %d", &p.session, &p.generation); err != nil {
		return position{}, errPosition
	}
	for field := range strings.SplitSeq(offsets, " ") {
		topic, pairs, _ := strings.Cut(field, ":")
		for pair := range strings.SplitSeq(pairs, ",") {
			o := offset{partition: partition{topic: topic}}
			if _, err := fmt.Sscanf(pair, "%d=%d", &o.number, &o.next); err != nil {
				return position{}, errPosition
			}
			p.offsets = append(p.offsets, o)
		}
	}
	if p.String() != text {
		return position{}, errPosition
	}
	return p, nil
}
