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

	"github.com/pawl/pawl/internal/offsetmeta"
	"github.com/pawl/pawl/internal/wait"
)

// markPause is the least time between two marks. A position lists every partition, which is
// too costly for each message. So a message only stores its offset, and a goroutine marks them.
const markPause = 10 * time.Millisecond

// unknown is the offset of a partition of which nothing has been read.
const unknown = -1

// The reasons why a session's commitCtx ends, besides the broker's own errors.
var (
	errDrainTimeout = errors.New("it did not drain within the rebalance timeout")
	errSessionOver  = errors.New("its session is over")
)

// session is the sarama handler for one generation. It ends in two steps. readCtx
// ends with a rebalance or a stop. commitCtx ends when what was read is committed, or
// can no longer be.
type session struct {
	*member
	membership
	stopReading context.CancelFunc // ends readCtx

	readCtx    context.Context
	commitCtx  context.Context
	endCommits context.CancelCauseFunc
	drained    chan struct{} // closed when commitCtx has ended and no claim is running

	topics     []string
	bindings   map[string]offsetmeta.Binding // by topic; set before anything is read
	starts     []offset                      // what Setup has committed; under claims
	partitions []partition
	// next has, for each partition, an offset below which every send has returned.
	next       map[partition]*atomic.Int64
	inProgress map[partition]*atomic.Int64 // messages that were received and are not yet sent
	claims     sync.RWMutex                // each running claim holds it for reading
	needsMark  chan struct{}               // has a value when there is progress to mark

	marking sync.Mutex // keeps marks in the order of their offsets
	marked  string

	discovering sync.Mutex // held over a call of the function of WithDiscovery

	committed      commits
	ownership      ownership
	firstHeartbeat chan struct{} // closed when one is accepted; nothing is read before that
}

func newSession(m *member, stopReading context.CancelFunc) *session {
	return &session{
		member: m, topics: *m.nextTopics.Load(), stopReading: stopReading, drained: make(chan struct{}), firstHeartbeat: make(chan struct{}),
		next: map[partition]*atomic.Int64{}, inProgress: map[partition]*atomic.Int64{}, needsMark: make(chan struct{}, 1),
	}
}

// Setup implements sarama.ConsumerGroupHandler.
func (s *session) Setup(native sarama.ConsumerGroupSession) error {
	s.membership = membership{session: s.sessions.Add(1), generation: native.GenerationID(), memberID: native.MemberID()}
	s.readCtx = native.Context()
	s.commitCtx, s.endCommits = context.WithCancelCause(s.connCtx)
	claims := native.Claims()
	for _, topic := range slices.Sorted(maps.Keys(claims)) {
		for _, number := range claims[topic] {
			p := partition{topic, number}
			s.partitions, s.next[p] = append(s.partitions, p), new(atomic.Int64)
			s.next[p].Store(unknown)
			s.inProgress[p] = new(atomic.Int64)
		}
	}
	s.claims.RLock() // the drain must see what this commits
	defer s.claims.RUnlock()
	s.latest.Store(s)
	s.stalls.endOld()
	go s.markAndDrain()
	s.monitors.Go(s.sendHeartbeats)
	s.monitors.Go(s.probeQuietPartitions)
	s.log.Info("joined the group", "generation", s.generation, "partitions", fmt.Sprint(s.partitions))
	err := s.chooseStartOffsets(native)
	if err == nil {
		s.retrying.join.Store(nil)
		s.retrying.commit.Store(nil)
		s.monitors.Go(s.measureLag)
		s.monitors.Go(s.watchTopics)
		s.monitors.Go(s.watchDiscovery)
	}
	if s.readCtx.Err() != nil {
		err = nil // a rebalance or a stop cut it short, and no claim will be read
	}
	return err
}

// Cleanup implements sarama.ConsumerGroupHandler. Heartbeats go on until it returns.
func (s *session) Cleanup(sarama.ConsumerGroupSession) error {
	<-s.drained
	return nil
}

// markAndDrain marks the session's progress, and then drains it. That cannot be left to
// Cleanup, which sarama calls only after every fetch has returned: a frozen broker
// would hold back the commits of all partitions.
func (s *session) markAndDrain() {
	defer close(s.drained)
	defer s.endCommits(errSessionOver)
	for s.readCtx.Err() == nil {
		select {
		case <-s.needsMark:
			_ = s.mark() // whatever refuses a mark ends the attempt
			wait.Sleep(s.readCtx, markPause)
		case <-s.readCtx.Done():
		}
	}
	if cause := context.Cause(s.readCtx); isEviction(cause) {
		s.evicted(cause)
	}
	s.ownership.endBy(time.Now().Add(s.drainTimeout()))
	defer time.AfterFunc(s.drainTimeout(), func() { s.endCommits(errDrainTimeout) }).Stop()

	_ = s.mark() // one slow claim should not cost the others their progress
	s.claims.Lock()
	defer s.claims.Unlock()
	s.drain()
	s.withdrawSender()
}

// drain returns when the session's last position is committed, or cannot be.
func (s *session) drain() {
	_ = s.mark() // notes the final position, even if that can no longer be committed
	s.ownership.setFinalPosition(s.lastMark())
	for s.commitCtx.Err() == nil {
		refused := s.mark() // earlier marks may pass even so
		if err := s.out.Flush(s.commitCtx); s.commitCtx.Err() == nil && (err != nil || refused != nil || s.allCommitted()) {
			return
		}
	}
	if !s.allCommitted() && s.connCtx.Err() == nil {
		s.log.Warn("gave up partitions without a last commit; what was read since the one before will be read again",
			"generation", s.generation, "reason", context.Cause(s.commitCtx).Error())
	}
}

func (s *session) allCommitted() bool { return s.lastMark() == s.committed.position() }

func (s *session) lastMark() string {
	s.marking.Lock()
	defer s.marking.Unlock()
	return s.marked
}

// advance notes that every send for the messages below next has returned.
func (s *session) advance(offset *atomic.Int64, next int64) {
	offset.Store(next)
	s.requestMark()
}

func (s *session) requestMark() {
	select {
	case s.needsMark <- struct{}{}:
	default:
	}
}

// mark reads the offsets before the pipeline takes its barrier, so the barrier
// covers all their records.
func (s *session) mark() error {
	s.marking.Lock()
	defer s.marking.Unlock()
	p := position{membership: s.membership, offsets: make([]offset, 0, len(s.partitions))}
	for _, part := range s.partitions {
		if next := s.next[part].Load(); next != unknown {
			p.offsets = append(p.offsets, offset{part, next})
		}
	}
	if len(p.offsets) == 0 {
		return nil
	}
	s.marked = p.String()
	if s.commitCtx.Err() != nil {
		return nil //nolint:nilerr // it could never be committed
	}
	return s.out.Mark(s.marked)
}

// nextOffset returns the next offset of p, if the session has it.
func (s *session) nextOffset(p partition) int64 {
	if next := s.next[p]; next != nil {
		return next.Load()
	}
	return unknown
}

// claimFailed reports whether the session ended because a partition could not be read.
func (s *session) claimFailed() bool {
	return errors.Is(context.Cause(s.readCtx), sarama.ErrSessionConsumeClaimExited)
}
