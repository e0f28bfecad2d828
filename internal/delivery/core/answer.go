package core

import (
	"errors"
	"slices"
	"time"

	"github.com/pawl/pawl/internal/connections/kafkaconn"
	"github.com/pawl/pawl/internal/fault"
)

// Kafka's error codes that the core tells apart.
const (
	CodeCorrupt          = 2
	CodeUnknownTopic     = 3
	CodeNoLeader         = 5
	CodeTooLarge         = 10
	CodeListTooLarge     = 18
	codeInvalidTimestamp = 32
	codeOutOfOrder       = 45
	codeDuplicate        = 46
	codeInvalidEpoch     = 47
	codeUnknownProducer  = 59
	codeInvalidRecord    = 87
	CodeUnknownTopicID   = 100
)

// retriable has the codes for a broker's own passing trouble, or for stale metadata.
var retriable = []int16{CodeCorrupt, CodeUnknownTopic, CodeNoLeader, 6, 7, 8, 9, 13, 19, 20, 56, 72, 74, 75, CodeUnknownTopicID, 103}

// corruptTries is how often a batch is called corrupt before the network is ruled out as the cause.
const corruptTries = 3

// fenceTries is how often a fence is sent again after a refusal that may pass, before the record goes without it.
const fenceTries = 5

// fenceStands has the answers to a fence which show that the partition has its epoch, or a higher one.
var fenceStands = []int16{0, codeOutOfOrder, codeDuplicate, codeInvalidEpoch}

// finalForFence has the answers after which it is no use to send a fence again.
var finalForFence = append([]int16{CodeTooLarge, CodeListTooLarge, codeInvalidRecord, codeInvalidTimestamp}, fenceStands...)

// ErrFenced is the failure of a core whose producer id another writer has fenced.
var ErrFenced = fault.Unavailable("producer_fenced", errors.New("a later writer has fenced this sender's producer id"))

// Response is a broker's answer to a Request. The zero value says that none came.
type Response struct {
	// Results has an element for each of the request's batches.
	Results []Result
	// Throttle is the pause that a quota has imposed. Brokers before Kafka 2.0 have Waited it out themselves.
	Throttle time.Duration
	Waited   bool
}

// Result is the answer for one batch. One that the response lacks is not Answered.
type Result struct {
	Answered bool
	Code     int16
	Offset   int64
}

// EventKind says what became of a segment.
type EventKind uint8

// The kinds of event. The segment stays pending in its ledger until the owner settles it.
const (
	// Acknowledged says that all in-sync replicas have the segment's records, from Offset on.
	Acknowledged EventKind = iota
	// Refused says that the segment's one record is itself at fault. The owner calls Drop or Excuse.
	Refused
	// Failed says that no retry can help. The owner calls Drop.
	Failed
	// Retrying has no segment. It gives the cause of a partition's delay.
	Retrying
)

// Event is a result for the core's owner.
type Event struct {
	Kind      EventKind
	Segment   *Segment
	Topic     *Topic
	Partition int32
	Code      int16
	Offset    int64
	// Streak counts the flow's records that were Refused since one was acknowledged.
	Streak int
}

// Answer takes the response to r, and appends what follows from it to events.
func (c *Core) Answer(r *Request, response Response, now Time, events []Event) []Event {
	b := r.broker
	b.requests, b.sent, b.sentCount = b.requests-1, b.sent-r.bytes, b.sentCount-r.records
	if response.Throttle > 0 {
		c.throttle(b, response, now)
	}
	acknowledged, busy := 0, b.busy
	for i, sent := range r.Batches {
		var result Result
		if response.Results != nil {
			result = response.Results[i]
		}
		if result.Answered && result.Code == 0 {
			acknowledged += sent.Data.Size()
		}
		sent.underWay = false
		events = c.answer(sent, result, now, events)
		c.list(sent.partition)
	}
	if acknowledged > 0 {
		b.pacer.Acknowledged(acknowledged, busy, r.sentAt, now)
	}
	return events
}

func (c *Core) throttle(b *broker, response Response, now Time) {
	from, until := now, now+response.Throttle
	if response.Waited {
		from, until = now-response.Throttle, now
	}
	if b.pacer.Pause(until); until > c.pausedUntil {
		c.pausedFor += until - max(from, c.pausedUntil)
		c.pausedUntil = until
	}
}

