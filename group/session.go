package group

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/pawl/pawl/internal/offsetmeta"
	"github.com/pawl/pawl/internal/wait"
)

// markPause is the least time between two marks. A position lists every partition, which is
// too costly for each message. So a message only stores its offset, and the session marks them.
const markPause = 10 * time.Millisecond

// The reasons why a session's commitCtx ends, besides the broker's own errors.
var (
	errDrainTimeout = errors.New("it did not drain within the rebalance timeout")
	errSessionOver  = errors.New("its session is over")
)

// signal wakes a goroutine, now or when it next looks.
type signal chan struct{}

func (s signal) raise() {
	select {
	case s <- struct{}{}:
	default:
	}
}

// session is the member's part in one generation. It ends in two steps. readCtx ends with a
// rebalance or a stop. commitCtx ends when what was read is committed, or can no longer be.
type session struct {
	*member
	assignment  assignment
	claims      map[partition]*claim
	bindings    map[string]offsetmeta.Binding // by topic; set before anything is read
	senders     string                        // the note in each of those; under committed.mu once reading has begun
	firstTopics string                        // in each of those too; empty unless the group is still beginning at the newest records
	layout      atomic.Pointer[layout]

	readCtx     context.Context
	stopReading context.CancelFunc
	commitCtx   context.Context
	endCommits  context.CancelCauseFunc

	needsMark, needsFetch, needsLayout signal
	firstHeartbeat                     chan struct{} // closed when one is accepted; nothing is read before that

	marking sync.Mutex // keeps marks in the order of their offsets
	marked  string

	committed commits
	ownership ownership
}

func newSession(m *member, a assignment) *session {
	s := &session{
		member: m, assignment: a, claims: map[partition]*claim{}, firstHeartbeat: make(chan struct{}),
		needsMark: make(signal, 1), needsFetch: make(signal, 1), needsLayout: make(signal, 1),
	}
	s.readCtx, s.stopReading = context.WithCancel(m.runCtx)
	s.commitCtx, s.endCommits = context.WithCancelCause(m.drainCtx)
	for _, p := range a.partitions {
		s.claims[p] = newClaim(p)
	}
	return s
}

// run reads until the session ends, and drains it. It returns an error only if reading could not begin.
func (s *session) run() error {
	var monitors, readers sync.WaitGroup
	defer monitors.Wait()
	defer s.endCommits(errSessionOver)
	defer s.stopReading()
	s.latest.Store(s)
	monitors.Go(s.sendHeartbeats)
	s.log.Info("joined the group", "generation", s.assignment.generation, "partitions", fmt.Sprint(s.assignment.partitions))
	if err := s.commitStarts(); err != nil {
		s.ownership.release() // it has sent nothing
		if s.readCtx.Err() != nil {
			return nil //nolint:nilerr // a rebalance or a stop cut it short
		}
		return err
	}
	s.retrying.join.Store(nil)
	s.retrying.commit.Store(nil)
	for _, monitor := range []func(){s.fetch, s.watchLayout, s.watchDiscovery, s.measureLag} {
		monitors.Go(monitor)
	}
	for _, c := range s.claims {
		readers.Go(func() { s.read(c) })
	}
	for s.readCtx.Err() == nil {
		select {
		case <-s.needsMark:
			_ = s.mark() // whatever refuses a mark ends the attempt
			wait.Sleep(s.readCtx, markPause)
		case <-s.readCtx.Done():
		}
	}

	s.ownership.endBy(time.Now().Add(s.drainTimeout()))
	defer time.AfterFunc(s.drainTimeout(), func() { s.endCommits(errDrainTimeout) }).Stop()
	_ = s.mark() // one slow reader should not cost the others their progress
	readers.Wait()
	if s.drain() {
		s.ownership.release()
		s.withdrawSender()
	} else if s.runCtx.Err() == nil {
		s.endCommits(errSessionOver)
		s.settleWrites()
	}
	return nil
}

// drain commits the session's last position, and reports whether it could.
func (s *session) drain() bool {
	_ = s.mark() // notes the final position, even if that can no longer be committed
	final := s.marked
	s.ownership.setFinalPosition(final)
	for s.commitCtx.Err() == nil {
		refused := s.mark() // earlier marks may pass even so
		if err := s.out.Flush(s.commitCtx); s.commitCtx.Err() == nil && (err != nil || refused != nil || s.committed.position() == final) {
			return s.committed.position() == final
		}
	}
	committed := s.committed.position() == final
	if !committed && s.drainCtx.Err() == nil {
		s.log.Warn("gave up partitions without a last commit; what was read since the one before will be read again",
			"generation", s.assignment.generation, "reason", context.Cause(s.commitCtx).Error())
	}
	return committed
}

// offsets returns how far the partitions have been sent, except those whose start is still unknown.
func (s *session) offsets() []offset {
	offsets := make([]offset, 0, len(s.claims))
	for _, p := range s.assignment.partitions {
		if next := s.claims[p].next.Load(); next != unknown {
			offsets = append(offsets, offset{p, next})
		}
	}
	return offsets
}

// mark reads the offsets before the pipeline takes its barrier, so the barrier covers all their records.
func (s *session) mark() error {
	s.marking.Lock()
	defer s.marking.Unlock()
	p := position{s.assignment.membership, s.offsets()}
	if len(p.offsets) == 0 {
		return nil
	}
	s.marked = p.String()
	if s.commitCtx.Err() != nil {
		return nil //nolint:nilerr // it could never be committed
	}
	return s.out.Mark(s.marked)
}
