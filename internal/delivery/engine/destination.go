package engine

import (
	"context"
	"log/slog"
	"time"

	"github.com/IBM/sarama"

	"github.com/pawl/pawl/classify"
	"github.com/pawl/pawl/internal/connections/dialer"
	"github.com/pawl/pawl/internal/connections/probe"
	"github.com/pawl/pawl/internal/delivery/topics"
	"github.com/pawl/pawl/internal/fault"
)

// Destination is what a sender demands and knows of the cluster that it writes to.
type Destination struct {
	// Seeds are the addresses that Dial was given.
	Seeds []string
	// WriteGuard is asked before every write.
	WriteGuard func() error
	// DurableOnly refuses a topic whose acknowledgements are weak.
	DurableOnly bool
	// OnWeakTopic replaces the sender's warning, as for a broker that is only for trying pawl.
	OnWeakTopic func(topic, weakness string)

	// Gate is set by the sender, for the engine to put before all its connections.
	Gate *dialer.Gate
	// Probe is set by an engine that opens its own connections.
	Probe *probe.Client
	// Topics is nil unless the engine has called WatchTopics.
	Topics *topics.Cache
	// ClientError goes with Topics. It returns the client's own error for a Kafka code.
	ClientError func(code int16) error
	// Compresses and Rewrites are set by an engine whose client compresses records, or lets
	// hooks change them. A topic's settings then tell less of what a broker will refuse.
	Compresses, Rewrites bool
}

// WatchTopics starts Topics, which runs until life ends. An engine calls it before its
// start ends, and waits for Topics before it is done.
func (s *Settings) WatchTopics(life context.Context, describe topics.Describer) {
	onWeak := s.Destination.OnWeakTopic
	if onWeak == nil {
		onWeak = s.warnOfWeakTopic
	}
	s.Destination.Topics = topics.Start(life, describe, min(3*time.Second, s.DeliveryTimeout/4), onWeak)
}

// AfterLogin reconsiders err in the light of an earlier login. ILLEGAL_SASL_STATE then
// means that a re-authentication went wrong, and not that the port takes no SASL.
func (s *Settings) AfterLogin(err error) error {
	if code, _ := classify.Classify(err).KafkaCode(); sarama.KError(code) != sarama.ErrIllegalSASLState || s.Destination.Gate.ClusterID() == "" {
		return err
	}
	return fault.Pin(err, classify.Verdict{Disposition: classify.Retriable, Code: "kafka_34_reauthentication"})
}

// warnOfWeakTopic keeps to FailureLevel, so that the many senders of a search are quiet.
func (s *Settings) warnOfWeakTopic(topic, weakness string) {
	level := slog.LevelWarn
	if s.FailureLevel != nil {
		level = min(level, s.FailureLevel.Level())
	}
	s.Logger.Log(context.Background(), level, "the failure of one broker can lose acknowledged records of this topic",
		"topic", topic, "reason", weakness, "advice", topics.Advice)
}
