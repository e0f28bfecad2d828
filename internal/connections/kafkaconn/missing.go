package kafkaconn

import (
	"fmt"
	"time"
)

// MissingTopicTimeout is how long the brokers may say that a topic does not exist
// before a client gives up. A new topic takes a moment to reach every broker.
const MissingTopicTimeout = 10 * time.Second

// MissingTopic times an unbroken run of answers that a topic does not exist.
type MissingTopic struct{ first time.Time }

// Observe takes the brokers' answer err, and whether it says that the topic is
// missing. It returns the failure once the run has lasted for MissingTopicTimeout.
func (m *MissingTopic) Observe(err error, missing bool) error {
	now := time.Now()
	switch {
	case !missing:
		m.first = time.Time{}
		return nil
	case m.first.IsZero():
		m.first = now
	}
	if now.Sub(m.first) < MissingTopicTimeout {
		return nil
	}
	return fmt.Errorf("%w; the topic has been missing for %v: create it, or check its name", err, MissingTopicTimeout)
}
