//go:build e2e && unix

package cdc

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/IBM/sarama"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pawl/pawl/checkpoint"
	"github.com/pawl/pawl/pipeline/pgsource"
	"github.com/pawl/pawl/producer"
)

// startAnew is what follows a lost slot.
func (s *stream) startAnew() *stream {
	s.stop()
	_, err := pgsource.Drop(s.t.Context(), s.config(), pgsource.WithSlot(s.slot))
	require.NoError(s.t, err)
	require.NoError(s.t, checkpoint.NewRegistry(s.store).Remove(s.t.Context(), "cdc"))
	return s.start()
}

func (s *stream) requestRepair(table string) {
	require.NoError(s.t, pgsource.RequestRepair(s.t.Context(), s.config(), []pgsource.TableName{{Schema: "public", Name: table}}, pgsource.WithSlot(s.slot)))
}

func TestAnArchiveKeepsItsTruncatedRowsForAsLongAsItIsOne(t *testing.T) {
	t.Parallel()
	s := newStream(newDatabase(t, createT), pgsource.WithoutTruncateDeletes()).start().settle()
	archive := s.rowsOf("t")
	s.exec(`TRUNCATE t`)
	s.look().startAnew().settle()
	require.Equal(t, archive, s.replayed("t"), "after a new start")
	s.awaitOutOfSync("t", "cannot_delete")

	s.requestRepair("t")
	s.look().settle().awaitOutOfSync("t", "")
	require.Equal(t, archive, s.replayed("t"), "after a repair")

	s.stop()
	s.options = nil
	s.requestRepair("t")
	s.start().requireInSync("t", "t")
	s.exec(`INSERT INTO t VALUES (1, 1)`, `TRUNCATE t`)
	s.requireInSync("t", "t")
}

func TestARepairThatAPersonStartsDeletesTheTruncatedRowsOfADroppedPartition(t *testing.T) {
	t.Parallel()
	for name, option := range map[string]pgsource.Option{"deletes": pgsource.WithManualDeletes(), "repairs": pgsource.WithManualRepair("t")} {
		t.Run("manual "+name, func(t *testing.T) {
			t.Parallel()
			s := newStream(newDatabase(t, createParts), option).start().settle()
			s.exec(`TRUNCATE t`, `DROP TABLE low`)
			s.look().settle().awaitOutOfSync("t", "manual_repair")
			s.stop()
			s.requestRepair("t")
			s.start().requireInSync("t", "t")
			assert.NotContains(t, s.status().Position, "emptied")
		})
	}
}

func TestANewTableTakesTheRowsOfDroppedPartitionsThatASweepHasPassed(t *testing.T) {
	t.Parallel()
	s := newStream(newDatabase(t, createParts)).start().settle()
	s.exec(`DROP TABLE low`, `TRUNCATE high`)
	s.look().settle().exec(`DROP TABLE t;` + strings.ReplaceAll(createOther, " n ", " t "))
	s.requireInSync("t", "t")
}

func TestANewPartitionTakesThePlaceOfOneThatAnEarlierStreamSawDropped(t *testing.T) {
	t.Parallel()
	for name, arrive := range map[string]string{
		"attached": `CREATE TABLE n (LIKE t INCLUDING ALL); INSERT INTO n VALUES (2, 0); ALTER TABLE t ATTACH PARTITION n FOR VALUES FROM (0) TO (10)`,
		"created":  `CREATE TABLE n PARTITION OF t FOR VALUES FROM (-5) TO (10)`,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newStream(newDatabase(t, createParts)).start().settle()
			all := s.rowsOf("t")
			s.exec(`DROP TABLE low`)
			s.look().startAnew().settle().exec(`CREATE TABLE next PARTITION OF t FOR VALUES FROM (100) TO (200)`)
			require.Equal(t, all, s.look().settle().replayed("t"), "a dropped partition is retention")
			s.exec(arrive)
			s.requireInSync("t", "t")

			read := s.read.Load()
			s.exec(`CREATE TABLE last PARTITION OF t FOR VALUES FROM (200) TO (300)`)
			assert.Equal(t, read, s.look().settle().read.Load(), "with no such rows left, a new partition costs nothing")
		})
	}
}

