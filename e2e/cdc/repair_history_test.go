//go:build e2e && unix

package cdc

import (
	"context"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pawl/pawl/checkpoint"
	"github.com/pawl/pawl/pipeline/pgsource"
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

func TestANewTableTakesTheRowsOfDroppedPartitionsThatASweepHasPassed(t *testing.T) {
	t.Parallel()
	s := newStream(newDatabase(t, createParts)).start().settle()
	s.exec(`DROP TABLE low`, `TRUNCATE high`)
	s.look().settle().exec(`DROP TABLE t;` + strings.ReplaceAll(createOther, " n ", " t "))
	s.requireInSync("t", "t")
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
