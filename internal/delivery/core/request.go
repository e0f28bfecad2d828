package core

import (
	"errors"
	"math"
	"slices"

	"github.com/pawl/pawl/internal/delivery/batch"
	"github.com/pawl/pawl/internal/fault"
)

// MaxRequests is how many requests may be under way to one broker. No two of them have the same
// partition, so their order does not matter.
const MaxRequests = 16

// A writer raises its epoch on a partition up to lastOwnEpoch. The next is for fencing the writer.
const lastOwnEpoch = 16_000

var errEpochs = fault.Unavailable("producer_spent", errors.New("the producer id has used up its epochs"))

// Request is a Produce request. Its owner must not change the records, and has them until it calls [Core.Answer].
type Request struct {
	Broker  int32
	Batches []*Batch

	broker         *broker
	bytes, records int
	sentAt         Time
}

// Batch is the records of a request for one partition.
type Batch struct {
	Topic     string
	TopicID   [16]byte
	Partition int32
	Producer  batch.Producer
	Data      *batch.Records

	partition *partition
	segments  []*Segment
	// fence says that Data is a copy of the first record of its one segment, which is still in the queue.
	fence    bool
	underWay bool
	// mayHaveLanded says that an earlier try failed, and unanswered that one of those may yet land.
	mayHaveLanded, unanswered bool
	corrupt, refusals         int // how often it was called corrupt and, as a fence, was refused
}

func (b *Batch) carries(f *Flow) bool {
	return slices.ContainsFunc(b.segments, func(s *Segment) bool { return s.Flow == f })
}

// Flows calls yield with the flow of each segment in r.
func (r *Request) Flows(yield func(*Flow) bool) {
	for _, b := range r.Batches {
		for _, s := range b.segments {
			if !yield(s.Flow) {
				return
			}
		}
	}
}

// ByTopic groups batches as a request lists them.
func ByTopic(batches []*Batch) (topics [][]*Batch) {
	index := map[string]int{}
	for _, b := range batches {
		if _, listed := index[b.Topic]; !listed {
			index[b.Topic], topics = len(topics), append(topics, nil)
		}
		topics[index[b.Topic]] = append(topics[index[b.Topic]], b)
	}
	return topics
}

// overhead is the most that a request adds to a batch of t.
func (t *Topic) overhead() int { return len(t.Name) + 32 }

// Flush ends the linger of every record that is pending now.
func (c *Core) Flush() {
	c.flushed = c.segments
	for _, b := range c.brokers {
		if len(b.ready) > 0 {
			b.dueAt = 0
		}
	}
}

// list puts p among its broker's ready partitions, if it is one.
func (c *Core) list(p *partition) {
	b := p.broker
	switch {
	case p.batch == nil && len(p.queue) == 0, p.batch != nil && p.batch.underWay:
		return
	case b.id == NoLeader:
		p.topic.Stale = p.topic.Stale || p.records > 0 || len(p.queue) > 0
		return
	case !p.listed:
		b.ready, p.listed = append(b.ready, p), true
	}
	b.dueAt = min(b.dueAt, c.dueAt(p))
}

func (c *Core) dueAt(p *partition) Time {
	if p.batch != nil || p.tries > 0 {
		return p.retryAt
	}
	if first := p.queue[0]; first.ordinal > c.flushed && !c.worthSending(p.broker) {
		return first.Since + c.linger
	}
	return 0
}

// nextAt returns when b may get its next request.
func (b *broker) nextAt() Time {
	if b.requests == MaxRequests || b.requests > 0 && b.sent >= b.pacer.Window() {
		return Never
	}
	return max(b.dueAt, b.pacer.PausedUntil())
}

// Wake returns when Next will have a request, unless something else happens first.
func (c *Core) Wake() Time {
	wake := Never
	for _, b := range c.brokers {
		wake = min(wake, b.nextAt())
	}
	return wake
}

// Next returns a request that is due, or nil.
func (c *Core) Next(now Time) *Request {
	for _, b := range c.brokers {
		if b.nextAt() <= now && c.err == nil {
			if r := c.request(b, now); r != nil {
				return r
			}
		}
	}
	return nil
}

