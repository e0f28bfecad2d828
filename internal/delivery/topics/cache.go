package topics

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/pawl/pawl/internal/connections/kafkaconn"
)

const (
	// refreshEvery is the clients' own default for metadata.
	refreshEvery = 5 * time.Minute
	// firstRetry is the pause after a lookup has failed. It doubles up to refreshEvery.
	firstRetry = 250 * time.Millisecond
	// atOnce bounds the topics in one request.
	atOnce = 200
)

var errUnanswered = errors.New("the brokers have not described the topic")

// Describer asks the brokers about topics. It returns soon after ctx ends.
type Describer func(ctx context.Context, names []string) (map[string]Description, error)

// Cache reads a topic's settings when it is first asked for them, and keeps them
// current.
type Cache struct {
	describe Describer
	patience time.Duration
	onWeak   func(topic, weakness string)
	wake     chan struct{}
	done     chan struct{}

	mu      sync.RWMutex
	entries map[string]*entry
}

type entry struct {
	since  time.Time
	answer atomic.Pointer[Settings] // nil until the first lookup has ended

	// These are under the cache's lock.
	due      time.Time
	failures int
	missing  kafkaconn.MissingTopic
	lookup   *lookup // one that somebody has asked for, or nil
}

// lookup is shared by all who wait for it, so a silent broker costs one wait in all.
type lookup struct {
	done   chan struct{}
	giveUp time.Time
}

// Start returns a cache that runs until life ends. Nobody waits for a lookup for longer
// than patience. onWeak hears when a topic is found to be weak, or weak in another way.
func Start(life context.Context, describe Describer, patience time.Duration, onWeak func(topic, weakness string)) *Cache {
	c := &Cache{
		describe: describe, patience: patience, onWeak: onWeak,
		wake: make(chan struct{}, 1), done: make(chan struct{}), entries: map[string]*entry{},
	}
	go c.run(life)
	return c
}

// Wait returns once the cache has stopped.
func (c *Cache) Wait() { <-c.done }

// Known returns the last answer about topic, or nil if there has been none. It never
// waits, and starts the first lookup. The caller must not change the result.
func (c *Cache) Known(topic string) *Settings {
	return c.entry(topic).answer.Load()
}

// Watch is Known for a caller that asks at each record.
func (c *Cache) Watch(topic string) *atomic.Pointer[Settings] { return &c.entry(topic).answer }

// Recent returns an answer about topic that is at most maxAge old, and asks the brokers
// if it has none. It returns nil if ctx, the cache or its patience ends first.
func (c *Cache) Recent(ctx context.Context, topic string, maxAge time.Duration) *Settings {
	e := c.entry(topic)
	c.mu.Lock()
	if a := e.answer.Load(); a != nil && time.Since(a.at) <= maxAge {
		c.mu.Unlock()
		return a
	}
	l := c.request(e)
	c.mu.Unlock()

	timer := time.NewTimer(time.Until(l.giveUp))
	defer timer.Stop()
	select {
	case <-l.done:
		return e.answer.Load()
	case <-timer.C:
	case <-ctx.Done():
	case <-c.done:
	}
	return nil
}

// Age returns how long ago the cache was first asked about topic.
func (c *Cache) Age(topic string) time.Duration { return time.Since(c.entry(topic).since) }

func (c *Cache) entry(topic string) *entry {
	c.mu.RLock()
	e := c.entries[topic]
	c.mu.RUnlock()
	if e == nil {
		c.mu.Lock()
		if e = c.entries[topic]; e == nil {
			e = &entry{since: time.Now()}
			c.entries[topic] = e
			c.request(e)
		}
		c.mu.Unlock()
	}
	return e
}

// request has e looked up now. The caller holds mu.
func (c *Cache) request(e *entry) *lookup {
	if e.lookup == nil {
		e.lookup, e.due = &lookup{done: make(chan struct{}), giveUp: time.Now().Add(c.patience)}, time.Time{}
		select {
		case c.wake <- struct{}{}:
		default:
		}
	}
	return e.lookup
}

func (c *Cache) run(life context.Context) {
	defer close(c.done)
	for life.Err() == nil {
		names, next := c.due()
		if len(names) == 0 {
			select {
			case <-c.wake:
			case <-time.After(next):
			case <-life.Done():
			}
			continue
		}
		described, err := c.describe(life, names)
		if life.Err() != nil {
			return
		}
		for _, name := range names {
			d, ok := described[name]
			if err != nil {
				d = Description{Err: err}
			} else if !ok {
				d.Err = errUnanswered
			}
			c.store(name, parse(d))
		}
	}
}

// due returns the topics to look up now or, if there are none, the time until the next.
func (c *Cache) due() (names []string, next time.Duration) {
	c.mu.RLock()
	defer c.mu.RUnlock()
	now, next := time.Now(), refreshEvery
	for name, e := range c.entries {
		if wait := e.due.Sub(now); wait > 0 {
			next = min(next, wait)
		} else if names = append(names, name); len(names) == atOnce {
			break
		}
	}
	return names, next
}

// store keeps s as the answer about a topic. A failed lookup does not make a weak topic
// look sound, and does not take away the limit that batches are fitted to.
func (c *Cache) store(name string, s Settings) {
	e := c.entry(name)
	var old Settings
	if a := e.answer.Load(); a != nil {
		old = *a
	}
	if s.Err != nil {
		s.MaxMessageBytes, s.Compacted, s.Read = old.MaxMessageBytes, old.Compacted, old.Read
		if s.Weakness == "" {
			s.Weakness = old.Weakness
		}
	}
	if s.Weakness != "" && s.Weakness != old.Weakness {
		c.onWeak(name, s.Weakness)
	}

	c.mu.Lock()
	defer c.mu.Unlock()
	now, pause := time.Now(), refreshEvery
	if s.Err == nil || s.Denied() {
		e.failures = 0
	} else {
		pause = min(firstRetry<<min(e.failures, 12), pause)
		e.failures++
	}
	e.due, s.Missing = now.Add(pause), e.missing.Observe(s.Err, s.unknownTopic())
	s.at = now
	e.answer.Store(&s)
	if e.lookup != nil {
		close(e.lookup.done)
		e.lookup = nil
	}
}
