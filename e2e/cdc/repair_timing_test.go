//go:build e2e && unix

package cdc

import (
	"context"
	"math"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pawl/pawl/pipeline/pgsource"
	"github.com/pawl/pawl/pipeline/pgsource/pgformat"
	"github.com/pawl/pawl/producer"
)

func TestADeletesLSNIsBelowThatOfAnInsertThatWasOpen(t *testing.T) {
	t.Parallel()
	s := newStream(newDatabase(t, createT))
	lsns := map[pgsource.Op]uint64{}
	s.before = func(_ context.Context, c *pgsource.Change) error { lsns[c.Op] = c.LSN; return nil }
	s.format.Delete = func(_ context.Context, c *pgsource.Change, last *producer.Record, send func(producer.Record) error) error {
		lsns[c.Op] = c.LSN
		return send(producer.Record{Topic: last.Topic, Key: last.Key})
	}
	s.start().settle().stop()
	s.exec(`TRUNCATE t`)
	open := s.begin(`INSERT INTO t VALUES (1, 0)`)
	s.start().look().settle()
	require.NoError(t, open.Commit())
	s.look().stop()
	assert.Positive(t, lsns[pgsource.OpDelete])
	assert.Less(t, lsns[pgsource.OpDelete], lsns[pgsource.OpInsert])
}

func TestATopicWithTheLSNsOfAnotherServerIsOutOfSync(t *testing.T) {
	t.Parallel()
	s := newStream(newDatabase(t, createT))
	s.format.Parse = func(_ context.Context, r *producer.Record) (pgsource.Parsed, error) {
		return pgsource.Parsed{Row: r.Value, LSN: math.MaxInt64}, nil
	}
	s.start().settle().startAnew().awaitOutOfSync("t", "lsn_went_back")
}

func TestATruncateDeletesARowThatKafkaHadYetToAcknowledge(t *testing.T) {
	t.Parallel()
	s := newStream(newDatabase(t, createItems)).start().settle()
	s.kafka.FailRecords(func(producer.Record) error { time.Sleep(300 * time.Millisecond); return nil })
	s.exec(`INSERT INTO items VALUES (1, 0); TRUNCATE items`)
	s.requireInSync("items", "items")
}

func TestAMigrationInTheMiddleOfASnapshotHasTheFirstRowsSentAgain(t *testing.T) {
	t.Parallel()
	s := newStream(newDatabase(t, createT, `INSERT INTO t SELECT i, i FROM generate_series(21, 300) i`))
	s.stopAfterAChunk()
	s.exec(`ALTER TABLE t ADD w int DEFAULT 7`)
	s.start().requireInSync("t", "t")
}

func TestAFetchedValueIsNotUsedForALaterChange(t *testing.T) {
	t.Parallel()
	s := newStream(newDatabase(t, createDocuments, fillDocuments(1))).start().settle()
	s.exec(`UPDATE docs SET v = 1`)
	s.await(2)
	s.exec(`UPDATE docs SET big = upper(big); UPDATE docs SET v = 2`)
	s.requireInSync("docs", "docs")
}

func TestAColumnThatIsGeneratedFromAnExcludedOneStaysOutBeforeAnyLook(t *testing.T) {
	t.Parallel()
	s := newStream(newDatabase(t, `CREATE TABLE users (id int PRIMARY KEY, pin text)`), pgsource.WithoutColumns("users.pin")).start().settle()
	s.exec(`ALTER TABLE users ADD loud text GENERATED ALWAYS AS (upper(pin)) STORED; INSERT INTO users VALUES (1, 'hidden')`)
	s.expectFirst(`users c {"id":1}`)
}

func TestVerifyTakesNothingThatTheStreamIsAboutToSendForADifference(t *testing.T) {
	t.Parallel()
	for name, harm := range map[string]string{"a change": `UPDATE t SET v = 0`, "a repair": `ALTER TABLE t ALTER v TYPE int USING v * 100`} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newStream(newDatabase(t, createT))
			var described atomic.Int32 // Verify asks where the topic ends before it reads the table, and again after that
			g := s.holdAt(func(*pgsource.Change) bool { return described.Load() > 0 })
			release := sync.OnceFunc(func() { close(g.open) })
			s.start().settle()
			topics := s.topics()
			topics.Describe = func(ctx context.Context, names []string, offsets bool) (map[string]pgsource.Topic, error) {
				if described.Add(1) == 1 {
					s.exec(harm)
				} else {
					defer release()
				}
				return s.topics().Describe(ctx, names, offsets)
			}
			all, err := pgsource.Verify(t.Context(), s.config(), pgformat.PlainFormat("p"), topics, func(context.Context) (string, error) {
				if described.Load() > 0 && strings.HasPrefix(harm, "UPDATE") {
					release()
				}
				return s.storedPosition(), nil
			}, pgsource.WithSlot(s.slot))
			require.NoError(t, err)
			require.Len(t, all, 1)
			assert.Zero(t, all[0].Missing+all[0].Stale+all[0].Extra, "%+v", all[0])
		})
	}
}
