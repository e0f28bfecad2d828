package pgsource

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/pawl/pawl/pipeline/pgsource/internal/notice"
	"github.com/pawl/pawl/pipeline/pgsource/internal/sqlname"
)

const (
	refreshInterval = 3 * time.Second
	// topicRetry is how often the hook is asked again for a topic that it could not make.
	topicRetry = 30 * time.Second
	// maxGone is how many names are remembered after their tables have gone, in case they come back.
	maxGone = 256
)

// surveyor looks at the catalog every few seconds, and keeps the publication up to date.
//
// A survey that has news waits in a queue, and a signal is written to the log. The follower takes it in when
// that comes by. So a repair begins behind every change that was logged before its cause, however
// far the stream lags, and the facts in a position are never newer than the changes that follow it.
type surveyor struct {
	publisher *publisher
	wake      chan struct{}

	// topics is what Kafka last said, and missing has the hook's failures and when they happened.
	topics  map[string]Topic
	missing map[string]missingTopic

	mu      sync.Mutex
	newest  *survey
	changed chan struct{} // closed when newest is replaced
	queue   []*survey
}

type missingTopic struct {
	cause error
	at    time.Time
}

func newSurveyor(p *publisher, from position) *surveyor {
	return &surveyor{
		publisher: p, wake: make(chan struct{}, 1), changed: make(chan struct{}),
		topics: map[string]Topic{}, missing: map[string]missingTopic{},
		newest: &survey{facts: from.Tables.byName, secrets: from.secrets, horizon: from.Horizon},
	}
}

// latest returns the newest survey, which may be ahead of the log.
func (v *surveyor) latest() *survey {
	v.mu.Lock()
	defer v.mu.Unlock()
	return v.newest
}

// hurry asks for a survey now, with a signal even if it has no news.
func (v *surveyor) hurry() {
	select {
	case v.wake <- struct{}{}:
	default:
	}
}

