package group

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
)

// partition names one partition of one topic.
type partition struct {
	topic  string
	number int32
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
	for i, o := range p.offsets {
		switch {
		case i == 0:
			text = append(append(text, o.topic...), ':')
		case o.topic != p.offsets[i-1].topic:
			text = append(append(append(text, ' '), o.topic...), ':')
		default:
			text = append(text, ',')
		}
		text = append(strconv.AppendInt(text, int64(o.number), 10), '=')
		text = strconv.AppendInt(text, o.next, 10)
	}
	return fmt.Sprintf("%s (session %d, generation %d, member %s)", text, p.session, p.generation, p.memberID)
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
