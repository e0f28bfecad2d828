package group

import (
	"cmp"
	"errors"
	"sync"
	"time"

	"github.com/IBM/sarama"

	"github.com/pawl/pawl/internal/fault"
	"github.com/pawl/pawl/internal/wait"
)

// errPartitionsLost fails an attempt whose sender still holds records that another member may
// have replayed. Written now, they could leave a key with an old value.
var errPartitionsLost = fault.Unavailable("partitions_lost", errors.New(
	"the group may have given this member's partitions to another, so the records that it still held were not written; they will be read again"))

// ownership is until when a session's partitions are sure to be its own. Kafka refuses the commits
// of a member that it has evicted, but not its writes, so the member has to hold those back itself.
type ownership struct {
	mu sync.Mutex
	// until is a session timeout after the last accepted heartbeat was sent. It is zero before the first.
	until time.Time
	// limit, unless it is zero, ends the ownership whatever the heartbeats say.
	limit time.Time
	// unneeded says that Kafka has acknowledged all that the session has sent and will send.
	unneeded bool
}

func (o *ownership) renew(until time.Time) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.until = until
}

func (o *ownership) endBy(limit time.Time) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.limit.IsZero() || limit.Before(o.limit) {
		o.limit = limit
	}
}

func (o *ownership) release() {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.unneeded = true
}

func (o *ownership) lost() bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	return !o.unneeded && !o.until.IsZero() && (hasPassed(o.until) || !o.limit.IsZero() && hasPassed(o.limit))
}

// hasPassed asks the wall clock too, since the monotonic one stands still while a machine sleeps.
func hasPassed(t time.Time) bool {
	now := time.Now()
	return !now.Before(t) || !now.Round(0).Before(t.Round(0))
}

// guardWrite is asked before each write to a broker's socket. It reads the clock itself, because a
// process that wakes from a freeze may reach the socket before any of its timers has fired.
func (m *member) guardWrite() error {
	if s := m.latest.Load(); s != nil && s.ownership.lost() {
		return errPartitionsLost
	}
	return nil
}

// evicted ends a session whose partitions the group has taken away.
func (s *session) evicted(cause error) {
	s.ownership.endBy(time.Now())
	s.endCommits(cause)
	s.stopReading()
}

// sendHeartbeats renews the session's ownership until it has drained. sarama does not tell how its
// own heartbeats fare, and waits several read timeouts for an answer.
//
// If none is accepted, reading stops after four fifths of the session timeout, which leaves the
// rest for the last writes. Commits go on: Kafka refuses them if the member is out, and if the
// coordinator was only moving, they save the duplicates.
func (s *session) sendHeartbeats() {
	g := &s.cfg.Consumer.Group
	readTimeout := g.Session.Timeout * 4 / 5
	silence := time.AfterFunc(readTimeout, func() {
		if s.readCtx.Err() == nil {
			s.stopReading()
			s.log.Warn("stopped reading: the coordinator has accepted no heartbeat, and the session is about to time out", "generation", s.generation)
		}
	})
	defer silence.Stop()

	interval := min(g.Heartbeat.Interval, g.Session.Timeout/3)
	startReading := sync.OnceFunc(func() { close(s.confirmed) })
	for pause := time.Duration(0); wait.Sleep(s.commitCtx, pause); {
		sent := time.Now()
		err := s.heartbeats.heartbeat(s.commitCtx, s.membership)
		pause = interval
		switch {
		case err == nil:
			s.ownership.renew(sent.Add(g.Session.Timeout))
			silence.Reset(readTimeout - time.Since(sent))
			startReading()
		case errors.Is(err, sarama.ErrRebalanceInProgress): // it keeps the session alive too
			s.ownership.renew(sent.Add(g.Session.Timeout))
			s.stopReading()
		case isEviction(err):
			s.evicted(err)
		default: // sarama's heartbeats report a refusal
			pause = min(interval, retryPause)
		}
	}
}

// settleWrites returns when no record of the session can be written any more, so that the next
// session's ownership does not cover them. If one still needs a write, the attempt fails.
func (s *session) settleWrites() error {
	if !s.allCommitted() {
		s.ownership.endBy(time.Now())
		// The position cannot be committed. Its barrier tells when Kafka has answered.
		if err := cmp.Or(s.out.Mark(s.lastMark()), s.out.Flush(s.runCtx)); err != nil {
			return err
		}
	}
	s.ownership.release()
	return nil
}
