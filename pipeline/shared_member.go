package pipeline

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/internal/delivery/ledger"
	"github.com/pawl/pawl/internal/fault"
	"github.com/pawl/pawl/internal/positions/commit"
	"github.com/pawl/pawl/internal/stream/share"
	"github.com/pawl/pawl/producer"
)

// closeLinger is how long a member that is aborted still waits for its records. The only other
// way to be rid of them is to cut the sender, which makes every other member replay.
const closeLinger = 500 * time.Millisecond

// unreadyPause is how long a record stands aside while its topic's settings are being read.
const unreadyPause = 100 * time.Millisecond

// sharedMember is one attempt's share of a sender. It behaves like a sender of the attempt's own.
type sharedMember struct {
	group *senderGroup
	// books and topics are under the shared sender's lock.
	books  *share.Member
	topics map[string]bool

	closeOnce sync.Once
	closing   chan struct{}
}

func (m *sharedMember) lock()   { m.group.shared.mu.Lock() }
func (m *sharedMember) unlock() { m.group.shared.mu.Unlock() }

func (m *sharedMember) Check(r producer.Record) error { return m.group.sender.Check(r) }
func (m *sharedMember) HasInterceptors() bool         { return m.group.sender.HasInterceptors() }
func (m *sharedMember) ClusterID() string             { return m.group.sender.ClusterID() }
func (m *sharedMember) Failed() <-chan struct{}       { return m.books.Failed }

func (m *sharedMember) Err() error {
	m.lock()
	defer m.unlock()
	return m.books.Ledger.Err()
}

// Send never lets the real sender see ctx: a cancelled Send would leave a hole for every member.
func (m *sharedMember) Send(ctx context.Context, r producer.Record) error {
	if r.Context == nil {
		r.Context = ctx // for its trace
	}
	for {
		if taken, err := m.takeTurn(ctx, &r); taken || err != nil {
			return err
		}
		pause, cancel := context.WithTimeout(context.Background(), unreadyPause)
		err := m.await(ctx, r.Topic, nil, pause.Done())
		if cancel(); err != nil {
			return err
		}
	}
}

// takeTurn keeps the turn while r waits for room, and gives it up if r waits for its topic's settings.
func (m *sharedMember) takeTurn(ctx context.Context, r *producer.Record) (taken bool, err error) {
	g := m.group
	select {
	case g.turn <- struct{}{}:
	default:
		if err := m.await(ctx, r.Topic, g.turn, nil); err != nil {
			return false, err
		}
	}
	defer func() { <-g.turn }()
	for g.unready = false; ctx.Err() == nil; {
		if taken, err := m.offer(r); taken || err != nil || g.unready {
			return taken, err
		}
		if err := m.await(ctx, r.Topic, nil, g.sender.Room()); err != nil {
			return false, err
		}
	}
	return false, m.hole(fault.SendCancelled(r.Topic, ctx.Err()))
}

// await waits for the turn or for room, whichever is not nil.
func (m *sharedMember) await(ctx context.Context, topic string, turn chan<- struct{}, room <-chan struct{}) error {
	want := func(topic string) {
		m.lock()
		defer m.unlock()
		m.books.Wants = topic
	}
	want(topic)
	defer want("")
	select {
	case turn <- struct{}{}:
	case <-room:
	case <-ctx.Done():
		return m.hole(fault.SendCancelled(topic, ctx.Err()))
	case <-m.closing:
		return m.hole(fault.SendCancelled(topic, context.Canceled))
	case <-m.books.Failed:
		return m.Err()
	}
	return nil
}

func (m *sharedMember) hole(err error) error {
	m.lock()
	defer m.unlock()
	return m.books.Hole(err)
}

// offer needs the turn.
func (m *sharedMember) offer(r *producer.Record) (taken bool, err error) {
	g := m.group
	m.lock()
	select {
	case <-m.closing:
		err = m.books.Hole(fault.SendCancelled(r.Topic, context.Canceled))
	default:
		if err = m.books.Ledger.Err(); err == nil {
			g.books.Hand(share.Record{Member: m.books, Topic: r.Topic, Since: time.Since(g.born)})
		}
	}
	m.unlock()
	if err != nil {
		return false, err
	}
	if taken, err = g.sender.TrySend(*r); err != nil {
		g.senderFailed() // while the books still show whose record this was
	}
	g.change(func(books *share.Group) {
		m.topics[r.Topic] = true
		err = books.Handed(taken && err == nil, len(r.Key)+len(r.Value))
	})
	select {
	case g.news <- struct{}{}:
	default:
	}
	return taken, err
}

