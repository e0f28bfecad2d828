package core

import (
	"math"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pawl/pawl/internal/delivery/batch"
	"github.com/pawl/pawl/internal/delivery/ledger"
)

// oneBroker is a core with one flow, and a topic whose partitions have one leader.
type oneBroker struct {
	onePartition
	flow *Flow
}

func newOneBroker(partitions int, change func(*Config)) oneBroker {
	cfg := Config{DeliveryTimeout: 2 * time.Hour, RequestBytes: 1 << 20, Linger: time.Second}
	if change != nil {
		change(&cfg)
	}
	c := oneBroker{onePartition{New(cfg), &Topic{Name: "t", BatchBytes: 1 << 20}}, NewFlow(ledger.New())}
	c.SetLeaders(c.topic, [16]byte{}, make([]int32, partitions), 0)
	return c
}

// put adds a record that would make a batch of size bytes by itself.
func (c oneBroker) put(partition int32, size int, now Time) (news bool) {
	value := make([]byte, size)
	for batch.Alone(batch.Body[batch.Header](nil, value, nil)) > size {
		value = value[1:]
	}
	_, news = send(c.Core, c.flow, c.topic, partition, nil, value, now)
	return news
}

func (c oneBroker) window() int { return c.brokers[0].pacer.Window() }

// drain acknowledges one request after the other. It returns how many records each batch of each had.
func (c onePartition) drain() (requests [][]int) {
	c.Flush()
	for r := c.Next(0); r != nil; r = c.Next(0) {
		var counts []int
		for _, b := range r.Batches {
			counts = append(counts, b.Data.Count)
		}
		requests = append(requests, counts)
		c.Answer(r, Response{Results: slices.Repeat([]Result{{Answered: true}}, len(counts))}, 0, nil)
	}
	return requests
}

func TestRecordLingersFromItsSendUnlessItWasFlushed(t *testing.T) {
	c := newOneBroker(1, nil)
	assert.Equal(t, Never, c.Wake())
	c.Flush()
	assert.Equal(t, Never, c.Wake(), "there is nothing to flush")
	assert.True(t, c.put(0, 100, time.Minute))
	assert.False(t, c.put(0, 100, time.Minute+1))
	assert.Equal(t, time.Minute+time.Second, c.Wake())
	assert.Nil(t, c.Next(c.Wake()-1))
	r := c.Next(c.Wake())
	require.NotNil(t, r)

	c.put(0, 100, time.Hour)
	c.Flush()
	assert.Equal(t, Never, c.Wake(), "the partition has a batch under way")
	c.Answer(r, Response{Results: []Result{{Answered: true}}}, time.Hour, nil)
	assert.Zero(t, c.Wake())
	c.drain()

	c.Gather(time.Minute)
	c.Gather(time.Millisecond)
	c.put(0, 100, time.Hour)
	assert.Equal(t, time.Hour+time.Minute, c.Wake())
}

func TestLingerEndsOnceEnoughWaitsBesideWhatIsUnderWay(t *testing.T) {
	for name, test := range map[string]struct {
		change func(*Config)
		size   int
	}{
		"bytes":                   {func(cfg *Config) { cfg.LingerBytes = 400 }, 100},
		"records":                 {func(cfg *Config) { cfg.LingerRecords = 4 }, 100},
		"a quarter of the window": {nil, 4096},
	} {
		c := newOneBroker(6, test.change)
		c.put(5, test.size, 0)
		c.Flush()
		require.NotNil(t, c.Next(0))
		for partition := range int32(4) {
			assert.Positive(t, c.Wake(), "%s, with %d waiting", name, partition)
			c.put(partition, test.size, 0)
		}
		assert.Zero(t, c.Wake(), name)
	}
}

func TestOwnerIsWokenOnceWhenTheLingerEnds(t *testing.T) {
	c := newOneBroker(1, func(cfg *Config) { cfg.LingerRecords = 3 })
	assert.Equal(t, []bool{true, false, true, false}, []bool{c.put(0, 100, 0), c.put(0, 100, 0), c.put(0, 100, 0), c.put(0, 100, 0)})
}

func TestMoreRecordsDoNotHastenARetryOrABusyPartition(t *testing.T) {
	c := newOneBroker(1, func(cfg *Config) { cfg.LingerRecords = 1 })
	c.put(0, 100, 0)
	r := c.Next(0)
	c.put(0, 100, 0)
	assert.Equal(t, Never, c.Wake())
	c.Answer(r, Response{}, 0, nil)
	retryAt := c.Wake()
	c.put(0, 100, 0)
	assert.Positive(t, retryAt)
	assert.Equal(t, retryAt, c.Wake())
}

