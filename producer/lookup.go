package producer

import (
	"cmp"
	"context"
	"errors"
	"strconv"
	"strings"
	"time"

	"github.com/pawl/pawl/internal/connections/kafkaconn"
	"github.com/pawl/pawl/internal/delivery/core"
	"github.com/pawl/pawl/internal/delivery/transport"
	"github.com/pawl/pawl/internal/usercode"
	"github.com/pawl/pawl/internal/wait"
)

// A client asks about its topics in two loops, so that a broker which ignores the question for
// settings does not hold up the search for a new leader.

const (
	// refreshEvery is the clients' own default for metadata.
	refreshEvery = 5 * time.Minute
	// firstRetry is the pause after the settings could not be read. It doubles up to the time of a refresh.
	firstRetry = 250 * time.Millisecond
	// topicsAtOnce bounds a request for settings.
	topicsAtOnce = 200
	// currentFor is how long a topic's settings count as current enough to refuse a record.
	// Whoever has just raised a limit must not see records refused under the old one.
	currentFor = time.Second
)

// keepLeaders looks up the leaders for which records wait.
func (c *client) keepLeaders() {
	for tries, last := 0, c.now(); c.life.Err() == nil; last = c.now() {
		stale := c.awaitRoutes(c.stale, func(r *route) (due bool) {
			due, r.topic.Stale = r.topic.Stale, false
			return due
		})
		if tries++; c.now()-last > time.Second {
			tries = 1
		}
		c.lookUp(stale, c.CreateTopics)
		wait.Sleep(c.life, kafkaconn.Backoff(tries))
	}
}

// keepSettings reads the partitions and the settings of each topic when they are wanted, and now and
// then after that. It creates no topic.
func (c *client) keepSettings() {
	for c.life.Err() == nil {
		due := c.awaitRoutes(c.unread, func(r *route) bool { return r.dueAt <= c.clock && !r.forget() })
		due = due[:min(len(due), topicsAtOnce)]
		found := c.lookUp(due, false)
		var existing []string
		for i, r := range due {
			if found[i].err == nil {
				existing = append(existing, r.topic.Name)
			}
		}
		var configs map[string]transport.Configs
		var err error
		if existing != nil {
			configs, err = c.Configs(existing, []string{maxMessageBytes, cleanupPolicy, minInSync, uncleanElection})
		}
		for i, r := range due {
			config, answered := configs[r.topic.Name]
			if !answered {
				config.Err = cmp.Or(found[i].err, err, errors.New("the brokers have not described the topic"))
			}
			r.store(found[i], config)
		}
	}
}

// awaitRoutes returns the routes that are due, as soon as there are any. It returns none once life has ended.
func (c *client) awaitRoutes(news <-chan struct{}, due func(*route) bool) (routes []*route) {
	for c.life.Err() == nil {
		c.mu.Lock()
		c.readClock()
		next := refreshEvery
		for _, r := range c.routes {
			if due(r) {
				routes = append(routes, r)
			} else if r.dueAt > c.clock {
				next = min(next, r.dueAt-c.clock)
			}
		}
		c.mu.Unlock()
		if routes != nil {
			return routes
		}
		select {
		case <-news:
		case <-time.After(next):
		case <-c.life.Done():
		}
	}
	return nil
}

// lookUp asks for the partitions of some topics, and acts on the answer. It returns what that says of their settings.
func (c *client) lookUp(routes []*route, create bool) []topicSettings {
	if routes == nil {
		return nil
	}
	names, settings := make([]string, len(routes)), make([]topicSettings, len(routes))
	for i, r := range routes {
		names[i] = r.topic.Name
	}
	described, err := c.Metadata(names, create)
	if err != nil {
		err = c.trouble(err)
	}
	for i, r := range routes {
		t, s := described[r.topic.Name], &settings[i]
		if t.Code == 0 && len(t.Leaders) > 0 {
			s.replicas = t.Replicas
			r.found(t)
		} else {
			s.err = cmp.Or(err, c.Error(cmp.Or(t.Code, core.CodeNoLeader)))
			s.missing = r.notFound(s.err, t.Code)
		}
	}
	return settings
}

