//go:build e2e

package chaos

import (
	"bytes"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/pawl/pawl/internal/testsupport/kafkatest"
	"github.com/pawl/pawl/internal/testsupport/pawltest"
	"github.com/pawl/pawl/internal/testsupport/pgtest"
)

// capture is a table, and what a consumer of its topic makes of it.
type capture struct {
	table  *table
	verify []string // the command line of "pawl verify cdc"

	latest                map[string]string // each key's value, unless its last record is a tombstone
	deletes, rows         int
	missing, stale, extra []string // keys
}

// newCapture is a pair of "pawl cdc" processes on a database of their own. It takes no first
// snapshot, which would skip a key's earlier records. The migrations bring snapshots about.
func (r *run) newCapture(name string) pipeline {
	url := r.sourceServer.NewDatabase(r)
	t := &table{db: pgtest.Connect(r, url)}
	_, err := t.db.ExecContext(r.ctx, createTables)
	require.NoError(r, err)
	for range 2 * len(r.captures()) { // so that three tables have every migration in two rounds
		t.migrate()
	}
	require.NoError(r, t.runQueued(r.ctx))

	source := []string{"cdc", "--postgres", url, "--tables", "feed", "--topic-prefix", name, "--format", "plain"}
	c := &capture{table: t, latest: map[string]string{}, verify: slices.Concat([]string{"verify"}, source,
		[]string{"--stream", name, "--state", r.storeURL, "--brokers", strings.Join(r.cluster.Addrs(kafkatest.Plaintext), ",")})}
	appendKey := func(to []byte, n int64) []byte {
		return append(pawltest.AppendKey(append(to, `{"key":"`...), n), `"}`...)
	}
	p := r.numbered(name, name+".public.feed", r.store, appendKey, c.consume, t.covers)
	p.args = slices.Concat(source, []string{"--snapshot", "never"}, p.args)
	p.write, p.settled, p.capture = t.write, t.hasCheckpoint, c
	return r.withStandby(name, p)
}

func (r *run) captures() []*stream {
	return slices.DeleteFunc(slices.Clone(r.streams), func(s *stream) bool { return s.capture == nil })
}

// verifyCaptures runs "pawl verify cdc", which also waits for the repairs that are under way.
func (r *run) verifyCaptures() {
	var verifiers []*pawltest.Process
	for _, s := range r.captures() {
		verifiers = append(verifiers, r.command.Start(nil, s.capture.verify...))
	}
	for _, p := range verifiers {
		assert.Zero(r, p.Wait(), "the exit code of pawl verify cdc")
		r.Log(strings.TrimSpace(p.Tail()))
	}
}

// consume applies a record of the topic. It then cuts off the columns of the migrations, which
// leaves a record of the feed. A row that a repair has sent again thus counts as a duplicate.
func (c *capture) consume(r *kgo.Record) (isRow bool) {
	if r.Value == nil {
		c.deletes++
		delete(c.latest, string(r.Key))
		return false
	}
	c.latest[string(r.Key)] = string(r.Value)
	if keyEnd := bytes.Index(r.Value, []byte(`",`)); keyEnd >= 0 {
		r.Value = append(r.Value[:keyEnd], `"}`...)
	}
	return true
}

// compare finds where the consumed topic differs from the table, as PostgreSQL itself writes it in JSON.
func (c *capture) compare(ctx context.Context) error {
	rows, err := c.table.db.QueryContext(ctx, `SELECT '{"key":"' || key || '"}', row_to_json(feed)::text FROM feed`)
	if err != nil {
		return err
	}
	defer rows.Close()
	for ; rows.Next(); c.rows++ {
		var key, row string
		if err := rows.Scan(&key, &row); err != nil {
			return err
		}
		switch value, ok := c.latest[key]; {
		case !ok:
			c.missing = append(c.missing, key)
		case value != row:
			c.stale = append(c.stale, fmt.Sprintf("%s for %s", value, row))
		}
		delete(c.latest, key)
	}
	for key := range c.latest {
		c.extra = append(c.extra, key)
	}
	return rows.Err()
}

func (c *capture) assertEqual(t assert.TestingT, name string) {
	some := func(keys []string) []string { return keys[:min(len(keys), 5)] }
	assert.Empty(t, some(c.missing), "rows that the topic of %s lacks", name)
	assert.Empty(t, some(c.stale), "rows that differ in the topic of %s", name)
	assert.Empty(t, some(c.extra), "keys that only the topic of %s has", name)
	assert.Empty(t, c.table.queued, "statements that never ran on the table of %s", name)
}

func (c *capture) String() string {
	return fmt.Sprintf("the table has %d rows; its topic has %d tombstones, and %d missing, %d stale and %d extra keys",
		c.rows, c.deletes, len(c.missing), len(c.stale), len(c.extra))
}