// request fills a request from b's ready partitions. It takes a third of the window at most, so that
// the broker works on one request while the partitions of another fill again.
func (c *Core) request(b *broker, now Time) *Request {
	r := &Request{Broker: b.id, broker: b, sentAt: now}
	ready, size, full := b.ready, 0, false
	b.ready = ready[:0]
	for _, p := range ready {
		if full || p.retryAt > now {
			b.ready = append(b.ready, p)
			continue
		}
		next := c.nextBatch(p)
		if next == nil {
			p.listed = false
			continue
		}
		size += next.Data.Size() + p.topic.overhead()
		tooMany := c.cfg.RequestRecords > 0 && r.records+next.Data.Count > c.cfg.RequestRecords
		if full = len(r.Batches) > 0 && (size > c.cfg.RequestBytes || tooMany); full {
			b.ready = append(b.ready, p)
			continue
		}
		p.listed, next.underWay, next.TopicID = false, true, p.topic.ID
		r.Batches, r.bytes, r.records = append(r.Batches, next), r.bytes+next.Data.Size(), r.records+next.Data.Count
		full = r.bytes >= b.pacer.Window()/3
	}
	b.dueAt = Never
	for _, p := range b.ready {
		b.dueAt = min(b.dueAt, p.retryAt) // what did not fit is due too
	}
	if len(r.Batches) == 0 {
		return nil
	}
	b.requests, b.sent, b.sentCount = b.requests+1, b.sent+r.bytes, b.sentCount+r.records
	return r
}

// nextBatch returns the batch that p sends next, or nil.
func (c *Core) nextBatch(p *partition) *Batch {
	if b := p.batch; b != nil {
		if !slices.ContainsFunc(b.segments, func(s *Segment) bool { return s.done }) {
			return b
		}
		p.giveUp() // no record is written after its flow has latched
	}
	first := slices.IndexFunc(p.queue, func(s *Segment) bool { return s.Flow.held == 0 })
	if first < 0 {
		return nil
	}
	b := &Batch{Topic: p.topic.Name, Partition: p.number, partition: p}
	if !c.fence(b, first) && !c.fill(b, first) {
		return nil
	}
	p.batch = b
	return b
}

// giveUp puts what is left of p's batch back into the queue.
func (p *partition) giveUp() {
	b := p.batch
	if p.batch = nil; !b.fence {
		p.spent = p.spent || b.mayHaveLanded
		for _, s := range slices.Backward(b.segments) {
			if s.Flow.inDoubt = s.Flow.inDoubt || b.unanswered; !s.done {
				p.queue = slices.Insert(p.queue, 0, s)
			}
		}
	}
}

// fill moves the segment at index first of the queue into b, with those that can join it.
func (c *Core) fill(b *Batch, first int) bool {
	p := b.partition
	size, count, limit := 0, 0, c.batchLimit(p)
	kept := p.queue[:first]
	for i, s := range p.queue[first:] {
		size, count = size+s.size+s.Data.Count*batch.MaxFraming/2, count+s.Data.Count // its deltas grow
		full := i > 0 && (size > limit || b.segments[len(b.segments)-1].ends || p.fence.due(s.Flow) >= 0 ||
			c.cfg.RequestRecords > 0 && count > c.cfg.RequestRecords)
		if full {
			kept = append(kept, p.queue[first+i:]...)
			break
		}
		if s.Flow.held > 0 {
			kept = append(kept, s)
			continue
		}
		if b.segments = append(b.segments, s); p.open[s.Flow] == s {
			p.close(s.Flow)
		}
	}
	clear(p.queue[len(kept):])
	p.queue = kept
	if b.Data = &b.segments[0].Data; len(b.segments) > 1 {
		b.Data = new(batch.Records)
		for _, s := range b.segments {
			for _, r := range s.Data.All() {
				b.Data.Copy(r)
			}
		}
	}
	p.lastLen = b.segments[0].size

	// A new epoch also spares the sequence numbers their wrap, which brokers treat in different ways.
	if p.producer.ID >= 0 && (p.spent || int(p.producer.Sequence)+b.Data.Count >= math.MaxInt32) {
		if p.producer.Epoch >= lastOwnEpoch {
			c.err = errEpochs
			return false
		}
		p.producer.Epoch, p.producer.Sequence, p.spent = p.producer.Epoch+1, 0, false
	}
	b.Producer = p.producer
	return true
}
