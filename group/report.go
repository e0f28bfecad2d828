package group

import (
	"cmp"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/IBM/sarama"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/internal/fault"
	"github.com/pawl/pawl/internal/wait"
	"github.com/pawl/pawl/pipeline"
)

// reportInterval is the pause between two reports to the stream's status.
const reportInterval = 500 * time.Millisecond

// retrying has the last error of each kind of request, from its failure until one succeeds.
type retrying struct{ join, heartbeat, commit, discovery atomic.Pointer[error] }

// reportStatus keeps the status current while the member runs. It asks no broker, so that it
// goes on when they are silent.
func (m *member) reportStatus() {
	for wait.Sleep(m.runCtx, reportInterval) {
		status := pipeline.SourceStatus{LagRecords: m.lag.Load()}
		if err := m.readError(); err != nil {
			status.Waiting, status.Retrying = err.Error(), fault.JudgeEOF(nil, err)
		} else if err := m.retrying.commit.Load(); err != nil {
			status.Retrying = fault.Wrap(pawl.CodeCheckpointFailed, fault.JudgeEOF(nil, *err))
		}
		if err := m.retrying.discovery.Load(); err != nil {
			status.Retrying = cmp.Or(status.Retrying, fault.JudgeEOF(nil, *err))
			if errors.Is(*err, ErrTopicsLeftOut) {
				status.Waiting, status.Incomplete = (*err).Error(), true
			}
		}
		m.out.Report(status)
	}
}

// readError returns the error that keeps the member from reading for now, or nil.
func (m *member) readError() error {
	if err := cmp.Or(m.retrying.join.Load(), m.retrying.heartbeat.Load()); err != nil {
		return *err
	}
	s := m.latest.Load()
	m.stalls.mu.Lock()
	defer m.stalls.mu.Unlock()
	for i := 0; s != nil && i < len(s.partitions); i++ {
		p := s.partitions[i]
		if stall := m.stalls.of[p]; stall != nil && stall.at == s.nextOffset(p) {
			return fmt.Errorf("%s cannot be read: %w", p, stall.cause)
		}
	}
	return nil
}

// measureLag counts the offsets that the session has yet to read. It asks for the partitions' ends
// itself, since sarama's high-water marks stand still once a stalled sender has stopped the fetches.
func (s *session) measureLag() {
	for wait.Sleep(s.readCtx, s.probePause()) {
		ends, err := s.client.listOffsets(s.partitions, Newest, sarama.ReadCommitted)
		if err != nil || s.readCtx.Err() != nil {
			continue // the last figure stays, and the probes report the error
		}
		var lag int64
		for _, end := range ends {
			if next := s.nextOffset(end.partition); next != unknown {
				lag += max(0, end.next-next)
			}
		}
		s.lag.Store(lag)
	}
}
