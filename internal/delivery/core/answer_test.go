package core

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pawl/pawl/internal/delivery/batch"
	"github.com/pawl/pawl/internal/delivery/ledger"
)

const codeNotLeader, codeDenied = 6, 29

// reply answers the request that is due at now. It returns the producer under which that went.
func (c onePartition) reply(t *testing.T, code int16, now Time) (batch.Producer, []Event) {
	t.Helper()
	c.Flush()
	r := c.Next(now)
	require.NotNil(t, r)
	return r.Batches[0].Producer, c.Answer(r, Response{Results: []Result{{Answered: true, Code: code}}}, now, nil)
}

// A cluster's first producer has the id 0.
func TestProducerThatAnOldBrokerHasForgottenStartsAnewOnce(t *testing.T) {
	c, f := newOnePartition(), NewFlow(ledger.New())
	c.add(f, "first")
	c.reply(t, 0, 0)
	c.add(f, "second")
	producer, events := c.reply(t, codeUnknownProducer, 0)
	assert.Equal(t, batch.Producer{Sequence: 1}, producer)
	assert.Empty(t, events)

	producer, events = c.reply(t, codeUnknownProducer, 0)
	assert.Equal(t, batch.Producer{Epoch: 1}, producer)
	require.Len(t, events, 1)
	assert.Equal(t, Failed, events[0].Kind)
}

func TestForgottenTopicOfTheFirstProducerComesBackUnderANewEpoch(t *testing.T) {
	c, f := newOnePartition(), NewFlow(ledger.New())
	c.add(f, "first")
	assert.False(t, c.Forget(c.topic), "queued")
	c.Flush()
	r := c.Next(0)
	assert.False(t, c.Forget(c.topic), "under way")
	c.Answer(r, Response{Results: []Result{{Answered: true}}}, 0, nil)
	require.True(t, c.Forget(c.topic))

	c.topic = &Topic{Name: "t", BatchBytes: 1 << 20}
	c.SetLeaders(c.topic, [16]byte{}, []int32{0}, 0)
	c.add(f, "second")
	producer, _ := c.reply(t, 0, 0)
	assert.Equal(t, batch.Producer{Epoch: 1}, producer)
}

func TestFlowsThatShareABatchGetTheirOwnOffsets(t *testing.T) {
	for first, second := range map[int64]int64{0: 1, 40: 41, -1: -1} {
		c := newOnePartition()
		c.add(NewFlow(ledger.New()), "a")
		c.add(NewFlow(ledger.New()), "b")
		c.Flush()
		events := c.Answer(c.Next(0), Response{Results: []Result{{Answered: true, Offset: first}}}, 0, nil)
		require.Len(t, events, 2)
		assert.Equal(t, []int64{first, second}, []int64{events[0].Offset, events[1].Offset})
	}
}

func TestFailureOfASharedBatchIsNotBlamedOnItsFirstFlow(t *testing.T) {
	c := newOnePartition()
	c.add(NewFlow(ledger.New()), "a")
	c.add(NewFlow(ledger.New()), "b")
	_, events := c.reply(t, codeDenied, 0)
	assert.Empty(t, events)
}

func TestRefusalsInARowAreCounted(t *testing.T) {
	c, f := newOnePartition(), NewFlow(ledger.New())
	var streaks []int
	for _, code := range []int16{codeInvalidRecord, codeInvalidRecord, 0, codeInvalidRecord} {
		c.add(f, "v")
		_, events := c.reply(t, code, 0)
		if streaks = append(streaks, events[0].Streak); code != 0 {
			c.Excuse(f)
		}
	}
	assert.Equal(t, []int{1, 2, 0, 1}, streaks)
}