func TestRequestKeepsToItsLimits(t *testing.T) {
	const each = 1000 + len("t") + 32
	for name, test := range map[string]struct {
		change func(*Config)
		size   int
		want   [][]int
	}{
		"none in reach":         {nil, 1000, [][]int{{1, 1, 1}}},
		"room for two":          {func(cfg *Config) { cfg.RequestBytes = 2 * each }, 1000, [][]int{{1, 1}, {1}}},
		"a byte less":           {func(cfg *Config) { cfg.RequestBytes = 2*each - 1 }, 1000, [][]int{{1}, {1}, {1}}},
		"room for none":         {func(cfg *Config) { cfg.RequestBytes = 500 }, 1000, [][]int{{1}, {1}, {1}}},
		"two records":           {func(cfg *Config) { cfg.RequestRecords = 2 }, 1000, [][]int{{1, 1}, {1}}},
		"a third of the window": {nil, 11_000, [][]int{{1, 1}, {1}}},
	} {
		c := newOneBroker(3, test.change)
		for partition := range int32(3) {
			c.put(partition, test.size, 0)
		}
		assert.Equal(t, test.want, c.drain(), name)
	}
}

func TestBatchKeepsToItsLimits(t *testing.T) {
	for name, limit := range map[string]func(oneBroker){
		"the topic's":     func(c oneBroker) { c.topic.BatchBytes = 2990 },
		"the request's":   func(c oneBroker) { c.cfg.RequestBytes = 2990 },
		"a request's few": func(c oneBroker) { c.cfg.RequestRecords = 2 },
	} {
		value := make([]byte, 970)
		c := newOneBroker(1, nil)
		limit(c)
		for range 5 {
			send(c.Core, c.flow, c.topic, 0, nil, value, 0)
		}
		assert.Equal(t, [][]int{{2}, {2}, {1}}, c.drain(), "%s, for one flow", name)
		for range 5 {
			send(c.Core, NewFlow(ledger.New()), c.topic, 0, nil, value, 0)
		}
		assert.Equal(t, [][]int{{2}, {2}, {1}}, c.drain(), "%s, for many", name)
	}
}

// The deltas of a record grow when it joins a batch that began long before it.
func TestJoinedBatchStaysWithinTheLimit(t *testing.T) {
	c := newOneBroker(1, nil)
	c.topic.BatchBytes = 3000
	for i := range 2 {
		f := NewFlow(ledger.New())
		for range 180 {
			send(c.Core, f, c.topic, 0, nil, nil, Time(i)*1000*time.Hour)
		}
	}
	c.Flush()
	assert.LessOrEqual(t, c.Next(0).Batches[0].Data.Size(), 3000)
}

func TestEachFlowFillsItsOwnSegmentInOneStyle(t *testing.T) {
	c, other := newOneBroker(1, nil), NewFlow(ledger.New())
	mine, _ := send(c.Core, c.flow, c.topic, 0, nil, nil, 0)
	theirs, _ := send(c.Core, other, c.topic, 0, nil, nil, 0)
	assert.Same(t, mine, c.Open(c.flow, c.topic, 0, 1, Style{}))
	assert.Same(t, theirs, c.Open(other, c.topic, 0, 1, Style{}))
	assert.Nil(t, c.Open(other, c.topic, 0, 1, Style{Stamped: true}))
	c.Flush()
	assert.Equal(t, []*Flow{c.flow, other}, slices.Collect(c.Next(0).Flows))
	assert.Nil(t, c.Open(other, c.topic, 0, 1, Style{}), "it is under way")
}

func TestBatchThatIsTooLargeHalvesTheLaterOnes(t *testing.T) {
	for _, code := range []int16{CodeTooLarge, CodeListTooLarge} {
		c := newOneBroker(1, nil)
		for range 8 {
			c.put(0, 1000, 0)
		}
		c.reply(t, code, 0)
		assert.Equal(t, [][]int{{4}, {4}}, c.drain())
		for range 6 {
			c.put(0, 1000, 0)
		}
		assert.Equal(t, [][]int{{3}, {3}}, c.drain())
	}
}

func TestRequestsUnderWayAreBounded(t *testing.T) {
	for size, want := range map[int]int{100: MaxRequests, 16 << 10: 4} { // the second fill the first window
		c, requests := newOneBroker(2*MaxRequests, nil), 0
		for partition := range int32(2 * MaxRequests) {
			c.put(partition, size, 0)
			if c.Flush(); c.Next(0) != nil {
				requests++
			}
		}
		assert.Equal(t, want, requests)
		assert.Equal(t, Never, c.Wake())
	}
}

