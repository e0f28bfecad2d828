package pipeline

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/internal/delivery/engine"
	"github.com/pawl/pawl/internal/fault"
	"github.com/pawl/pawl/internal/stream/lifecycle"
	"github.com/pawl/pawl/internal/stream/share"
	"github.com/pawl/pawl/producer"
)

const (
	// A topic whose oldest record is stallAge old loses its place in a shared sender, if it holds
	// other streams back and the cluster answers a new connection within probeTimeout.
	stallAge     = 5 * time.Second
	probeTimeout = 5 * time.Second
	// recoveryTime is for how long it must have answered.
	recoveryTime = 2 * time.Second
	// A second eviction within evictionMemory means that many topics are stalled.
	evictionMemory = 20 * time.Second
	// gatherTime is how long a record may wait for those of other streams. Many slow streams would
	// otherwise make a request for nearly every record.
	gatherTime = 20 * time.Millisecond
)

// SharedSender lets streams share one sender: its connections and its buffer, at which they take
// turns. Set it as [Stream.Shared]. It dials when its first stream starts and closes the sender
// when its last one ends, so it needs no Close. Under a light load it holds a record back for up to
// 20 ms, so that the streams share requests too.
//
// Each stream keeps its own checkpoint and restart budget. When the sender fails, every stream
// resumes from its checkpoint, and only one that is at fault spends a restart. That one then has a
// sender of its own, from the same Dialer, until it has made progress and run for 30 seconds. So does a
// stream whose topic has held the others back for 5 seconds.
type SharedSender struct {
	dial Dialer

	mu           sync.Mutex // guards the rest, and the books of every group
	present      *senderGroup
	lastEviction time.Time
}

// NewSharedSender returns a SharedSender that calls dial, possibly several times at once. The
// context of a call lasts as long as the sender that it returns.
func NewSharedSender(dial Dialer) *SharedSender { return &SharedSender{dial: dial} }

// senderGroup is one sender with the attempts that write through it; package share keeps the books.
// Its goroutine dials, follows the sender's barriers, and closes it.
type senderGroup struct {
	shared *SharedSender
	opts   []producer.Option
	born   time.Time
	life   context.Context // ends when the group has failed or is empty
	end    context.CancelFunc

	dialled chan struct{} // closed once sender or dialErr is set
	sender  *producer.Sender
	dialErr error
	turn    chan struct{} // full while a member offers a record; waiters are served in order
	unready bool          // under turn: the record waits for its topic's settings, and not for room
	news    chan struct{} // full when a record has been added
	closed  chan struct{} // closed once the sender is

	verifying  chan struct{} // full while verify runs; guards the next two
	verifiedAt time.Time
	verified   error

	books share.Group // under shared.mu
	// answeredAt is when the cluster began to answer during the present stall. It is the goroutine's.
	answeredAt time.Duration
}

// join returns a share of the present sender, and dials one if there is none. With verify,
// it also makes sure that a new connection has worked a moment ago.
func (s *SharedSender) join(ctx context.Context, settings *settings, guard func() error, verify bool) (*sharedMember, error) {
	s.mu.Lock()
	if s.present == nil || s.present.life.Err() != nil {
		s.present = s.newGroup(ctx, settings)
	}
	g := s.present
	m := &sharedMember{group: g, books: g.books.Join(guard), topics: map[string]bool{}, closing: make(chan struct{})}
	s.mu.Unlock()

	select {
	case <-g.dialled:
		err := g.dialErr
		if err == nil && verify {
			err = g.verify(ctx)
		}
		if err == nil {
			return m, nil
		}
		m.leave()
		return nil, err
	case <-ctx.Done():
		m.leave()
		return nil, ctx.Err()
	}
}

func (s *SharedSender) newGroup(ctx context.Context, settings *settings) *senderGroup {
	g := &senderGroup{
		shared: s, born: time.Now(), opts: []producer.Option{producer.WithLogger(settings.logger), producer.WithClassifier(settings.classifier)},
		dialled: make(chan struct{}), turn: make(chan struct{}, 1), news: make(chan struct{}, 1), closed: make(chan struct{}),
		verifying: make(chan struct{}, 1),
	}
	g.life, g.end = context.WithCancel(context.WithoutCancel(ctx))
	go g.run()
	return g
}

func (g *senderGroup) run() {
	defer close(g.closed)
	// A Dial that hangs must not outlast the streams' own patience, since others keep joining.
	waiting, cancel := context.WithTimeout(g.life, lifecycle.DialTimeout)
	sharing := func(s *engine.Settings) { s.Gather, s.OnUnready = gatherTime, func() { g.unready = true } }
	g.sender, g.dialErr = callDial(g.life, waiting, g.shared.dial, append(slices.Clip(g.opts), producer.WithWriteGuard(g.guard), sharing))
	cancel()
	if g.verifiedAt = time.Now(); g.dialErr != nil {
		g.end()
	}
	if close(g.dialled); g.dialErr != nil {
		return
	}
	defer cutSender(g.sender)
	for g.life.Err() == nil {
		select {
		case <-g.news:
			g.followBarrier()
		case <-g.sender.Failed():
			g.senderFailed()
		case <-g.life.Done():
		}
	}
}

