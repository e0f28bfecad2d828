package producer

import (
	"cmp"
	"slices"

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
	return func(s *settings) {
		if guard == nil {
			return
		}
		earlier := s.guard
		s.guard = func() error {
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
	return func(s *settings) { s.durableOnly = true }
}

// WeakTopic is a topic where the failure of one broker can lose acknowledged records: it
// has one replica, or min.insync.replicas is 1, or it allows unclean leader election.
type WeakTopic struct {
	Topic  string `json:"topic"`
	Reason string `json:"reason"` // for people, such as "min.insync.replicas is 1"
}

// WithWeakTopicHandler has fn called in place of the warning when a topic is found to be weak. It must return at once.
func WithWeakTopicHandler(fn func(WeakTopic)) Option { return func(s *settings) { s.onWeakTopic = fn } }

// WeakTopics returns the weak ones among the topics that the sender has been given in the last
// hour, by name. It never blocks. Without the DescribeConfigs permission on a topic, the sender
// sees only its number of replicas.
func (s *NonTransactionalSender) WeakTopics() []WeakTopic {
	var weak []WeakTopic
	for _, known := range s.routes.Range {
		route, _ := known.(*route)
		if topic := route.settings.Load(); topic != nil && topic.weakness != "" {
			weak = append(weak, WeakTopic{Topic: route.topic.Name, Reason: topic.weakness})
		}
	}
	slices.SortFunc(weak, func(a, b WeakTopic) int { return cmp.Compare(a.Topic, b.Topic) })
	return weak
}

// ClusterID returns the id of the cluster that Dial reached. The sender asks each new
// connection for its id before it writes a record there, and latches if it is another.
//
// It is empty for a sender from [NewNonTransactionalSender], and for brokers that give none.
func (s *NonTransactionalSender) ClusterID() string {
	if s.client == nil {
		return ""
	}
	return s.client.Dialer.Gate.ClusterID()
}

// ProducerID returns the id under which the sender writes, for a later sender's
// [NonTransactionalSender.Fence]. It is -1 without idempotence, and for a sender that is not from Dial.
func (s *NonTransactionalSender) ProducerID() int64 {
	if s.client == nil {
		return -1
	}
	return s.client.producerID
}

// Fence keeps a request of an earlier sender, which may still be in the network, from landing behind the
// records that are sent from now on. It costs a duplicate for each partition: the first record there is
// also written under the old id, with an epoch that makes the broker refuse that id's older batches.
// Pipelines and package checkpoint do this for you.
//
// The id must be of this cluster. Store it before its sender writes. A sender may stop before its replay has reached
// every partition, so keep the id until one has ended cleanly at least 15 minutes after the last unclean end. To fence it
// again costs no duplicate while the broker remembers it. A sender whose own ProducerID is -1 cannot fence.
func (s *NonTransactionalSender) Fence(producerID int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.flow != nil {
		s.client.core.Fence(s.flow, producerID)
		s.client.pump() // which fails a sender that is told to fence its own id
	}
}

// StopFencing undoes Fence. Call it if you stop storing an id while the sender runs. Otherwise the sender
// could leave a copy in the network under an id that the next one does not fence.
func (s *NonTransactionalSender) StopFencing(producerID int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.flow != nil {
		s.flow.StopFencing(producerID)
	}
}

// InDoubt reports whether a request with one of the sender's records may yet land: a record is pending,
// or was given up without an answer. After a sender that has ended in doubt, the next should fence it.
func (s *NonTransactionalSender) InDoubt() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.flow != nil && s.flow.InDoubt()
}
