package producer

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/pawl/pawl/internal/connections/kafkaconn"
	"github.com/pawl/pawl/internal/delivery/core"
	"github.com/pawl/pawl/internal/delivery/topics"
	"github.com/pawl/pawl/internal/delivery/transport"
	"github.com/pawl/pawl/internal/usercode"
	"github.com/pawl/pawl/internal/wait"
)

// route is a client's way to one topic.
type route struct {
	client     *client
	settings   *atomic.Pointer[topics.Settings] // nil inside until the brokers have been asked
	batchBytes int                              // the client's limit
	// layout is nil until the partitions are known and no record is parked any more. It is set under the client's lock.
	layout    atomic.Pointer[transport.Layout]
	unparking sync.Mutex

	placing     sync.Mutex // guards the next three, and is taken before the client's lock
	partitioner transport.Partitioner[Record]
	listener    transport.BatchListener // the partitioner, if it is one
	record      Record                  // what the partitioner is shown

	// The rest is under the client's lock.
	topic   core.Topic
	parked  []parked
	missing kafkaconn.MissingTopic
	cause   error // the last trouble that is being ridden out
	causeAt time.Duration
}

// parked is a record that was accepted before its topic's partitions were known.
type parked struct {
	sender  *NonTransactionalSender
	segment *core.Segment
	record  Record
}

// knownRoute returns the route of a topic that the sender has been given before, or nil.
func (s *NonTransactionalSender) knownRoute(topic string) *route {
	if last := s.lastRoute.Load(); last != nil && last.topic.Name == topic {
		return last
	}
	known, _ := s.routes.Load(topic)
	r, _ := known.(*route)
	if r != nil {
		s.lastRoute.Store(r)
	}
	return r
}

// route returns the route of a topic with a legal name.
func (s *NonTransactionalSender) route(topic string) *route {
	r := s.knownRoute(topic)
	if r == nil {
		r = s.client.route(topic)
		s.routes.Store(r.topic.Name, r)
	}
	return r
}

func (c *client) route(topic string) *route {
	batchBytes := c.BatchBytes(topic)
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.routes[topic] == nil {
		c.routes[topic] = &route{client: c, settings: c.topics.Watch(topic), batchBytes: batchBytes, topic: core.Topic{Name: topic}}
	}
	return c.routes[topic]
}

// fitBatches keeps new batches within the topic's max.message.bytes. The caller holds the client's lock.
func (r *route) fitBatches() {
	r.topic.BatchBytes = r.batchBytes
	if known := r.settings.Load(); known != nil && known.MaxMessageBytes > 0 {
		r.topic.BatchBytes = min(r.batchBytes, known.MaxMessageBytes)
	}
}

var partitionerCode = usercode.Func{Name: "the partitioner", FatalAs: "partitioner_panicked"}

// place returns the partition for record, or -1 if it has to be parked. If the partitioner
// listens, it is to be asked again with newBatch if the record would begin one.
func (r *route) place(record *Record, newBatch bool) (partition int32, listens bool, err error) {
	layout := r.layout.Load()
	if layout == nil {
		return -1, false, nil
	}
	return r.choose(record, layout, newBatch)
}

func (r *route) choose(record *Record, layout *transport.Layout, newBatch bool) (partition int32, listens bool, err error) {
	r.placing.Lock()
	defer r.placing.Unlock()
	defer partitionerCode.Catch(&err)
	if r.partitioner == nil {
		r.partitioner = r.client.Partitioner(record.Topic)
		r.listener, _ = r.partitioner.(transport.BatchListener)
	}
	if newBatch {
		r.listener.OnNewBatch()
	}
	r.record = *record // which then need not be on the heap
	partition, err = r.partitioner.Partition(&r.record, layout)
	return partition, r.listener != nil, err
}

// keepRoutes looks up the leaders of the topics that need it, and of all topics now and then.
func (c *client) keepRoutes() {
	refresh := time.NewTicker(cmp.Or(c.MetadataAge, core.Never))
	defer refresh.Stop()
	for tries, last := 0, time.Now(); ; last = time.Now() {
		all := false
		select {
		case <-c.stale:
		case <-refresh.C:
			all = true
		case <-c.life.Done():
			return
		}
		if tries++; time.Since(last) > time.Second {
			tries = 1
		}
		var names []string
		c.mu.Lock()
		for name, r := range c.routes {
			if r.topic.Stale || all && r.layout.Load() != nil {
				names, r.topic.Stale = append(names, name), false
			}
		}
		c.mu.Unlock()
		if len(names) > 0 {
			_, _ = c.lookUp(names, c.CreateTopics && !all) // it has told the senders
			wait.Sleep(c.life, kafkaconn.Backoff(tries))
		}
	}
}

