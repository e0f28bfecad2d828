package group

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/IBM/sarama"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/pawl/pawl/internal/fault"
	"github.com/pawl/pawl/internal/wait"
)

// errPartitionsLost fails an attempt whose sender still holds records that another member may
// have replayed. Written now, they could leave a key with an old value.
var errPartitionsLost = fault.Unavailable("partitions_lost", errors.New(
	"the group may have given this member's partitions to another, so the records that it still held were not written; they will be read again"))

var errHeartbeatTimeout = fault.Unavailable("heartbeat_timeout", errors.New("the coordinator did not answer a heartbeat"))

// ownership tracks how long a session can be sure that its partitions are its own. Kafka refuses the
// commits of a member that it has evicted, but not its writes, so the member has to stop those itself.
type ownership struct {
	mu sync.Mutex
	// until is one lease after the last accepted heartbeat was sent. It is zero before the first.
	until time.Time
	// limit, unless it is zero, ends the ownership whatever the heartbeats say.
	limit time.Time
	// drained says that Kafka has acknowledged all that the session has sent and will send.
	drained bool
	// halfSent says that no position covers some of its records, so drained does not hold for them.
	halfSent bool
	// The session's final position, once it is known, and the last one whose records are acknowledged.
	final, lastAcknowledged string
}

// setFinalPosition notes the session's final position. Once its records are acknowledged there is nothing
// left to write, whether or not the position can be committed.
func (o *ownership) setFinalPosition(final string) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.final = final
	o.drained = o.drained || final == o.lastAcknowledged
}

// noteHalfSent notes that only some of a message's records were sent.
func (o *ownership) noteHalfSent() {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.halfSent = true
}

func (o *ownership) acknowledged(position string) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.lastAcknowledged = position
	o.drained = o.drained || position == o.final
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
	o.drained = true
}

func (o *ownership) lost() bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	return (!o.drained || o.halfSent) && !o.until.IsZero() && (hasPassed(o.until) || !o.limit.IsZero() && hasPassed(o.limit))
}

// hasPassed checks the wall clock too, since the monotonic one stands still while a machine sleeps.
func hasPassed(t time.Time) bool {
	now := time.Now()
	return !now.Before(t) || !now.Round(0).Before(t.Round(0))
}

// guardWrite is asked before each write to a broker's socket. It reads the clock itself, because a
// process that wakes from a freeze may reach the socket before any of its timers has fired.
func (m *member) guardWrite() error {
	if s := m.latest.Load(); s != nil && s.ownership.lost() {
		if cause := context.Cause(m.runCtx); errors.Is(cause, sarama.ErrFencedInstancedId) {
			return cause // which is fatal: a restart would fence its twin in turn
		}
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

// sendHeartbeats renews the session's ownership until it has drained.
//
// If none is accepted, reading stops after four fifths of the lease, which leaves the
// rest for the last writes. Commits go on: Kafka refuses them if the member is out, and if the
// coordinator was only moving, they save the duplicates.
func (s *session) sendHeartbeats() {
	g := &s.cfg.Consumer.Group
	// A rebalance drops a silent member too.
	lease := min(g.Session.Timeout, g.Rebalance.Timeout)
	readTimeout := lease * 4 / 5
	silence := time.AfterFunc(readTimeout, func() {
		if s.readCtx.Err() == nil {
			s.stopReading()
			s.log.Warn("stopped reading: the coordinator has accepted no heartbeat, and the session is about to time out", "generation", s.assignment.generation)
		}
	})
	defer silence.Stop()

	interval := min(g.Heartbeat.Interval, lease/3)
	startReading := sync.OnceFunc(func() { close(s.firstHeartbeat) })
	connected, settled := false, time.Now() // when the group was last known not to be rebalancing
	for pause := time.Duration(0); wait.Sleep(s.commitCtx, pause); {
		// A connection that has gone silent is replaced while the session can still be saved.
		// Making a new one may take longer, with its handshakes and login.
		timeout := lease
		if connected {
			timeout /= 3
		}
		sent := time.Now()
		err := s.sendHeartbeat(timeout)
		pause, connected = interval, err == nil
		switch {
		case err == nil:
			settled = sent
			s.ownership.renew(sent.Add(lease))
			silence.Reset(readTimeout - time.Since(sent))
			s.retrying.heartbeat.Store(nil)
			startReading()
		case errors.Is(err, sarama.ErrRebalanceInProgress): // it keeps the session alive too
			s.ownership.endBy(settled.Add(g.Rebalance.Timeout)) // the rebalance may have begun long before this news of it
			s.ownership.renew(sent.Add(lease))
			s.stopReading()
		case isRebalance(err):
			s.evicted(err)
		case s.commitCtx.Err() == nil:
			if err = fmt.Errorf("staying in group %q: %w", s.group, err); !isTransient(err) {
				s.fail(noPartition, err)
			}
			if errors.Is(err, sarama.ErrFencedInstancedId) { // its twin has the partitions already
				s.evicted(err)
			}
			s.retrying.heartbeat.Store(&err)
			pause = min(interval, retryPause)
		}
	}
}

// sendHeartbeat returns nil if the member is still in this generation.
func (s *session) sendHeartbeat(timeout time.Duration) error {
	ctx, cancel := context.WithTimeout(s.commitCtx, timeout)
	defer cancel()
	response, err := ask[*kmsg.HeartbeatResponse](ctx, s.heartbeats.send,
		&kmsg.HeartbeatRequest{Group: s.group, MemberID: s.assignment.memberID, Generation: s.assignment.generation, InstanceID: s.instanceID()})
	if err = cmp.Or(err, codeError(response.ErrorCode)); err != nil && ctx.Err() != nil {
		return errHeartbeatTimeout
	}
	return err
}

// settleWrites returns when no record of the session can be written any more, so that the next
// session's ownership does not cover them. If one still needs a write, the attempt fails.
func (s *session) settleWrites() {
	s.ownership.endBy(time.Now())
	// The position cannot be committed. Its barrier tells when Kafka has answered.
	if err := cmp.Or(s.out.Mark(s.marked), s.out.Flush(s.runCtx)); err != nil {
		s.stop(err)
		return
	}
	s.ownership.release()
}
