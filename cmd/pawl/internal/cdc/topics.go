package cdc

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"time"

	"github.com/pawl/pawl/cmd/pawl/internal/connect"
	"github.com/pawl/pawl/internal/fault"
	"github.com/pawl/pawl/internal/wait"
	"github.com/pawl/pawl/pipeline/pgsource"
	"github.com/pawl/pawl/producer"
)

const (
	topicsTimeout  = time.Minute
	topicsPerBatch = 100 // a controller limits the partitions that one request may create
	// A broker that has just started, or has not heard of a new topic, does not know it for a moment.
	missingPatience, missingPoll = 2 * time.Second, 50 * time.Millisecond
)

// topics sees to it that each topic exists before a record is sent to it. The source
// calls it from one goroutine at a time.
type topics struct {
	creationFlags
	keepAll bool // no topic is compacted
	cluster *connect.Cluster
	reader  pgsource.Topics
	logger  *slog.Logger
	known   map[string]bool // only guard trusts it
}

// ensureFor sees to the tables' topics, whether or not they have been there before.
func (t *topics) ensureFor(ctx context.Context, tables []*pgsource.Table, routeOf func(*pgsource.Table) (pgsource.Route, error)) error {
	clear(t.known)
	compact := map[string]bool{}
	for _, table := range tables {
		if route, err := routeOf(table); err == nil { // the source reports a table that the format refuses
			_, shared := compact[route.Topic]
			compact[route.Topic] = len(table.Key) > 0 && !route.Events && route.Limit == "" && !shared && !t.keepAll
		}
	}
	return t.ensure(ctx, compact)
}

// guard covers the topics that only a row names, as in an outbox.
func (t *topics) guard(encode pgsource.Encoder) pgsource.Encoder {
	// These outlive a call, so that no change costs a closure.
	var (
		callCtx  context.Context
		callSend func(producer.Record) error
	)
	checked := func(r producer.Record) error {
		if !t.known[r.Topic] {
			if err := t.ensure(callCtx, map[string]bool{r.Topic: false}); err != nil {
				return err
			}
		}
		return callSend(r)
	}
	return func(ctx context.Context, c *pgsource.Change, send func(producer.Record) error) error {
		callCtx, callSend = ctx, send
		return encode(ctx, c, checked)
	}
}

// ensure takes topics, and for each whether it is to be compacted. It leaves out illegal names:
// the sender refuses their records as bad ones.
func (t *topics) ensure(ctx context.Context, compact map[string]bool) error {
	names := slices.DeleteFunc(slices.Sorted(maps.Keys(compact)), func(name string) bool { return connect.CheckTopic("", name) != nil })
	for batch := range slices.Chunk(names, topicsPerBatch) {
		if err := t.ensureBatch(ctx, batch, compact); err != nil {
			return fault.JudgeEOF(nil, err)
		}
		for _, name := range batch {
			t.known[name] = true
		}
	}
	return nil
}

func (t *topics) ensureBatch(ctx context.Context, names []string, compact map[string]bool) error {
	ctx, cancel := context.WithTimeout(ctx, topicsTimeout)
	defer cancel()
	for began, created := time.Now(), false; ; {
		found, err := t.reader.Describe(ctx, names, false)
		missing := slices.DeleteFunc(slices.Clone(names), func(name string) bool { return found[name].Partitions > 0 })
		switch {
		case err != nil || len(missing) == 0:
			return err
		case t.create && !created:
			if created, err = true, t.createAll(ctx, missing, compact); err != nil {
				return err
			}
			continue
		case !t.create && time.Since(began) > missingPatience:
			return fault.Fatal("missing_topic", fmt.Errorf("topic %s does not exist%s; create it, or pass --create-topics", missing[0], andMore(missing)))
		}
		if !wait.Sleep(ctx, missingPoll) {
			return fault.Unavailable("missing_topic", fmt.Errorf("topic %s has not reached the brokers: %w", missing[0], ctx.Err()))
		}
	}
}

func andMore(missing []string) string {
	if len(missing) == 1 {
		return ""
	}
	return fmt.Sprintf(", nor do at least %d more", len(missing)-1)
}
