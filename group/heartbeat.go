package group

import (
	"errors"
	"time"

	"github.com/IBM/sarama"

	"github.com/pawl/pawl/internal/wait"
)

// sendHeartbeats ends reading when the coordinator has accepted no heartbeat for the session
// timeout, after which the partitions may be another member's. sarama does not tell
// how its own heartbeats fare, and waits several read timeouts for an answer.
//
// Tenure goes on. Kafka refuses the commit if the member is out; if the coordinator
// was only moving, the drain saves the duplicates.
func (s *session) sendHeartbeats() {
	g := &s.cfg.Consumer.Group
	expiry := time.AfterFunc(g.Session.Timeout, func() {
		if s.readCtx.Err() == nil {
			s.stopReading()
			s.log.Warn("stopped reading: the coordinator has accepted no heartbeat within the session timeout", "generation", s.generation)
		}
	})
	defer expiry.Stop()

	interval := min(g.Heartbeat.Interval, g.Session.Timeout/3)
	for pause := interval; wait.Sleep(s.readCtx, pause); {
		sent := time.Now()
		switch err := s.heartbeats.heartbeat(s.readCtx, s.membership); {
		case err == nil:
			expiry.Reset(g.Session.Timeout - time.Since(sent))
			pause = interval
		case isEviction(err):
			s.endCommits(err)
			s.stopReading()
		case errors.Is(err, sarama.ErrRebalanceInProgress):
			s.stopReading()
		default: // sarama's heartbeats report a refusal
			pause = min(interval, retryPause)
		}
	}
}
