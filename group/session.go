package group

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/IBM/sarama"

	"github.com/pawl/pawl/internal/wait"
)

// markPause is the least time between two marks. A position names every partition,
// so a message only notes its offset, and marks are made from those notes.
const markPause = 10 * time.Millisecond

// unknown is the offset of a partition of which nothing has been read.
const unknown = -1

// Why a session may commit no more, unless it is the broker's own error.
var (
	errDrainTimeout = errors.New("it did not drain within the rebalance timeout")
	errSessionOver  = errors.New("its session is over")
)

// session is the sarama handler for one generation. It ends in two steps: reading
// ends with a rebalance or a stop, and tenure, the right to commit, when what was
// read is committed or can no longer be.
type session struct {
	*member
	term
	leave context.CancelFunc // ends reading

	reading   context.Context
	tenure    context.Context
	endTenure context.CancelCauseFunc
	drained   chan struct{} // closed when tenure has ended and no claim is running

	order []partition
	// next has, for each partition, an offset below which every send has returned.
	next   map[partition]*atomic.Int64
	busy   map[partition]*atomic.Bool // set while a message is being handled
	claims sync.RWMutex               // each running claim holds it for reading
	moved  chan struct{}              // full when there is something to mark

	marking sync.Mutex // keeps marks in the order of their offsets
	marked  string

	ledger commits
}

func newSession(m *member, leave context.CancelFunc) *session {
	return &session{
		member: m, leave: leave, drained: make(chan struct{}),
		next: map[partition]*atomic.Int64{}, busy: map[partition]*atomic.Bool{}, moved: make(chan struct{}, 1),
	}
}

// Setup implements sarama.ConsumerGroupHandler.
func (s *session) Setup(native sarama.ConsumerGroupSession) error {
	s.term = term{session: s.sessions.Add(1), generation: native.GenerationID(), memberID: native.MemberID()}
	s.reading = native.Context()
	s.tenure, s.endTenure = context.WithCancelCause(s.life)
	claims := native.Claims()
	for _, topic := range slices.Sorted(maps.Keys(claims)) {
		for _, number := range claims[topic] {
			p := partition{topic, number}
			s.order, s.next[p] = append(s.order, p), new(atomic.Int64)
			s.next[p].Store(unknown)
			s.busy[p] = new(atomic.Bool)
		}
	}
	s.latest.Store(s)
	s.stalls.endOld()
	go s.keep()
	s.watchdogs.Go(s.beat)
	s.watchdogs.Go(s.patrol)
	s.log.Info("joined the group", "generation", s.generation, "partitions", fmt.Sprint(s.order))
	err := s.place(native)
	if s.reading.Err() != nil {
		err = nil // a rebalance or a stop cut it short, and no claim will be read
	}
	return err
}

// Cleanup implements sarama.ConsumerGroupHandler. Heartbeats go on until it returns.
func (s *session) Cleanup(sarama.ConsumerGroupSession) error {
	<-s.drained
	return nil
}

// keep marks the session's progress, and then drains it. That cannot be left to
// Cleanup, which sarama calls only after every fetch has returned: a frozen broker
// would hold back the commits of all partitions.
func (s *session) keep() {
	defer close(s.drained)
	defer s.endTenure(errSessionOver)
	for s.reading.Err() == nil {
		select {
		case <-s.moved:
			_ = s.mark() // whatever refuses a mark ends the attempt
			wait.Sleep(s.reading, markPause)
		case <-s.reading.Done():
		}
	}
	if cause := context.Cause(s.reading); isEviction(cause) {
		s.endTenure(cause)
	}
	defer time.AfterFunc(s.drainTimeout(), func() { s.endTenure(errDrainTimeout) }).Stop()

	_ = s.mark() // one slow claim should not cost the others their progress
	s.claims.Lock()
	defer s.claims.Unlock()
	s.drain()
}

// drain returns when the session's last position is committed, or cannot be.
func (s *session) drain() {
	for s.tenure.Err() == nil {
		refused := s.mark() // earlier marks may pass even so
		if err := s.out.Flush(s.tenure); s.tenure.Err() == nil && (err != nil || refused != nil || s.settled()) {
			return
		}
	}
	if !s.settled() && s.life.Err() == nil {
		s.log.Warn("gave up partitions without a last commit; what was read since the one before will be read again",
			"generation", s.generation, "reason", context.Cause(s.tenure).Error())
	}
}

func (s *session) settled() bool {
	s.marking.Lock()
	defer s.marking.Unlock()
	return s.marked == s.ledger.position()
}

// advance notes that every send for the messages below next has returned.
func (s *session) advance(offset *atomic.Int64, next int64) {
	offset.Store(next)
	s.wake()
}

func (s *session) wake() {
	select {
	case s.moved <- struct{}{}:
	default:
	}
}

// mark reads the offsets before the pipeline takes its barrier, so the barrier
// covers all their records.
func (s *session) mark() error {
	s.marking.Lock()
	defer s.marking.Unlock()
	p := position{term: s.term, offsets: make([]offset, 0, len(s.order))}
	for _, part := range s.order {
		if next := s.next[part].Load(); next != unknown {
			p.offsets = append(p.offsets, offset{part, next})
		}
	}
	if len(p.offsets) == 0 {
		return nil
	}
	s.marked = p.String()
	if s.tenure.Err() != nil {
		return nil //nolint:nilerr // it could never be committed
	}
	return s.out.Mark(s.marked)
}

// reached returns the next offset of p, if the session has it.
func (s *session) reached(p partition) int64 {
	if next := s.next[p]; next != nil {
		return next.Load()
	}
	return unknown
}

// claimFailed reports whether the session ended because a partition could not be read.
func (s *session) claimFailed() bool {
	return errors.Is(context.Cause(s.reading), sarama.ErrSessionConsumeClaimExited)
}