func TestAComparisonThatCannotEndHoldsUpNoOtherTable(t *testing.T) {
	t.Parallel()
	s := newStream(newDatabase(t, createT, createOther)).start().settle()
	s.stop()
	s.exec(`ALTER TABLE t ALTER v TYPE int USING v * 100`)
	open := s.begin(`LOCK t`)
	s.start().look()
	_, err := open.Exec(`TRUNCATE t; ALTER TABLE t RENAME TO u`)
	require.NoError(t, err)
	require.NoError(t, open.Commit())
	s.exec(`TRUNCATE n`)
	s.requireInSync("n", "n")
	assert.Empty(t, s.replayed("t"))
}

func TestALaterRepairDoesNotHideKeysThatHaveExpired(t *testing.T) {
	t.Parallel()
	s := newStream(newDatabase(t, createT))
	s.expired = 5
	s.start().settle().exec(`TRUNCATE t`)
	s.awaitOutOfSync("t", "topic_expired")
	s.exec(`ALTER TABLE t ADD w int DEFAULT 7`)
	require.NotEmpty(t, s.look().settle().verify()[0].OutOfSync)

	require.NoError(t, pgsource.Accept(t.Context(), s.config(), []string{"t"}, pgsource.WithSlot(s.slot)))
	s.exec(`TRUNCATE t`)
	assert.Empty(t, s.look().settle().verify()[0].OutOfSync, "no more keys have expired")
}

func TestAStoreThatLosesATruncateLeavesNoTableWrongInSilence(t *testing.T) {
	t.Parallel()
	db := newDatabase(t, createT, createOther, `CREATE TABLE keyless AS SELECT 1 AS n`)
	s := newStream(db, pgsource.WithManualRepair("t", "n")).start().settle()
	old, err := checkpoint.NewRegistry(s.store).Get(t.Context(), "cdc")
	require.NoError(t, err)
	s.exec(`TRUNCATE t, keyless`)
	s.look().look().stop()
	require.NoError(t, checkpoint.NewRegistry(s.store).Reset(context.Background(), old.Stream, old.Position))
	var states []string
	for _, c := range s.start().look().settle().verify() {
		states = append(states, fmt.Sprint(c.Table.Name, " ", c.OutOfSync != ""))
	}
	assert.Equal(t, []string{"keyless true", "n false", "t true"}, states)
}

func TestASnapshotIsNotBegunAgainForAPartitionThatComesOrIsTruncated(t *testing.T) {
	t.Parallel()
	s := newStream(newDatabase(t, createParts, `ALTER TABLE t ADD big text; CREATE TABLE most PARTITION OF t FOR VALUES FROM (100) TO (2000);
		INSERT INTO t SELECT i, i, repeat('x', 9000) FROM generate_series(100, 1999) i`))
	var noticed atomic.Bool
	s.before = func(context.Context, *pgsource.Change) error {
		if !noticed.Load() { // a gate would hold up the look too
			time.Sleep(5 * time.Millisecond)
		}
		return nil
	}
	s.start().await(1)
	s.exec(`TRUNCATE low; CREATE TABLE n (LIKE t INCLUDING ALL); INSERT INTO n VALUES (-5, 0); ALTER TABLE t ATTACH PARTITION n FOR VALUES FROM (-9) TO (0)`)
	s.look()
	noticed.Store(true)
	s.settle().requireInSync("t", "t")
	assert.Len(t, s.topic("p.public.t"), 1920+9+1)
}

func TestADeadLetterPutsItsTableOutOfSyncAndARepairKeepsItsRow(t *testing.T) {
	t.Parallel()
	for name, bad := range map[string]string{"the format": `'bad'`, "the sender": `repeat('x', 2000000)`, "the broker": `'refused'`} {
		t.Run("refused by "+name, func(t *testing.T) {
			t.Parallel()
			s := newStream(newDatabase(t, createT, createOther, `ALTER TABLE t ALTER v TYPE text`))
			s.deadLetters = make(chan []byte, 10)
			s.before = func(_ context.Context, c *pgsource.Change) error {
				if c.After != nil && string(c.After[1].Text) == "bad" {
					c.Reject(errors.New("the format cannot hold it"))
				}
				return nil
			}
			s.kafka.FailRecords(func(r producer.Record) error {
				if bytes.Contains(r.Value, []byte("refused")) {
					return sarama.ErrMessageSizeTooLarge
				}
				return nil
			})
			before := s.start().settle().rowsOf("t")
			s.exec(`UPDATE t SET v = ` + bad + ` WHERE id = 1`)
			assert.Contains(t, s.awaitOutOfSync("t", "dead_letter"), "pawl cdc snapshot public.t")
			assert.Len(t, s.status().Source.OutOfSync, 1)

			s.stop()
			s.requestRepair("t")
			s.start().look().settle().awaitOutOfSync("t", "dead_letter")
			assert.Equal(t, before, s.replayed("t"), "the row's last record stays")
			assert.Len(t, s.topic("p.public.t"), 20+19, "the other rows come again, once")

			s.exec(`UPDATE t SET v = 'good' WHERE id = 1`)
			s.requestRepair("t")
			s.requireInSync("t", "t")
		})
	}
}