func (m *sharedMember) barrier() commit.Barrier {
	m.lock()
	defer m.unlock()
	return sharedBarrier{m, m.books.Ledger.Barrier()}
}

type sharedBarrier struct {
	member *sharedMember
	at     ledger.Barrier
}

func (b sharedBarrier) Done() <-chan struct{} {
	b.member.lock()
	defer b.member.unlock()
	if done := b.member.books.Ledger.Watch(b.at); done != nil {
		return done
	}
	return commit.Passed.Done()
}

func (b sharedBarrier) Wait(ctx context.Context) error {
	select {
	case <-b.Done():
	case <-ctx.Done():
	}
	b.member.lock()
	defer b.member.unlock()
	if decided, err := b.member.books.Ledger.Outcome(b.at); decided {
		return err
	}
	return fault.Wrap(pawl.CodeProduceDataFailed, fmt.Errorf("stopped waiting for acknowledgements: %w", ctx.Err()))
}

// Stats has the member's own counts, and the rest from the sender.
func (m *sharedMember) Stats() producer.Stats {
	all := m.group.sender.Stats()
	st := producer.Stats{Throttled: all.Throttled}
	m.lock()
	defer m.unlock()
	books := m.books.Ledger
	st.Accepted, st.Acknowledged = books.Accepted(), m.books.Acknowledged
	if books.Latched() != nil {
		st.Aborted = st.Accepted - st.Acknowledged
	} else if oldest := books.Oldest(); oldest != nil {
		st.PendingRecords, st.PendingBytes = books.Pending()
		st.OldestPendingAge, st.OldestPendingTopic, st.LastCause = time.Since(m.group.born)-oldest.Item.Since, oldest.Item.Topic, all.LastCause
	}
	return st
}

// Traffic counts a record's latency until the barrier behind it has passed.
func (m *sharedMember) Traffic() producer.Traffic {
	m.lock()
	defer m.unlock()
	return producer.Traffic{Bytes: m.books.Bytes, Latency: producer.Histogram(m.books.Latency)}
}

func (m *sharedMember) WeakTopics() []producer.WeakTopic {
	weak := m.group.sender.WeakTopics()
	m.lock()
	defer m.unlock()
	return slices.DeleteFunc(weak, func(w producer.WeakTopic) bool { return !m.topics[w.Topic] })
}

// Close returns once the sender will write no more of the member's records.
func (m *sharedMember) Close(ctx context.Context) error {
	m.closeOnce.Do(func() { close(m.closing) })
	if !m.drained(ctx) {
		linger, cancel := context.WithTimeout(context.Background(), closeLinger)
		defer cancel()
		m.drained(linger)
	}
	m.cut()
	m.lock()
	defer m.unlock()
	return m.books.Ledger.Latched()
}

// drained waits until the member is not busy, and reports false if ctx ends first.
func (m *sharedMember) drained(ctx context.Context) bool {
	for {
		m.lock()
		busy, done := m.group.books.Busy(m.books), m.books.News()
		m.unlock()
		if !busy {
			return true
		}
		select {
		case <-done:
		case <-ctx.Done():
			return false
		}
	}
}

func (m *sharedMember) cut() {
	m.closeOnce.Do(func() { close(m.closing) })
	m.group.change(func(books *share.Group) {
		if books.Busy(m.books) {
			books.Cut(m.books, fault.Wrap(pawl.CodeProduceDataFailed, fmt.Errorf("closed before Kafka had answered: %w", context.Canceled)))
		}
	})
	m.leave()
}

// leave may be called twice. If the group has ended, it waits until the sender is closed, so that
// nothing from it lands behind the stream's replay.
func (m *sharedMember) leave() {
	g := m.group
	g.change(func(books *share.Group) {
		if books.Leave(m.books) {
			g.end()
		}
	})
	if g.life.Err() != nil {
		<-g.closed
	}
}
