package core

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pawl/pawl/internal/delivery/batch"
	"github.com/pawl/pawl/internal/delivery/ledger"
)

func TestAFenceIsSentAgainAfterAnUnknownErrorButNotForEver(t *testing.T) {
	const old = 7
	c, f := newOnePartition(), NewFlow(ledger.New())
	c.Fence(f, old)
	c.add(f, "v")
	var ids []int64
	for now := time.Hour; len(ids) < fenceTries+2; now += time.Minute {
		r := c.Next(now)
		require.NotNil(t, r)
		ids = append(ids, r.Batches[0].Producer.ID)
		c.Answer(r, Response{Results: []Result{{Answered: true, Code: codeUnknown}}}, now, nil)
	}
	assert.Equal(t, []int64{old, old, old, old, old, old, 0}, ids)
}

const codeUnknown = -1

func TestFenceIsSentAgainAfterADenialThatPasses(t *testing.T) {
	const old = 7
	c, f := newOnePartition(), NewFlow(ledger.New())
	c.Fence(f, old)
	c.add(f, "v")
	c.Answer(c.Next(time.Hour), Response{Results: []Result{{Answered: true, Code: codeDenied}}}, time.Hour, nil)
	assert.EqualValues(t, old, c.Next(2 * time.Hour).Batches[0].Producer.ID)
}

func TestAnOutageDoesNotUseUpAFencesTries(t *testing.T) {
	const old = 7
	c, f := newOnePartition(), NewFlow(ledger.New())
	c.Fence(f, old)
	c.add(f, "v")
	now := time.Hour
	for range 2 * fenceTries {
		c.Answer(c.Next(now), Response{}, now, nil)
		now += time.Minute
	}
	c.Answer(c.Next(now), Response{Results: []Result{{Answered: true, Code: codeUnknown}}}, now, nil)
	assert.EqualValues(t, old, c.Next(now + time.Minute).Batches[0].Producer.ID)
}

func TestPartitionThatRefusesOnlyCopiesIsFencedAFewTimes(t *testing.T) {
	const old = 7
	c, f := newOnePartition(), NewFlow(ledger.New())
	c.Fence(f, old)
	for range maxFenceMisses {
		c.add(f, "v")
		copied, _ := c.reply(t, codeInvalidRecord, 0)
		record, _ := c.reply(t, 0, 0)
		assert.Equal(t, []int64{old, 0}, []int64{copied.ID, record.ID})
	}
	c.add(f, "v")
	record, _ := c.reply(t, 0, 0)
	assert.Zero(t, record.ID)
}

func TestEveryFenceHasOneEpochAndIsSentOnce(t *testing.T) {
	for _, code := range []int16{0, codeOutOfOrder, codeDuplicate, codeInvalidEpoch} {
		c, f := newOnePartition(), NewFlow(ledger.New())
		c.cfg.Producer.ID = 7
		for _, id := range []int64{3, 0, 3, -1} {
			c.Fence(f, id)
		}
		c.add(f, "v")
		for _, id := range []int64{3, 0} {
			copied, events := c.reply(t, code, 0)
			assert.Equal(t, batch.Producer{ID: id, Epoch: 16_001}, copied, "a stored id is fenced under this epoch by every release")
			assert.Empty(t, events)
		}
		c.reply(t, 0, 0)
		c.add(f, "w")
		record, _ := c.reply(t, 0, 0)
		assert.EqualValues(t, 1, record.Sequence, "answer %d", code)
	}
}

// The refusal may be that one record's fault, and the next must not land without a fence for it.
func TestRecordBehindOneWhoseCopyWasRefusedIsFencedAgain(t *testing.T) {
	const old = 7
	c := newOneBroker(1, nil)
	c.Fence(c.flow, old)
	c.put(0, 100, 0)
	c.reply(t, codeInvalidRecord, 0)
	c.put(0, 100, 0)
	c.reply(t, 0, 0)
	copied, _ := c.reply(t, 0, 0)
	assert.EqualValues(t, old, copied.ID)
}

func TestRecordDoesNotPassItsFenceInAnotherFlowsBatch(t *testing.T) {
	c, f := newOnePartition(), NewFlow(ledger.New())
	c.cfg.Producer.ID = 7
	c.Fence(f, 0)
	c.add(NewFlow(ledger.New()), "another's")
	c.add(f, "v")
	_, events := c.reply(t, 0, 0)
	assert.Len(t, events, 1)
	copied, _ := c.reply(t, 0, 0)
	assert.Equal(t, batch.Producer{Epoch: fenceEpoch}, copied)
}

func TestFlowStopsFencingOnlyTheIDThatItIsTold(t *testing.T) {
	c := newOneBroker(1, nil)
	c.Fence(c.flow, 7)
	c.Fence(c.flow, 8)
	c.flow.StopFencing(7)
	c.put(0, 100, 0)
	copied, _ := c.reply(t, 0, 0)
	record, _ := c.reply(t, 0, 0)
	assert.Equal(t, []int64{8, 0}, []int64{copied.ID, record.ID})
}