func (c *Core) answer(b *Batch, result Result, now Time, events []Event) []Event {
	p, code := b.partition, result.Code
	event := Event{Topic: p.topic, Partition: p.number, Code: code, Offset: result.Offset}
	if code == CodeCorrupt {
		b.corrupt++
	}
	// Brokers before Kafka 2.4 call a record without a key corrupt, if its topic is compacted.
	keyless := code == CodeCorrupt && b.corrupt >= corruptTries && b.hasKeyless()
	// A denial or an unknown error may pass before the record is sent, which would then land without its fence.
	unsure := b.fence && !slices.Contains(finalForFence, code) && !slices.Contains(retriable, code)
	if unsure {
		b.refusals++
		unsure = b.refusals <= fenceTries
	}
	if !result.Answered || slices.Contains(retriable, code) && !keyless || unsure {
		b.mayHaveLanded, b.unanswered = b.mayHaveLanded || code != CodeCorrupt, b.unanswered || !result.Answered
		p.tries++
		p.retryAt, p.topic.Stale = now+kafkaconn.Backoff(p.tries), true
		p.move(p.broker, true, now)
		event.Kind = Retrying
		return append(events, event)
	}
	if p.tries = 0; p.stuck {
		p.move(p.broker, p.broker.id == NoLeader, now)
	}
	switch {
	case b.fence:
		c.fenced(b, code)
	case code == 0:
		return c.acknowledged(b, event, events)
	case code == codeInvalidEpoch:
		c.err = ErrFenced
	case code == codeUnknownProducer && b.Producer.Sequence > 0: // before Kafka 2.5, a broker that has forgotten it says so
		p.giveUp()
		p.spent = true
	case code == CodeTooLarge, code == CodeListTooLarge:
		p.topic.BatchBytes = min(p.topic.BatchBytes, b.Data.Size()/2)
		fallthrough
	case code == codeInvalidRecord, code == codeInvalidTimestamp, keyless:
		event.Kind = Refused
		return c.refused(b, event, events)
	default:
		b.mayHaveLanded, event.Kind = true, Failed
		return c.refused(b, event, events)
	}
	return events
}

func (b *Batch) hasKeyless() bool {
	for _, r := range b.Data.All() {
		if key, _, _ := r.Fields(); key == nil {
			return true
		}
	}
	return false
}

func (c *Core) acknowledged(b *Batch, event Event, events []Event) []Event {
	p := b.partition
	if p.batch = nil; p.producer.ID >= 0 {
		p.producer.Sequence += int32(b.Data.Count) //nolint:gosec // fill keeps it in range
	}
	if p.fence.refused == b.segments[0] {
		p.fence.refused = nil
		p.fence.misses++
	}
	for _, s := range b.segments {
		if !s.done {
			c.release(s)
			s.Flow.refusals, event.Segment = 0, s
			events = append(events, event)
		}
		if event.Offset >= 0 {
			event.Offset += int64(s.Data.Count)
		}
		s.Data.Free()
	}
	b.Data.Free()
	return events
}

// refused narrows a refusal down by halves: to one flow and, if it is for a record's fault, to that record.
func (c *Core) refused(b *Batch, event Event, events []Event) []Event {
	p, s := b.partition, b.segments[0]
	p.giveUp()
	last := len(b.segments) - 1
	b.segments[last/2].ends, b.segments[last].ends = true, true
	switch {
	case s.done:
	case event.Kind == Failed && !slices.ContainsFunc(b.segments, func(other *Segment) bool { return other.Flow != s.Flow }),
		len(b.segments) == 1 && s.Data.Count == 1:
		p.queue = slices.Delete(p.queue, 0, 1)
		c.release(s)
		s.Flow.held++
		s.Flow.refusals++
		event.Segment, event.Streak = s, s.Flow.refusals
		return append(events, event)
	case len(b.segments) == 1:
		c.split(p, 0, s.Data.Count/2)
	}
	c.flushed = c.segments // the halves do not linger again
	return events
}

// Excuse lets f go on after a record was Refused, because its owner has set that record aside.
func (c *Core) Excuse(f *Flow) {
	f.held--
	for _, s := range f.sorted() {
		if s.partition != nil {
			c.list(s.partition)
		}
	}
}