// change runs fn on the books, and ends the group if that has failed it.
func (g *senderGroup) change(fn func(*share.Group)) {
	g.shared.mu.Lock()
	defer g.shared.mu.Unlock()
	if fn(&g.books); g.books.Err() != nil {
		g.end()
	}
}

// followBarrier waits for the records that are pending now.
func (g *senderGroup) followBarrier() {
	var covered int
	g.change(func(books *share.Group) { covered = books.Pending() })
	barrier := g.sender.Barrier() // after counting, so that it covers all that were counted
	for {
		ctx, cancel := context.WithTimeout(g.life, time.Second)
		err := barrier.Wait(ctx)
		cancel()
		switch {
		case err == nil:
			g.change(func(books *share.Group) { books.Passed(covered, time.Since(g.born)) })
			g.answeredAt = 0
			return
		case g.life.Err() != nil || g.sender.Err() != nil:
			return
		}
		g.evictStalled()
	}
}

func (g *senderGroup) senderFailed() {
	err := fault.WithCode(pawl.CodeProduceDataFailed, g.sender.Err())
	g.change(func(books *share.Group) {
		if errors.Is(err, producer.ErrDeliveryTimeout) && !books.HoldsOthersBack(err.Topic) {
			books.FailAll(err)
		} else {
			books.FailTopic(err)
		}
	})
}

// evictStalled ends the group if one topic holds the others back. A cluster that is down or
// throttles holds everyone back alike, and is ridden out.
func (g *senderGroup) evictStalled() {
	stalled := func() (st producer.Stats, ok bool) {
		if st = g.sender.Stats(); st.OldestPendingAge >= stallAge && !st.Throttled {
			g.change(func(books *share.Group) { ok = books.HoldsOthersBack(st.OldestPendingTopic) })
		}
		return st, ok
	}
	before, ok := stalled()
	if !ok {
		g.answeredAt = 0
		return
	}
	if g.probe(g.life, probeTimeout) != nil {
		g.answeredAt = 0
		return
	}
	// A cluster that has only just come back gets the time to drain.
	now := time.Since(g.born)
	if g.answeredAt == 0 {
		g.answeredAt = now
	}
	if st, ok := stalled(); ok && st.OldestPendingTopic == before.OldestPendingTopic && now-g.answeredAt >= recoveryTime {
		cause := fmt.Errorf("it has held the other streams of a shared sender back for %v", st.OldestPendingAge.Round(time.Second))
		if st.LastCause != nil {
			cause = fmt.Errorf("%w; last seen: %w", cause, st.LastCause)
		}
		err := &pawl.Error{Code: pawl.CodeProduceDataFailed, Topic: st.OldestPendingTopic, Partition: -1, Err: fault.Unavailable("topic_stalled", cause)}
		g.change(func(books *share.Group) {
			if time.Since(g.shared.lastEviction) < evictionMemory {
				books.FailWriters(err)
			} else {
				books.FailTopic(err)
			}
			g.shared.lastEviction = time.Now()
		})
	}
}

// probe dials another sender, and closes it.
func (g *senderGroup) probe(ctx context.Context, timeout time.Duration) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	probe, err := callDial(ctx, ctx, g.shared.dial, g.opts)
	if err == nil {
		cutSender(probe)
	}
	return err
}

// verify is probe for standbys, of which many ask at once and share the answer.
func (g *senderGroup) verify(ctx context.Context) error {
	select {
	case g.verifying <- struct{}{}:
		defer func() { <-g.verifying }()
	case <-ctx.Done():
		return ctx.Err()
	}
	if time.Since(g.verifiedAt) >= probeTimeout {
		err := g.probe(ctx, lifecycle.DialTimeout)
		if ctx.Err() != nil {
			return err
		}
		g.verifiedAt, g.verified = time.Now(), err
	}
	return g.verified
}

// guard lets the sender write only while every member with a record in it may.
func (g *senderGroup) guard() (err error) {
	var busy []*share.Member
	g.change(func(books *share.Group) { busy = books.BusyMembers() })
	for _, m := range busy {
		if refusal := m.Guard(); refusal != nil {
			g.change(func(books *share.Group) { books.Cut(m, fault.WithCode(pawl.CodeProduceDataFailed, refusal)) })
			break
		}
	}
	g.change(func(books *share.Group) { err = books.Err() })
	return err
}
