// Package core decides what a dialled sender writes, and when: its batches, sequence numbers,
// retries, splits, fences and pacing. It has no I/O, clock, lock or goroutine. Its owner adds
// records, carries the requests that [Core.Next] gives, and brings their answers to [Core.Answer].
//
// It keeps to these rules of the broker, which e2e/kafka/broker_test.go shows on Apache Kafka:
//
//   - A broker that has forgotten a producer takes any sequence number, so a batch could land
//     behind a refused one. And of a partition that a request lists twice, one batch is dropped
//     and acknowledged. So each partition has one batch under way, always.
//   - Duplicates are matched by producer id, epoch and sequence numbers, never by content. So a
//     batch that may have landed is sent again as it is, or else under a new epoch.
//   - A refused batch uses up no sequence number, so it can be split in place.
//   - Once a partition has a batch with a higher epoch, it refuses the producer's older ones. That
//     fences a writer whose request is still in the network.
package core

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/pawl/pawl/internal/delivery/batch"
	"github.com/pawl/pawl/internal/delivery/ledger"
	"github.com/pawl/pawl/internal/delivery/pace"
)

// Time is the time on the owner's monotonic clock.
type Time = time.Duration

// Never is a time that does not come.
const Never Time = math.MaxInt64

// NoLeader stands for the leader of a partition that has none.
const NoLeader = -1

// Config is what a core knows of its sender.
type Config struct {
	// Producer has the id and the epoch that the cluster gave out, and the first sequence number.
	// Its id is negative without idempotence.
	Producer        batch.Producer
	DeliveryTimeout time.Duration
	// RequestBytes bounds a request, unless its one record is larger. RequestRecords is 0 for no bound.
	RequestBytes, RequestRecords int
	// Linger is how long a record waits for others. The wait ends once a broker has LingerBytes or
	// LingerRecords waiting, if those are not zero.
	Linger                     time.Duration
	LingerBytes, LingerRecords int
}

// Core holds the pending records of the flows that share one producer id and its connections.
type Core struct {
	cfg     Config
	brokers []*broker
	linger  time.Duration

	segments uint64 // ever made
	flushed  uint64 // segments up to this one do not linger
	flows    int    // that have a segment without an answer
	spare    int    // memory given to segments ahead of need

	pausedUntil, pausedFor Time // by any broker's quota
	err                    error
}

// New returns an empty core.
func New(cfg Config) *Core { return &Core{cfg: cfg, linger: cfg.Linger} }

// Gather has records linger for at least d from now on, without widening the window.
func (c *Core) Gather(d time.Duration) { c.linger = max(c.linger, d) }

// Err returns why the producer id can be used no more, or nil.
func (c *Core) Err() error { return c.err }

// Flow is the records of one sender. Flows share batches, but each has its own barriers, and fails alone.
type Flow struct {
	Ledger *ledger.Ledger

	segments map[*Segment]struct{} // that have no answer
	bytes    int                   // of those
	fences   []int64
	// held counts the refusals and failures that its owner has yet to act on. Meanwhile no new batch
	// takes a record of this flow, so that none lands behind one that is lost.
	held     int
	refusals int     // records in a row
	pausedBy *broker // whose window its last record filled
	inDoubt  bool
}

// NewFlow returns a flow that keeps its books in l.
func NewFlow(l *ledger.Ledger) *Flow { return &Flow{Ledger: l, segments: map[*Segment]struct{}{}} }

// InDoubt reports whether a request with one of f's records may yet land.
func (f *Flow) InDoubt() bool { return f.inDoubt || len(f.segments) > 0 }

// Topic is what the core knows of a topic.
type Topic struct {
	Name string
	ID   [16]byte // zero if the brokers give none
	// BatchBytes bounds a batch, unless its one record is larger. The core lowers it when one is refused for its size.
	BatchBytes int
	// Stale says that its leaders should be looked up.
	Stale bool

	partitions []*partition
}

// partition is the queue of one partition. All its bytes are counted by its broker.
type partition struct {
	topic  *Topic
	number int32
	broker *broker

	queue   []*Segment
	open    map[*Flow]*Segment // each flow's last in queue, if it takes more records
	last    *Segment           // the one of those that took a record last
	batch   *Batch             // under way, or waiting for a retry
	bytes   int                // of queue and batch
	records int
	lastLen int // the size of the last batch, as a guess at the next

	producer batch.Producer // for the next batch
	// spent says that a batch which may have landed was given up, so the next needs a new epoch.
	spent bool
	fence fenceState

	listed  bool // it is in its broker's ready
	stuck   bool // its last try failed, or it has no leader
	tries   int
	retryAt Time
}

type broker struct {
	id    int32
	pacer pace.Pacer
	ready []*partition // have something to send, and nothing under way; served in turn
	dueAt Time         // when the first of those is due

	flowing, stuck  int // pending bytes, by the state of their partition
	records, busy   int // that are pending, and the partitions that have any
	requests        int // under way
	sent, sentCount int // their bytes and records
}

func (c *Core) broker(id int32) *broker {
	for _, b := range c.brokers {
		if b.id == id {
			return b
		}
	}
	b := &broker{id: id, pacer: pace.New(c.cfg.DeliveryTimeout, c.cfg.Linger), dueAt: Never}
	c.brokers = append(c.brokers, b)
	return b
}