// The names of the settings that matter to a sender.
const (
	maxMessageBytes = "max.message.bytes"
	cleanupPolicy   = "cleanup.policy"
	minInSync       = "min.insync.replicas"
	uncleanElection = "unclean.leader.election.enable"
)

const weakTopicAdvice = "give the topic 3 replicas, min.insync.replicas=2 and unclean.leader.election.enable=false"

// topicSettings is what is known of a topic. A zero field is unknown.
type topicSettings struct {
	replicas  int // the fewest that any partition has
	maxBytes  int
	compacted bool
	weakness  string // how an acknowledged record could be lost
	read      bool   // some lookup has succeeded

	// These are about the last lookup.
	at      time.Duration
	err     error
	denied  bool  // the brokers will not show the settings to this user
	missing error // they have said for long enough that there is no such topic
}

func weakness(replicas int, configs map[string]string) string {
	if replicas == 1 {
		return "it has one replica" // the other two settings then make no difference
	}
	var weak []string
	if configs[minInSync] == "1" {
		weak = append(weak, minInSync+" is 1")
	}
	if configs[uncleanElection] == "true" {
		weak = append(weak, uncleanElection+" is true")
	}
	return strings.Join(weak, " and ")
}

// store completes s and keeps it. A failed lookup does not make a weak topic look sound, and does not
// take away the limit that batches are fitted to.
func (r *route) store(s topicSettings, config transport.Configs) {
	c, old := r.client, cmp.Or(r.settings.Load(), &topicSettings{})
	if s.err, s.weakness = config.Err, weakness(s.replicas, config.Values); s.err == nil {
		s.maxBytes, _ = strconv.Atoi(config.Values[maxMessageBytes])
		s.compacted, s.read = strings.Contains(config.Values[cleanupPolicy], "compact"), true
	} else {
		s.maxBytes, s.compacted, s.read, s.weakness = old.maxBytes, old.compacted, old.read, cmp.Or(s.weakness, old.weakness)
		s.denied = c.isFatal(s.err)
	}
	if s.weakness != "" && s.weakness != old.weakness {
		c.foundWeak(WeakTopic{r.topic.Name, s.weakness})
	}
	batchBytes, pause := c.BatchBytes(r.topic.Name), min(cmp.Or(c.MetadataAge, refreshEvery), refreshEvery)

	c.mu.Lock()
	defer c.mu.Unlock()
	if r.failures++; s.err == nil || s.denied {
		r.failures = 0
	} else {
		pause = min(firstRetry<<min(r.failures-1, 12), pause)
	}
	s.at = c.now()
	r.dueAt = s.at + pause
	r.topic.BatchBytes = min(batchBytes, cmp.Or(s.maxBytes, batchBytes)) // which also ends what the core has learnt from a refusal
	r.settings.Store(&s)
	c.wake()
}

func (c *client) foundWeak(weak WeakTopic) {
	if handle := c.settings.onWeakTopic; handle != nil {
		_ = usercode.Func{}.Call(func() error { handle(weak); return nil }) // it only stands for a log line
		return
	}
	c.settings.logger.Warn("the failure of one broker can lose acknowledged records of this topic",
		"topic", weak.Topic, "reason", weak.Reason, "advice", weakTopicAdvice)
}

// current returns settings that are at most currentFor old, and asks for them if need be. It returns nil if ctx
// or the client's patience ends first. Patience counts from the first who asked, so a silent broker costs one wait in all.
func (r *route) current(ctx context.Context) *topicSettings {
	c := r.client
	c.mu.Lock()
	defer c.mu.Unlock()
	now, patience := c.now(), min(3*time.Second, c.settings.deliveryTimeout/4)
	fresh := func() bool { s := r.settings.Load(); return s != nil && s.at >= now-currentFor }
	if !fresh() {
		if r.dueAt != 0 {
			r.dueAt, r.askedAt = 0, now
			nudge(c.unread)
		}
		ctx, cancel := context.WithTimeout(ctx, r.askedAt+patience-now)
		defer cancel()
		c.await(ctx, func() bool { return fresh() || c.life.Err() != nil })
	}
	if !fresh() {
		return nil
	}
	return r.settings.Load()
}
