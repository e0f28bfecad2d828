package group

import (
	"fmt"
	"time"

	"github.com/IBM/sarama"

	"github.com/pawl/pawl/internal/wait"
	"github.com/pawl/pawl/pipeline"
)

// reportInterval is the pause between two reports to the stream's status.
const reportInterval = 500 * time.Millisecond

// reportStatus keeps the status current while the member runs. It asks no broker, so that it
// goes on when they are silent.
func (m *member) reportStatus() {
	for wait.Sleep(m.runCtx, reportInterval) {
		m.out.Report(pipeline.SourceStatus{Waiting: m.waitingFor(), LagRecords: m.lag.Load()})
	}
}

// waitingFor returns the trouble that the member is riding out, or "".
func (m *member) waitingFor() string {
	if err := m.joinFailure.Load(); err != nil {
		return (*err).Error()
	}
	s := m.latest.Load()
	m.stalls.mu.Lock()
	defer m.stalls.mu.Unlock()
	for i := 0; s != nil && i < len(s.partitions); i++ {
		p := s.partitions[i]
		if stall := m.stalls.of[p]; stall != nil && stall.at == s.nextOffset(p) {
			return fmt.Sprintf("%s cannot be read: %v", p, stall.cause)
		}
	}
	return ""
}

// measureLag counts the offsets that the session has yet to read. It asks for the partitions' ends
// itself, since sarama's high-water marks stand still once a stalled sender has stopped the fetches.
func (s *session) measureLag() {
	for wait.Sleep(s.readCtx, s.probePause()) {
		ends, err := s.client.listOffsets(s.partitions, Newest, sarama.ReadCommitted)
		if err != nil || s.readCtx.Err() != nil {
			continue // the last figure stays, and the probes report the trouble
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
