package engine

import (
	"context"
	"log/slog"
	"time"

	"github.com/pawl/pawl/internal/connections/dialer"
	"github.com/pawl/pawl/internal/connections/probe"
	"github.com/pawl/pawl/internal/delivery/topics"
)

// Destination is what a sender demands and knows of the cluster that it writes to.
type Destination struct {
	// Seeds are the addresses that Dial was given.
	Seeds []string
	// WriteGuard is asked before every write.
	WriteGuard func() error
	// DurableOnly refuses a topic whose acknowledgements are weak.
	DurableOnly bool
	// ClusterID, unless it is empty, is the only cluster that the sender may reach.
	ClusterID string
	// OnWeakTopic replaces the sender's warning, for an owner that outlives its senders
	// and warns once for all of them. It must not wait.
	OnWeakTopic func(topic, weakness string)

	// Gate is set by the sender, for the engine to put before all its connections.
	Gate *dialer.Gate
	// Probe is set by an engine that opens its own connections.
	Probe *probe.Client
	// Topics is nil unless the engine has called WatchTopics.
	Topics *topics.Cache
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

// warnOfWeakTopic keeps to FailureLevel, so that the many senders of a search are quiet.
func (s *Settings) warnOfWeakTopic(topic, weakness string) {
	level := slog.LevelWarn
	if s.FailureLevel != nil {
		level = min(level, s.FailureLevel.Level())
	}
	s.Logger.Log(context.Background(), level, "the failure of one broker can lose acknowledged records of this topic",
		"topic", topic, "reason", weakness, "advice", topics.Advice)
}