func TestBatchesAreGroupedByTopicInTheirOrder(t *testing.T) {
	a0, b0, a1 := &Batch{Topic: "a"}, &Batch{Topic: "b"}, &Batch{Topic: "a", Partition: 1}
	assert.Equal(t, [][]*Batch{{a0, a1}, {b0}}, ByTopic([]*Batch{a0, b0, a1}))
}

func TestOnlyRecordsWithoutALeaderAskForALookup(t *testing.T) {
	c := newOneBroker(2, nil)
	c.SetLeaders(c.topic, [16]byte{}, []int32{0, NoLeader}, 0)
	c.put(0, 100, 0)
	assert.False(t, c.topic.Stale)
	assert.Equal(t, -1, c.topic.Leaderless())
	c.put(1, 100, 0)
	assert.True(t, c.topic.Stale)
	assert.Equal(t, 1, c.topic.Leaderless())
	assert.Equal(t, [][]int{{1}}, c.drain())
	assert.False(t, c.Forget(c.topic))
}

func TestSequenceNumbersNeverWrap(t *testing.T) {
	c := newOneBroker(1, func(cfg *Config) { cfg.Producer.Sequence = math.MaxInt32 - 2 })
	var producers []batch.Producer
	for range 3 {
		c.put(0, 100, 0)
		producer, _ := c.reply(t, 0, 0)
		producers = append(producers, producer)
	}
	assert.Equal(t, []batch.Producer{{Sequence: math.MaxInt32 - 2}, {Epoch: 1}, {Epoch: 1, Sequence: 1}}, producers)
}

func TestProducerStopsShortOfTheEpochsThatFenceIt(t *testing.T) {
	c := newOneBroker(1, func(cfg *Config) { cfg.Producer.Epoch = lastOwnEpoch - 1 })
	for id := range byte(2) {
		c.SetLeaders(c.topic, [16]byte{1 + id}, []int32{0}, 0)
	}
	c.put(0, 100, 0)
	producer, _ := c.reply(t, 0, 0)
	assert.EqualValues(t, lastOwnEpoch, producer.Epoch)
	assert.False(t, c.Forget(c.topic), "a later topic would start above it")

	c.SetLeaders(c.topic, [16]byte{3}, []int32{0}, 0)
	c.put(0, 100, 0)
	assert.Empty(t, c.drain())
	assert.ErrorIs(t, c.Err(), errEpochs)
}

func TestWithoutIdempotenceNoBatchHasAProducer(t *testing.T) {
	none := batch.Producer{ID: -1, Epoch: -1, Sequence: -1}
	c := newOneBroker(1, func(cfg *Config) { cfg.Producer = none })
	c.Fence(c.flow, 7)
	for id := range byte(3) {
		c.SetLeaders(c.topic, [16]byte{1 + id}, []int32{0}, 0)
		c.put(0, 100, 0)
		producer, _ := c.reply(t, 0, 0)
		assert.Equal(t, none, producer)
	}
	require.True(t, c.Forget(c.topic))
	assert.Equal(t, none, c.cfg.Producer)
}

func TestSourcePausesAtTheWindowAndWakesWellBelowIt(t *testing.T) {
	const parts = 16
	c := newOneBroker(parts, func(cfg *Config) { cfg.RequestRecords = 1 })
	for partition := range int32(parts) {
		require.False(t, c.Paused(c.flow))
		c.put(partition, c.window()/parts, 0)
	}
	modest := NewFlow(ledger.New())
	for range 3 {
		send(c.Core, modest, c.topic, 0, nil, make([]byte, 100), 0)
		assert.False(t, c.Paused(modest), "it has less than its share")
	}
	c.Drop(modest)
	var paused []bool
	for range 3 {
		paused = append(paused, c.Paused(c.flow))
		c.reply(t, codeInvalidRecord, 0) // unlike an acknowledgement, this leaves the window as it is
		c.Excuse(c.flow)
	}
	assert.Equal(t, []bool{true, true, false}, paused)
}

func TestFlowsShareTheWindow(t *testing.T) {
	c := newOneBroker(1, nil)
	var paused []bool
	for range 8 {
		f := NewFlow(ledger.New())
		for range 2 {
			send(c.Core, f, c.topic, 0, nil, make([]byte, c.window()/12), 0)
		}
		paused = append(paused, c.Paused(f))
	}
	assert.Equal(t, []bool{false, false, false, false, false, true, true, true}, paused)
}

func TestTwoRecordsOfAnySizeMayBePending(t *testing.T) {
	c := newOneBroker(1, nil)
	c.put(0, 2*c.window(), 0)
	assert.False(t, c.Paused(c.flow))
	c.put(0, 2*c.window(), 0)
	assert.True(t, c.Paused(c.flow))
}