// describe is a topics.Describer. It creates no topic.
func (c *client) describe(_ context.Context, names []string) (map[string]topics.Description, error) {
	found, err := c.lookUp(names, false)
	if err != nil {
		return nil, err
	}
	described, existing := map[string]topics.Description{}, []string(nil)
	for name, t := range found {
		if t.Code == 0 {
			existing = append(existing, name)
		} else {
			described[name] = topics.Description{Err: c.Error(t.Code)}
		}
	}
	if len(existing) == 0 {
		return described, nil
	}
	configs, err := c.Configs(existing)
	for name, d := range configs {
		d.Replicas = found[name].Replicas
		configs[name] = d
	}
	maps.Copy(described, configs)
	return described, err
}

func (c *client) foundWeak(topic, weakness string) {
	if handle := c.settings.onWeakTopic; handle != nil {
		_ = usercode.Func{}.Call(func() error { handle(WeakTopic{topic, weakness}); return nil }) // it only stands for a log line
		return
	}
	c.settings.logger.Warn("the failure of one broker can lose acknowledged records of this topic",
		"topic", topic, "reason", weakness, "advice", topics.Advice)
}

// lookUp asks the brokers about topics, and acts on the answer.
func (c *client) lookUp(names []string, create bool) (map[string]transport.Topic, error) {
	answer, err := c.Metadata(names, create)
	if err != nil {
		err = c.trouble(err)
	}
	found := map[string]transport.Topic{}
	for _, t := range answer {
		found[t.Name] = t
	}
	for _, name := range names {
		r := c.route(name)
		switch t, ok := found[name]; {
		case err != nil:
			r.delay(err)
		case !ok, t.Code == 0 && len(t.Leaders) == 0:
			r.delay(c.Error(core.CodeNoLeader))
		case t.Code != 0:
			r.refused(c.Error(t.Code), t.Code == core.CodeUnknownTopic)
		default:
			r.found(t)
		}
	}
	return found, err
}

// writers returns the senders with a record for the topic.
func (r *route) writers() (senders []*NonTransactionalSender) {
	r.client.mu.Lock()
	defer r.client.mu.Unlock()
	for flow, s := range r.client.flows {
		if flow.Writes(&r.topic) {
			senders = append(senders, s)
		}
	}
	return senders
}

func (r *route) fail(cause error) {
	for _, s := range r.writers() {
		s.failUnlessStopped(s.judge(r.topic.Name, -1, cause))
	}
}

// delay notes why the topic's leaders are not known, and has them looked up again if records wait.
func (r *route) delay(cause error) {
	c, waiting := r.client, len(r.writers()) > 0
	c.mu.Lock()
	defer c.mu.Unlock()
	if r.cause, r.causeAt = cause, c.now(); waiting {
		r.topic.Stale = true
		nudge(c.stale)
	}
	r.parked = slices.DeleteFunc(r.parked, func(p parked) bool { return c.flows[p.sender.flow] == nil })
}

func (r *route) refused(cause error, missing bool) {
	r.client.mu.Lock()
	gone := r.missing.Observe(cause, missing)
	r.client.mu.Unlock()
	if gone != nil || r.client.isFatal(cause) {
		r.fail(cmp.Or(gone, cause))
	}
	r.delay(cause)
}

func (r *route) found(t transport.Topic) {
	c := r.client
	r.unparking.Lock()
	defer r.unparking.Unlock()
	if r.topic.Recreated(t.ID) {
		r.fail(fmt.Errorf("%w; the topic was deleted and created again", c.Error(core.CodeUnknownTopicID)))
	}
	layout := r.newLayout(t.Leaders)
	c.mu.Lock()
	defer c.mu.Unlock()
	_ = r.missing.Observe(nil, false)
	c.core.SetLeaders(&r.topic, t.ID, t.Leaders, c.now())
	for len(r.parked) > 0 {
		p := r.parked[0]
		r.parked[0], r.parked = parked{}, r.parked[1:]
		c.mu.Unlock()
		partition, _, err := r.choose(&p.record, layout, false)
		if err != nil {
			p.sender.failUnlessStopped(p.sender.judge(t.Name, -1, err))
		}
		c.mu.Lock()
		r.fitBatches()
		c.core.Place(p.segment, &r.topic, partition, c.now())
	}
	r.layout.Store(layout)
	if partition := r.topic.Leaderless(); partition >= 0 {
		r.cause, r.causeAt = fmt.Errorf("topic %q partition %d: %w", t.Name, partition, c.Error(core.CodeNoLeader)), c.now()
		r.topic.Stale = true
		nudge(c.stale)
	}
	c.pump()
	c.wakeAll()
}

func (r *route) newLayout(leaders []int32) *transport.Layout {
	layout := &transport.Layout{Backlog: func(partition int32) int {
		r.client.mu.Lock()
		defer r.client.mu.Unlock()
		return r.topic.Backlog(partition)
	}}
	for i, leader := range leaders {
		partition := int32(i) //nolint:gosec // a count of partitions
		if layout.All = append(layout.All, partition); leader != core.NoLeader {
			layout.Writable = append(layout.Writable, partition)
		}
	}
	if layout.Writable == nil {
		layout.Writable = layout.All
	}
	return layout
}
