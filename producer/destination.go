package producer

import (
	"context"
	"maps"
	"slices"

	"github.com/pawl/pawl/internal/connections/dialer"
	"github.com/pawl/pawl/internal/delivery/engine"
	"github.com/pawl/pawl/internal/usercode"
)

// WithWriteGuard has guard asked before every write to every connection, retries
// included. If it returns an error, nothing is written and the sender latches with that
// error. A host that holds a lease can so keep a process that was frozen from writing
// when it wakes. Of several guards, all are asked.
//
// guard is called from many goroutines, and must return at once. A sender from
// [NewNonTransactionalSender] or package mocks has no sockets to watch, and asks in Send instead.
func WithWriteGuard(guard func() error) Option {
	return func(s *engine.Settings) {
		if guard == nil {
			return
		}
		earlier := s.Destination.WriteGuard
		s.Destination.WriteGuard = func() error {
			if earlier != nil {
				if err := earlier(); err != nil {
					return err
				}
			}
			return usercode.Func{Name: "the write guard", FatalAs: "callback_panicked"}.Call(guard)
		}
	}
}

// WithDurableTopicsOnly refuses to write to a [WeakTopic], and to a topic whose settings
// the user may not read. The first Send to a topic then waits for those settings, and
// the failure is FATAL. Without this option a weak topic only gets a warning.
// It needs a sender from Dial, and topics that exist already.
func WithDurableTopicsOnly() Option {
	return func(s *engine.Settings) { s.Destination.DurableOnly = true }
}

// WeakTopic is a topic where the failure of one broker can lose acknowledged records: it
// has one replica, or min.insync.replicas is 1, or it allows unclean leader election.
type WeakTopic struct {
	Topic  string `json:"topic"`
	Reason string `json:"reason"` // for people, such as "min.insync.replicas is 1"
}

// WeakTopics returns the weak ones among the topics that the sender has been given, by
// name. It never blocks. Without the DescribeConfigs permission on a topic, the sender
// sees only its number of replicas.
func (s *NonTransactionalSender) WeakTopics() []WeakTopic {
	var weak []WeakTopic
	reasons := s.settings.Destination.Topics.Weak()
	for _, topic := range slices.Sorted(maps.Keys(reasons)) {
		weak = append(weak, WeakTopic{Topic: topic, Reason: reasons[topic]})
	}
	return weak
}

// ClusterID returns the id of the cluster that Dial reached. The sender asks each new
// connection for its id before it writes a record there, and latches if it is another.
//
// It is empty for a sender from [NewNonTransactionalSender], for a Config.Version before
// 0.11, and for brokers that give none.
func (s *NonTransactionalSender) ClusterID() string { return s.settings.Destination.Gate.ClusterID() }

// newGate returns the gate for the engine's connections.
func (s *NonTransactionalSender) newGate(life context.Context) *dialer.Gate {
	return &dialer.Gate{Guard: s.settings.Destination.WriteGuard, Timeout: s.settings.RequestTimeout(), Refuse: func(err error) {
		if life.Err() == nil {
			s.fail(s.judge("", -1, err))
			s.stop() // the latch does not, while the engine is starting
		}
	}}
}