func TestOutageIsCountedFromTheStartOfWork(t *testing.T) {
	for name, begin := range map[string]func(oneBroker){
		"a first record": func(c oneBroker) { c.put(0, 100, time.Hour) },
		"a new leader": func(c oneBroker) {
			c.SetLeaders(c.topic, [16]byte{}, []int32{NoLeader}, 0)
			c.put(0, 100, 0)
			c.SetLeaders(c.topic, [16]byte{}, []int32{0}, time.Hour)
		},
	} {
		c := newOneBroker(1, nil)
		c.Tick(time.Hour)
		begin(c)
		c.put(0, c.window(), time.Hour+time.Second)
		c.Tick(time.Hour + time.Second)
		assert.True(t, c.Paused(c.flow), name)
		c.Tick(time.Hour + 2*time.Second)
		assert.False(t, c.Paused(c.flow), name)
	}
}

func TestPausesOfAQuotaThatOverlapCountOnce(t *testing.T) {
	c := newOneBroker(3, func(cfg *Config) { cfg.RequestRecords = 1 })
	var requests []*Request
	for partition := range int32(3) {
		c.put(partition, 100, 0)
		c.Flush()
		requests = append(requests, c.Next(0))
	}
	for i, throttle := range []Time{5 * time.Second, 6 * time.Second, time.Second} { // from 1s to 6s, 2s to 8s and 3s to 4s
		c.Answer(requests[i], Response{Results: []Result{{Answered: true}}, Throttle: throttle}, Time(i+1)*time.Second, nil)
	}
	until, total := c.Throttled(5 * time.Second)
	assert.Equal(t, []Time{8 * time.Second, 4 * time.Second}, []Time{until, total})
}

func TestNewLeaderIsTriedAtOnce(t *testing.T) {
	c := newOneBroker(1, nil)
	c.put(0, 100, 0)
	c.reply(t, codeNotLeader, time.Minute)
	c.SetLeaders(c.topic, [16]byte{}, []int32{0}, time.Minute)
	assert.Nil(t, c.Next(time.Minute), "the leader is the same")
	c.SetLeaders(c.topic, [16]byte{}, []int32{1}, time.Minute)
	assert.NotNil(t, c.Next(time.Minute))
}

func TestBatchThatMayHaveLandedIsChangedOnlyUnderANewEpoch(t *testing.T) {
	for name, test := range map[string]struct {
		first   Result
		epoch   int16
		inDoubt bool
	}{
		"unanswered": {Result{}, 1, true},
		"timed out":  {Result{Answered: true, Code: 7}, 1, false},
		"corrupt":    {Result{Answered: true, Code: CodeCorrupt}, 0, false},
	} {
		c, latched := newOneBroker(1, nil), NewFlow(ledger.New())
		c.add(latched, "dropped")
		c.add(c.flow, "kept")
		c.Flush()
		c.Answer(c.Next(0), Response{Results: []Result{test.first}}, 0, nil)
		c.reply(t, CodeCorrupt, time.Minute) // which says nothing of the first try
		c.Drop(latched)
		r := c.Next(time.Hour)
		assert.Equal(t, []string{"kept"}, values(r), name)
		assert.Equal(t, batch.Producer{Epoch: test.epoch}, r.Batches[0].Producer, name)
		c.Answer(r, Response{Results: []Result{{Answered: true}}}, time.Hour, nil)
		assert.Equal(t, []bool{test.inDoubt, test.inDoubt}, []bool{latched.InDoubt(), c.flow.InDoubt()}, name)
	}
}

func TestOnlyARecordWithoutAKeyIsBlamedForCorruption(t *testing.T) {
	c := newOneBroker(1, nil)
	send(c.Core, c.flow, c.topic, 0, []byte("key"), nil, 0)
	for i := range 2 * corruptTries {
		_, events := c.reply(t, CodeCorrupt, Time(i)*time.Minute)
		assert.Equal(t, Retrying, events[0].Kind)
	}
}

func TestBatchThatWaitsForARetryAsksForALookupUntilItHasALeaderOrIsDropped(t *testing.T) {
	c := newOneBroker(1, nil)
	c.put(0, 100, 0)
	c.reply(t, codeNotLeader, 0)
	staleAfterLookup := func() bool {
		c.topic.Stale = false
		c.SetLeaders(c.topic, [16]byte{}, []int32{NoLeader}, 0)
		return c.topic.Stale
	}
	assert.True(t, staleAfterLookup())
	c.Drop(c.flow)
	assert.False(t, staleAfterLookup())
}