// awaitAfter returns a survey that began after lsn, and waits for one if need be.
func (v *surveyor) awaitAfter(ctx context.Context, lsn uint64) (*survey, error) {
	for {
		v.mu.Lock()
		s, changed := v.newest, v.changed
		v.mu.Unlock()
		if s.began > lsn {
			return s, nil
		}
		v.hurry()
		select {
		case <-changed:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

// next returns the oldest survey that the follower has yet to take in, or nil.
func (v *surveyor) next() *survey {
	v.mu.Lock()
	defer v.mu.Unlock()
	if len(v.queue) == 0 {
		return nil
	}
	return v.queue[0]
}

// adopted says that the follower has taken that one in.
func (v *surveyor) adopted() {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.queue[0], v.queue = nil, v.queue[1:]
}

// horizon returns the newest survey's, if the follower has all its news.
func (v *surveyor) horizon() uint64 {
	v.mu.Lock()
	defer v.mu.Unlock()
	if len(v.queue) > 0 {
		return 0
	}
	return v.newest.horizon
}

func (v *surveyor) share(s *survey) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if s.signal != "" {
		v.queue = append(v.queue, s)
	}
	close(v.changed)
	v.newest, v.changed = s, make(chan struct{})
}

// start makes the attempt's first survey, before the stream starts.
func (v *surveyor) start(ctx context.Context, firstStart bool) error {
	p, last := v.publisher, v.newest
	s, err := p.readSurvey(ctx, last)
	if err == nil {
		err = s.refusal(last.facts, p.facts.database, firstStart)
	}
	if err == nil {
		err = v.prepareTopics(ctx, s, true, firstStart)
	}
	if err == nil {
		err = p.create(ctx)
	}
	if err == nil {
		s, err = v.publish(ctx, s, last, firstStart)
	}
	if err != nil {
		return err
	}
	if len(s.tables) == 0 {
		p.warn("there is no table to capture yet", "database", p.facts.database)
	}
	s.signal = rand.Text()
	v.share(s)
	return nil
}

// refusal returns what keeps a stream from starting. Once it has run, only a name that never had a table does.
func (s *survey) refusal(known map[string]*notice.Facts, database string, firstStart bool) error {
	var refusals []string
	for _, name := range s.plan.missing {
		if !slices.ContainsFunc(slices.Collect(maps.Keys(known)), name.Displayed) {
			refusals = append(refusals, fmt.Sprintf("table %s does not exist in database %s; create it, or correct its name;", name, database))
		}
	}
	if firstStart {
		refusals = append(refusals, s.plan.refusals...)
		for _, c := range s.plan.tables {
			if c.muted {
				refusals = append(refusals, strings.TrimPrefix(c.obstacles[len(c.obstacles)-1].Reason, ErrSetup.Error()+": "))
			}
		}
	}
	if len(refusals) > 0 {
		return setupErrorf("%s", firstFew(slices.Compact(refusals), strings.TrimSpace))
	}
	return nil
}

// run signals the first survey, and goes on looking until ctx ends.
func (v *surveyor) run(ctx context.Context) error {
	for s, pause := v.latest(), refreshInterval; ; {
		if s != nil && s.signal != "" {
			if _, err := signal(ctx, v.publisher.db, v.publisher.slot, signalSurvey, s.signal); err != nil {
				return err
			}
		}
		asked := false
		select {
		case <-v.wake:
			asked = true
		case <-time.After(pause):
		case <-ctx.Done():
			return nil
		}
		began := time.Now()
		var err error
		if s, err = v.look(ctx, asked); err != nil && !metDDL(err) {
			return err
		} else if err != nil && asked && sleep(ctx, tickInterval) {
			v.hurry()
		}
		pause = min(max(refreshInterval, 50*time.Since(began)), 10*refreshInterval) // a large catalog is read less often
		if len(v.missing)+len(v.publisher.failing) > 0 {
			pause = refreshInterval // the time went on waiting
		}
	}
}

func (v *surveyor) look(ctx context.Context, asked bool) (*survey, error) {
	p, last := v.publisher, v.latest()
	state, err := loadPublication(ctx, p.db, p.publication)
	if err != nil {
		return nil, err
	}
	if state.oid != p.state.oid {
		return nil, gapErrorf("publication %s has been dropped", p.publication)
	}
	p.state = state
	s, err := p.readSurvey(ctx, last)
	if err == nil {
		err = v.prepareTopics(ctx, s, false, false)
	}
	if err == nil {
		s, err = v.publish(ctx, s, last, false)
	}
	if err != nil {
		return nil, err
	}
	same := maps.EqualFunc(s.tables, last.tables, func(a, b *captured) bool {
		return a.table == b.table && a.unreadable == b.unreadable && slices.Equal(a.obstacles, b.obstacles)
	})
	if asked || !same || !reflect.DeepEqual(s.facts, last.facts) {
		s.signal = rand.Text()
	}
	v.share(s)
	return s, nil
}

// publish edits the publications, and returns a survey of the result, with its findings.
func (v *surveyor) publish(ctx context.Context, s, last *survey, firstStart bool) (_ *survey, err error) {
	unedited := s.tables
	if err := v.publisher.apply(ctx, s.plan.edits, firstStart); err != nil {
		return nil, err
	}
	if len(s.plan.edits) > 0 {
		if s, err = v.publisher.readSurvey(ctx, &survey{facts: last.facts, secrets: s.secrets, tables: s.tables}); err != nil {
			return nil, err
		}
	}
	s.facts, s.topics = map[string]*notice.Facts{}, v.topics
	for name, c := range s.tables {
		topic := v.topics[c.route.Topic]
		c.usedTopic = unedited[name] != nil && unedited[name].member.ID == 0 && !topic.isEmpty()
		if m, missing := v.missing[c.route.Topic]; missing && !c.route.Events {
			c.obstruct("topic_missing", true, "topic %s does not exist; create it, or pass --create-topics", c.route.Topic)
			v.publisher.warn("a topic is missing", "error", m.cause)
		} else if topic.Compacted && c.means.Keyless && c.means.Limit == "" {
			c.obstruct(notice.NoKey, true, "it has no key, and topic %s is compacted; run: ALTER TABLE %s ADD PRIMARY KEY (…);", c.route.Topic, c.quoted())
		}
		s.facts[name], c.finding = notice.Look(last.facts[name], c.forNotice(topic, !v.publisher.state.truncates, last.horizon), func(l notice.Leaf, nulls []string) bool {
			return v.sameRows(ctx, c, l, nulls, s, last)
		})
		if had := s.facts[name].TopicPartitions; topic.Partitions > had && !c.means.Keyless && c.means.Limit == "" {
			c.obstruct("topic_partitions", false, "topic %s has gained partitions, so a key's records can lie in two, with no order between them; "+
				"delete the topic and create it again; or, if consumers go by source.lsn, run: pawl cdc accept %s", c.route.Topic, name)
		}
	}
	v.keepGone(s, last)
	return s, nil
}

// keepGone keeps the facts of names that have no table any more. The log may still have their changes.
func (v *surveyor) keepGone(s, last *survey) {
	var gone []string
	for name, f := range last.facts {
		if s.tables[name] != nil {
			continue
		}
		if f.Gone == 0 {
			f = &notice.Facts{OID: f.OID, Key: f.Key, Unsent: f.Unsent, TopicID: f.TopicID, TopicPartitions: f.TopicPartitions, Gone: s.began}
		}
		s.facts[name], gone = f, append(gone, name)
		for _, named := range s.plan.missing {
			if i := slices.IndexFunc(s.inventory.tables, func(c candidate) bool { return c.OID == f.OID }); i >= 0 && named.Displayed(name) {
				s.tables[name] = new(captured)
				s.tables[name].obstruct("renamed", true, "it has been renamed to %s, and no table has its name; correct --tables", s.inventory.tables[i].String())
			}
		}
	}
	slices.SortFunc(gone, func(a, b string) int { return cmp.Or(cmp.Compare(s.facts[b].Gone, s.facts[a].Gone), cmp.Compare(a, b)) })
	for _, name := range gone[min(len(gone), maxGone):] {
		delete(s.facts, name)
	}
}

// sameRows looks for proof that a leaf's new file has the rows of its old one. VACUUM FULL and CLUSTER keep
// each row's transaction id, where a TRUNCATE or an ALTER leaves no row from before the last look. pg_repack
// fills a table of its own first, and then gives its file to the leaf.
func (v *surveyor) sameRows(ctx context.Context, c *captured, l notice.Leaf, nulls []string, s, last *survey) (same bool) {
	if nulls == nil && slices.ContainsFunc(last.inventory.tables, func(t candidate) bool { return t.File == l.File && t.Schema == "repack" }) {
		return true
	}
	leaf := c.leaves[slices.IndexFunc(c.leaves, func(leaf candidate) bool { return leaf.OID == l.OID })]
	values := "NULL"
	for _, name := range nulls {
		values += ", " + sqlname.Quote(name)
	}
	if s.horizon-last.horizon < 1<<30 {
		_ = v.publisher.db.scan(ctx, "look for an old row", `SELECT EXISTS (SELECT FROM (SELECT xmin, tableoid, num_nonnulls(`+values+`) FROM ONLY `+leaf.quoted()+
			` LIMIT 10000) s WHERE age(xmin) > age($1::xid) AND tableoid = $2 AND num_nonnulls = 0)`, []any{uint32(last.horizon), l.OID}, &same) // an error is no proof
	}
	return same
}