// count adds to what p has pending.
func (p *partition) count(bytes, records int) {
	p.broker.busy += min(p.records+records, 1) - min(p.records, 1)
	p.bytes, p.records = p.bytes+bytes, p.records+records
	if p.broker.records += records; p.stuck {
		p.broker.stuck += bytes
	} else {
		p.broker.flowing += bytes
	}
}

// move has b count p's bytes from now on, as stuck or not.
func (p *partition) move(b *broker, stuck bool, now Time) {
	bytes, records := p.bytes, p.records
	p.count(-bytes, -records)
	if p.listed && b != p.broker {
		p.broker.ready, p.listed = slices.DeleteFunc(p.broker.ready, func(other *partition) bool { return other == p }), false
	}
	if p.broker, p.stuck = b, stuck; b.flowing == 0 && !stuck {
		b.pacer.Resume(now)
	}
	p.count(bytes, records)
}

// Recreated reports whether the topic with this id is another than t, under the same name.
func (t *Topic) Recreated(id [16]byte) bool {
	return id != t.ID && id != [16]byte{} && t.ID != [16]byte{}
}

// SetLeaders gives the leader of each of t's partitions.
func (c *Core) SetLeaders(t *Topic, id [16]byte, leaders []int32, now Time) {
	recreated := t.Recreated(id)
	t.ID = id
	for i := range max(len(leaders), len(t.partitions)) {
		leader := int32(NoLeader)
		if i < len(leaders) {
			leader = leaders[i]
		}
		b := c.broker(leader)
		if i == len(t.partitions) {
			t.partitions = append(t.partitions, &partition{
				topic: t, number: int32(i), broker: b, stuck: leader == NoLeader, producer: c.cfg.Producer, open: map[*Flow]*Segment{},
			})
		}
		p := t.partitions[i]
		if recreated {
			p.spent, p.fence = true, fenceState{}
		}
		if b != p.broker {
			p.move(b, leader == NoLeader || p.tries > 0, now)
			p.retryAt = now
		}
		c.list(p)
	}
}

// Forget reports whether t is idle, in which case its owner must not use it again. A later Topic of that name
// starts at a higher epoch, or the broker would take its batches for duplicates of t's, and drop them.
func (c *Core) Forget(t *Topic) bool {
	if slices.ContainsFunc(t.partitions, func(p *partition) bool {
		return p.listed || p.batch != nil || len(p.queue) > 0 || p.producer.Epoch >= lastOwnEpoch
	}) {
		return false
	}
	for _, p := range t.partitions {
		if next := &c.cfg.Producer; next.ID >= 0 {
			next.Epoch, next.Sequence = max(next.Epoch, p.producer.Epoch+1), 0
		}
	}
	return true
}

// Backlog returns how many records are pending for a partition.
func (t *Topic) Backlog(partition int32) int { return t.partitions[partition].records }

// Leaderless returns a partition whose records wait for a leader, or -1.
func (t *Topic) Leaderless() int {
	return slices.IndexFunc(t.partitions, func(p *partition) bool { return p.records > 0 && p.broker.id == NoLeader })
}

// Writes reports whether f has a record for t that has no answer.
func (f *Flow) Writes(t *Topic) bool {
	for s := range f.segments {
		if s.Topic == t.Name {
			return true
		}
	}
	return false
}

// Drop gives up the records of f, which has latched. It returns those that have had no event, oldest
// first. No later request has one of them, and an answer for one makes no event.
func (c *Core) Drop(f *Flow) []*Segment {
	dropped, touched := f.sorted(), map[*partition]bool{}
	for _, s := range dropped {
		if p := s.partition; p != nil && !touched[p] {
			touched[p] = true
			p.close(f)
			p.queue = slices.DeleteFunc(p.queue, func(other *Segment) bool { return other.Flow == f })
			if b := p.batch; b != nil && (b.underWay || b.unanswered) && b.carries(f) {
				f.inDoubt = true
			}
		}
		c.release(s)
	}
	return dropped
}

func (f *Flow) sorted() []*Segment {
	return slices.SortedFunc(maps.Keys(f.segments), func(a, b *Segment) int { return cmp.Compare(a.ordinal, b.ordinal) })
}

// Paused reports whether f's source should wait for a broker to catch up.
func (c *Core) Paused(f *Flow) bool {
	b := f.pausedBy
	if b == nil {
		return false
	}
	// Two records of any size may be pending, and a flow with less than its share of the window goes on.
	records, _ := f.Ledger.Pending()
	if records < 2 || f.bytes*c.flows*2 < b.pacer.Window() || !b.pacer.Full(b.flowing+b.flowing/8, b.stuck) {
		f.pausedBy = nil // only now, so that the source wakes for more than one record
	}
	return f.pausedBy != nil
}

// Tick is called a few times a second, so that the pacers notice an outage.
func (c *Core) Tick(now Time) {
	for _, b := range c.brokers {
		b.pacer.Tick(now, b.flowing > 0)
	}
}

// Throttled returns when the last pause of any broker's quota ends, and how much of the time up to now
// has lain in such pauses.
func (c *Core) Throttled(now Time) (until Time, total time.Duration) {
	return c.pausedUntil, c.pausedFor - max(c.pausedUntil-now, 0)
}
