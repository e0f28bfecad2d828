package producer

import (
	"cmp"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/pawl/pawl/internal/connections/kafkaconn"
	"github.com/pawl/pawl/internal/delivery/core"
	"github.com/pawl/pawl/internal/delivery/transport"
)

// route is all that a client knows of one topic.
type route struct {
	client *client
	// These two are nil at first, and are set under the client's lock.
	settings atomic.Pointer[topicSettings]
	layout   atomic.Pointer[transport.Layout] // set once no record is parked any more

	updating sync.Mutex // held while the brokers' answer about the partitions is applied

	placing     sync.Mutex // guards the next two, and is taken before the client's lock
	partitioner transport.Partitioner[Record]
	record      Record // what the partitioner is shown

	run run

	// The rest is under the client's lock.
	topic   core.Topic
	parked  []parked
	missing kafkaconn.MissingTopic
	cause   error // the last trouble that is being ridden out

	since, usedAt, causeAt time.Duration
	// The settings are read next at dueAt. That is zero while somebody has wanted them since askedAt.
	dueAt, askedAt time.Duration
	failures       int // of those lookups, in a row
}

// parked is a record that was accepted before its topic's partitions were known.
type parked struct {
	sender  *Sender
	segment *core.Segment
	record  Record
}

// knownRoute returns the route of a topic that the sender has been given before, or nil. It takes no lock.
func (s *NonTransactionalSender) knownRoute(topic string) *route {
	if last := s.lastRoute.Load(); last != nil && last.topic.Name == topic {
		return last
	}
	known, _ := s.routes.Load(topic)
	r, _ := known.(*route)
	s.lastRoute.Store(r)
	return r
}

// route returns the route of a topic with a legal name.
func (s *NonTransactionalSender) route(topic string) *route {
	c, batchBytes := s.client, s.client.BatchBytes(topic)
	c.mu.Lock()
	defer c.mu.Unlock()
	r, now := c.routes[topic], c.now()
	if r == nil {
		r = &route{client: c, topic: core.Topic{Name: topic, BatchBytes: batchBytes}, since: now, askedAt: now}
		c.routes[topic] = r
		nudge(c.unread)
	}
	r.usedAt = now
	s.routes.Store(topic, r)
	s.lastRoute.Store(r)
	return r
}

// forgetAfter is how long a topic has had no record when its route is freed. Freeing can cost one of the
// producer id's epochs, so at this rate they last for nearly two years of ever new topics.
const forgetAfter = time.Hour

// forget frees the route if it is idle, and reports whether it was. The caller holds the client's lock.
func (r *route) forget() bool {
	c := r.client
	if c.now()-r.usedAt < forgetAfter || len(r.parked) > 0 || !c.core.Forget(&r.topic) {
		return false
	}
	delete(c.routes, r.topic.Name)
	for _, s := range c.senders {
		s.routes.Delete(r.topic.Name)
		s.lastRoute.CompareAndSwap(r, nil)
	}
	return true
}

// writers returns the senders with a record for the topic. The caller holds the client's lock.
func (r *route) writers() (senders []*Sender) {
	for _, s := range r.client.senders {
		if s.flow.Writes(&r.topic) {
			senders = append(senders, s)
		}
	}
	return senders
}

func (r *route) fail(cause error) {
	r.client.mu.Lock()
	writers := r.writers()
	r.client.mu.Unlock()
	for _, s := range writers {
		s.failUnlessStopped(s.judge(r.topic.Name, -1, cause))
	}
}

// delay notes why records wait, and has the leaders looked up. The caller holds the client's lock.
func (r *route) delay(cause error) {
	r.cause, r.causeAt, r.topic.Stale = cause, r.client.now(), true
	nudge(r.client.stale)
}

// notFound takes the reason why a lookup has brought no partitions. It returns the failure for a topic
// that has been missing for too long, or nil.
func (r *route) notFound(cause error, code int16) (gone error) {
	c := r.client
	c.mu.Lock()
	gone = r.missing.Observe(cause, code == core.CodeUnknownTopic)
	r.parked = slices.DeleteFunc(r.parked, func(p parked) bool { return p.sender.stopped })
	if len(r.writers()) > 0 {
		r.delay(cause)
	}
	c.mu.Unlock()
	if gone != nil || c.isFatal(cause) {
		r.fail(cmp.Or(gone, cause))
	}
	return gone
}

// found takes the topic's partitions, and places the records that have waited for them.
func (r *route) found(t transport.Topic) {
	c := r.client
	r.updating.Lock()
	defer r.updating.Unlock()
	if r.topic.Recreated(t.ID) {
		r.fail(fmt.Errorf("%w; the topic was deleted and created again", c.Error(core.CodeUnknownTopicID)))
	}
	layout := transport.NewLayout(t.Leaders, func(partition int32) int {
		c.mu.Lock()
		defer c.mu.Unlock()
		return r.topic.Backlog(partition)
	})
	c.mu.Lock()
	defer c.mu.Unlock()
	r.missing = kafkaconn.MissingTopic{}
	c.core.SetLeaders(&r.topic, t.ID, t.Leaders, c.now())
	for len(r.parked) > 0 {
		p := r.parked[0]
		r.parked[0], r.parked = parked{}, r.parked[1:]
		r.usedAt = c.now() // or the route might be freed while the record is neither parked nor queued
		c.mu.Unlock()
		partition, _, err := r.place(&p.record, layout, false)
		if err != nil {
			p.sender.failUnlessStopped(p.sender.judge(t.Name, -1, err))
		}
		c.mu.Lock()
		c.core.Place(p.segment, &r.topic, partition, c.now())
		r.extendRun(&p.record, p.segment.Data.Size(), p.segment, c.now())
	}
	r.layout.Store(layout)
	r.run.end() // its partition may have lost its leader
	if partition := r.topic.Leaderless(); partition >= 0 {
		r.delay(fmt.Errorf("topic %q partition %d: %w", t.Name, partition, c.Error(core.CodeNoLeader)))
	}
	c.pump()
	c.wake()
}
