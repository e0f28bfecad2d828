package core

import (
	"slices"

	"github.com/pawl/pawl/internal/delivery/batch"
	"github.com/pawl/pawl/internal/delivery/ledger"
)

const (
	// SegmentCost is what a segment takes beside its records.
	SegmentCost = 384
	// maxSpare bounds the memory that segments get ahead of need, which spares them growing step by step.
	maxSpare = 8 << 20
)

// Segment is a run of one flow's records for one partition. It is usually a whole batch. Short ones,
// as from many flows, are joined when they are sent.
type Segment struct {
	ledger.Entry
	Flow  *Flow
	Style Style
	Data  batch.Records
	// Payload is the size of the keys and values.
	Payload int
	// Numbers and Notes are what the owner remembers of each record. They may end before the records do.
	Numbers []int64
	Notes   []Note

	partition *partition // nil until it is placed
	ordinal   uint64
	limit     int  // on the size of Data
	size      int  // as it is counted
	spare     int  // its part of the core's
	ends      bool // a refused batch was cut behind it, so no later one joins it
	done      bool // it has had its event, or was dropped
}

// Style is what all the records of a segment have in common.
type Style struct {
	Locator string // the name that goes with Numbers
	Stamped bool   // the sender has chosen their timestamps
}

// Note is what the owner needs to report a record's result.
type Note struct {
	Metadata any
	Done     func(partition int32, offset int64, err error)
}

// Partition returns the segment's partition, or -1.
func (s *Segment) Partition() int32 {
	if s.partition == nil {
		return -1
	}
	return s.partition.number
}

// Limit returns the size to which Data may grow. It is zero until the segment has a partition.
func (s *Segment) Limit() int { return s.limit }

// Open returns f's last segment for a partition if it can take a record with this [batch.Body], and otherwise nil.
func (c *Core) Open(f *Flow, t *Topic, partition int32, body int, style Style) *Segment {
	p := t.partitions[partition]
	s := p.last
	if s == nil || s.Flow != f {
		if s = p.open[f]; s == nil {
			return nil
		}
		p.last = s
	}
	if s.size+body+batch.MaxFraming > s.limit || s.Style != style || s.Data.Count == c.cfg.RequestRecords {
		return nil
	}
	return s
}

// Begin returns a new segment for a record that was sent at since. With a partition of -1, it takes
// only that record, and waits for [Core.Place].
func (c *Core) Begin(f *Flow, t *Topic, partition int32, style Style, since Time) *Segment {
	s := c.newSegment(f, style)
	if s.Topic, s.Since = t.Name, since; partition < 0 {
		t.Stale = true
		return s
	}
	p := t.partitions[partition]
	if guess := min(p.lastLen, c.batchLimit(p)); guess > 0 && c.spare+guess <= maxSpare {
		s.Data.Grow(guess)
		s.spare, c.spare = guess, c.spare+guess
	}
	c.Place(s, t, partition, since)
	p.open[f], p.last = s, s
	return s
}

func (c *Core) newSegment(f *Flow, style Style) *Segment {
	c.segments++
	s := &Segment{Flow: f, Style: style, ordinal: c.segments}
	if f.segments[s] = struct{}{}; len(f.segments) == 1 {
		c.flows++
	}
	return s
}

// Place queues a segment that has waited for its partition, unless it was dropped meanwhile.
func (c *Core) Place(s *Segment, t *Topic, partition int32, now Time) {
	if s.done {
		return
	}
	p := t.partitions[partition]
	if p.close(s.Flow); p.broker.flowing == 0 {
		p.broker.pacer.Resume(now)
	}
	s.partition, s.limit, p.queue = p, c.batchLimit(p), append(p.queue, s)
	p.count(s.size, s.Data.Count)
	c.list(p)
}

// Added counts the record that the owner has just appended to s.Data. extra is the memory that it takes
// elsewhere. It reports whether [Core.Next] or [Core.Wake] may now answer otherwise.
func (c *Core) Added(s *Segment, extra int) (news bool) {
	f, p, size := s.Flow, s.partition, s.Data.Size()-s.size
	if news = s.size == 0; news {
		extra += SegmentCost
	}
	s.size, f.bytes = s.size+size, f.bytes+size
	if f.Ledger.Accept(&s.Entry, size+extra); p == nil {
		return true
	}
	p.count(size, 1)
	b := p.broker
	if b.pacer.Full(b.flowing, b.stuck) {
		f.pausedBy = b
		b.pacer.HeldBack()
	}
	if b.dueAt != 0 && p.listed && !p.stuck && c.worthSending(b) {
		b.dueAt, news = 0, true
	}
	return news
}

// worthSending reports whether so much waits for b that lingering would gain nothing.
func (c *Core) worthSending(b *broker) bool {
	waiting, cfg := b.flowing-b.sent, &c.cfg
	return waiting >= b.pacer.Window()/4 || cfg.LingerBytes > 0 && waiting >= cfg.LingerBytes ||
		cfg.LingerRecords > 0 && b.records-b.sentCount >= cfg.LingerRecords
}

// batchLimit keeps a batch within its topic's limit, a request, and what the broker takes in good time.
func (c *Core) batchLimit(p *partition) int {
	return min(p.topic.BatchBytes, c.cfg.RequestBytes-p.topic.overhead(), p.broker.pacer.Window())
}

// close has f's next record begin a new segment.
func (p *partition) close(f *Flow) {
	delete(p.open, f)
	p.last = nil
}

// release stops counting s.
func (c *Core) release(s *Segment) {
	f := s.Flow
	s.done, f.bytes, c.spare = true, f.bytes-s.size, c.spare-s.spare
	if delete(f.segments, s); len(f.segments) == 0 {
		c.flows--
	}
	if s.partition != nil {
		s.partition.count(-s.size, -s.Data.Count)
	}
}

// split cuts the segment at index i of p's queue in two, of which the first keeps so many records.
func (c *Core) split(p *partition, i, keep int) {
	s := p.queue[i]
	if p.open[s.Flow] == s {
		p.close(s.Flow)
	}
	rest := c.newSegment(s.Flow, s.Style)
	rest.partition, rest.ends, s.ends = p, s.ends, true
	s.Flow.Ledger.Split(&s.Entry, &rest.Entry, keep)
	s.Numbers, rest.Numbers = cut(s.Numbers, keep)
	s.Notes, rest.Notes = cut(s.Notes, keep)
	var front batch.Records
	for index, r := range s.Data.All() {
		if index < keep {
			front.Copy(r)
		} else {
			key, value, _ := r.Fields()
			rest.Payload += len(key) + len(value)
			rest.Data.Copy(r)
		}
	}
	grown := front.Size() + rest.Data.Size() - s.size
	s.Data, s.Payload, s.size, rest.size = front, s.Payload-rest.Payload, front.Size(), rest.Data.Size()
	s.Flow.bytes += grown
	p.count(grown, 0)
	p.queue = slices.Insert(p.queue, i+1, rest)
}

func cut[T any](all []T, n int) (front, rest []T) {
	n = min(n, len(all))
	return all[:n:n], all[n:]
}