func TestFlowIsInDoubtWhileARecordMayLand(t *testing.T) {
	for name, test := range map[string]struct {
		meanwhile func(onePartition)
		want      bool
	}{
		"never sent": {func(onePartition) {}, false},
		"under way":  {func(c onePartition) { c.Next(0) }, true},
		"unanswered": {func(c onePartition) { c.Answer(c.Next(0), Response{}, 0, nil) }, true},
		"sent back":  {func(c onePartition) { c.reply(t, codeNotLeader, 0) }, false},
		"delivered":  {func(c onePartition) { c.reply(t, 0, 0) }, false},
	} {
		c, f := newOnePartition(), NewFlow(ledger.New())
		c.add(f, "v")
		assert.True(t, f.InDoubt(), name)
		c.Flush()
		test.meanwhile(c)
		c.Drop(f)
		assert.Equal(t, test.want, f.InDoubt(), name)
	}
}

func TestRetriesBackOffAndFollowTheLeaderAndLeaveNothingCounted(t *testing.T) {
	c, f := newOnePartition(), NewFlow(ledger.New())
	c.add(f, "v")
	now := time.Second
	for _, pause := range []time.Duration{10 * time.Millisecond, 20 * time.Millisecond} {
		c.reply(t, codeNotLeader, now)
		assert.Nil(t, c.Next(now))
		now += pause
		assert.Equal(t, now, c.Wake())
	}
	c.SetLeaders(c.topic, [16]byte{}, []int32{1}, now)
	r := c.Next(now)
	require.NotNil(t, r)
	assert.EqualValues(t, 1, r.Broker)
	c.Answer(r, Response{Results: []Result{{Answered: true}}}, now, nil)

	assert.False(t, c.topic.partitions[0].stuck)
	assert.Zero(t, c.topic.partitions[0].bytes)
	for _, b := range c.brokers {
		assert.Zero(t, [...]int{b.flowing, b.stuck, b.records, b.busy, b.requests, b.sent, b.sentCount, len(b.ready)}, "broker %d", b.id)
	}
	assert.Zero(t, [...]int{c.flows, c.spare, f.bytes})
}

func TestQuotasPauseHoldsTheNextRequestUnlessTheBrokerHasWaited(t *testing.T) {
	for waited, want := range map[bool]Time{false: 12 * time.Second, true: 10 * time.Second} {
		c, f := newOnePartition(), NewFlow(ledger.New())
		c.add(f, "a")
		c.Flush()
		c.Answer(c.Next(0), Response{Results: []Result{{Answered: true}}, Throttle: 2 * time.Second, Waited: waited}, 10*time.Second, nil)
		c.add(f, "b")
		c.Flush()
		assert.Equal(t, want, c.Wake())
		until, total := c.Throttled(time.Minute)
		assert.Equal(t, []Time{want, 2 * time.Second}, []Time{until, total})
	}
}

func TestOnlyAnotherIDMakesAnotherTopic(t *testing.T) {
	none, old, other := [16]byte{}, [16]byte{1}, [16]byte{2}
	assert.False(t, (&Topic{ID: old}).Recreated(old))
	assert.False(t, (&Topic{ID: old}).Recreated(none))
	assert.False(t, (&Topic{ID: none}).Recreated(old))

	c, f := newOnePartition(), NewFlow(ledger.New())
	var producers []batch.Producer
	for _, id := range [][16]byte{old, old, other} {
		c.SetLeaders(c.topic, id, []int32{0}, 0)
		c.add(f, "v")
		producer, _ := c.reply(t, 0, 0)
		producers = append(producers, producer)
	}
	assert.Equal(t, []batch.Producer{{}, {Sequence: 1}, {Epoch: 1}}, producers)
}

func TestFailureOfOneFlowsBatchIsNotSplit(t *testing.T) {
	c, f := newOnePartition(), NewFlow(ledger.New())
	c.add(f, "a")
	c.add(f, "b")
	_, events := c.reply(t, codeDenied, 0)
	require.Len(t, events, 1)
	assert.Equal(t, Failed, events[0].Kind)
}

func TestPartitionThatTheBrokersNoLongerListHasNoLeader(t *testing.T) {
	c := newOnePartition()
	c.add(NewFlow(ledger.New()), "v")
	c.SetLeaders(c.topic, [16]byte{}, nil, 0)
	assert.Equal(t, 0, c.topic.Leaderless())
}