func TestADeadLetterOutlastsACrashAfterACheckpointThatKnowsNothingOfIt(t *testing.T) {
	t.Parallel()
	s := newStream(newDatabase(t, createT, createOther))
	letters := make(chan []byte, 10)
	s.deadLetters = letters
	g := s.holdAt(func(c *pgsource.Change) bool { return c.Op == pgsource.OpDelete })
	hold := s.before
	s.before = func(ctx context.Context, c *pgsource.Change) error {
		if c.Op != pgsource.OpUpdate {
			return hold(ctx, c)
		}
		c.Reject(errors.New("the format cannot hold it"))
		// The delete comes before the dead letter's signal in the log, and so late that a mark is due before it.
		_, err := s.Exec(`SELECT pg_sleep(0.2); DELETE FROM n WHERE id = 15`)
		return err
	}
	before := s.start().settle().rowsOf("t")
	updated := s.text(`UPDATE t SET v = 0 WHERE id = 1 RETURNING pg_current_wal_insert_lsn()`)
	g.wait(t)
	s.until("the checkpoint passes the dead letter", func() bool {
		lsn, rest, _ := strings.Cut(s.status().Position, " ")
		return strings.Contains(rest, `"partial"`) || s.holds(`$1::pg_lsn > $2::pg_lsn`, lsn, updated)
	})
	require.NotContains(t, s.status().Position, "dead_letter")
	s.store.FailWrites(errors.New("the process has crashed"))
	s.cancel()
	close(g.open)
	require.Error(t, <-s.done)
	s.store.FailWrites(nil)

	s.start().awaitOutOfSync("t", "dead_letter")
	assert.Len(t, letters, 1, "the change has not come again")
	assert.Equal(t, before, s.replayed("t"))
}

func TestAValueThatCouldNotBeFetchedIsSentLater(t *testing.T) {
	t.Parallel()
	s := newStream(newDatabase(t, createDocuments, fillDocuments(1), createItems))
	s.before = func(_ context.Context, c *pgsource.Change) (err error) {
		switch c.Op { //nolint:exhaustive // the column has another name just while the update is handled
		case pgsource.OpInsert:
			_, err = s.Exec(`ALTER TABLE docs RENAME big TO other`)
		case pgsource.OpUpdate:
			_, err = s.Exec(`ALTER TABLE docs RENAME other TO big`)
		}
		return err
	}
	s.start().settle().exec(`INSERT INTO items VALUES (1, 0); UPDATE docs SET v = 1`)
	s.await(3)
	s.requireInSync("docs", "docs")
}

func TestChangesFollowARenamedSchema(t *testing.T) {
	t.Parallel()
	s := newStream(newDatabase(t, `CREATE SCHEMA a; CREATE TABLE a.t (id int PRIMARY KEY)`)).start().settle()
	s.exec(`INSERT INTO a.t VALUES (1)`, `ALTER SCHEMA a RENAME TO b`)
	s.look().settle().exec(`INSERT INTO b.t VALUES (2)`)
	s.look().settle().expect(`p.a.t c {"id":1}`, `p.b.t r {"id":1}`, `p.b.t c {"id":2}`)
}

func TestManualDeletesWaitForAPersonOnlyIfThereAreAny(t *testing.T) {
	t.Parallel()
	s := newStream(newDatabase(t, createT), pgsource.WithManualDeletes()).start().settle()
	s.startAnew().settle().requireInSync("t", "t")

	before := s.rowsOf("t")
	s.exec(`TRUNCATE t`)
	s.awaitOutOfSync("t", "manual_repair")
	require.Equal(t, before, s.replayed("t"))
	require.NoError(t, pgsource.RequestSnapshot(t.Context(), s.config(), []string{"t"}, pgsource.WithSlot(s.slot)))
	s.requireInSync("t", "t")
}
