package group

import (
	"errors"
	"time"

	"github.com/IBM/sarama"

	"github.com/pawl/pawl/internal/wait"
)

// beat ends reading when the coordinator has accepted no heartbeat for the session
// timeout, after which the partitions may be another member's. sarama does not tell
// how its own heartbeats fare, and waits several read timeouts for an answer.
//
// Tenure goes on. Kafka refuses the commit if the member is out; if the coordinator
// was only moving, the drain saves the duplicates.
func (s *session) beat() {
	g := &s.cfg.Consumer.Group
	expiry := time.AfterFunc(g.Session.Timeout, func() {
		if s.reading.Err() == nil {
			s.leave()
			s.log.Warn("stopped reading: the coordinator has accepted no heartbeat within the session timeout", "generation", s.generation)
		}
	})
	defer expiry.Stop()

	interval := min(g.Heartbeat.Interval, g.Session.Timeout/3)
	for pause := interval; wait.Sleep(s.reading, pause); {
		sent := time.Now()
		switch err := s.pulse.heartbeat(s.reading, s.term); {
		case err == nil:
			expiry.Reset(g.Session.Timeout - time.Since(sent))
			pause = interval
		case isEviction(err):
			s.endTenure(err)
			s.leave()
		case errors.Is(err, sarama.ErrRebalanceInProgress):
			s.leave()
		default: // sarama's heartbeats report a refusal
			pause = min(interval, retryPause)
		}
	}
}
