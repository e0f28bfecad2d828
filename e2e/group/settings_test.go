package group

import (
	"sync/atomic"
	"testing"

	"github.com/IBM/sarama"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/group"
)

// last keeps the latest request of one kind.
func last[R any, P interface {
	*R
	kmsg.Request
}](w *world) *atomic.Pointer[R] {
	var latest atomic.Pointer[R]
	w.ControlKey(P(new(R)).Key(), func(r kmsg.Request) (kmsg.Response, error, bool) {
		latest.Store(r.(P))
		return nil, nil, false
	})
	return &latest
}

func TestFetchHasTheConfiguredSizesAndTheLeadersEpoch(t *testing.T) {
	w := newWorld(t)
	w.write(1)
	fetches := last[kmsg.FetchRequest](w)
	m := w.join(spec{tune: func(c *sarama.Config) {
		c.Consumer.Fetch.Min, c.Consumer.Fetch.Default, c.Consumer.Fetch.MaxBytes = 2, 3000, 40000
	}})
	m.untilCommitted(all(1))
	m.stop()
	fetch := fetches.Load()
	p := fetch.Topics[0].Partitions[0]
	assert.Equal(t, []int32{2, 3000, 40000}, []int32{fetch.MinBytes, p.PartitionMaxBytes, fetch.MaxBytes})
	assert.NotEqualValues(t, -1, p.CurrentLeaderEpoch)
}

func TestStickyMemberTellsWhatItHad(t *testing.T) {
	w := newWorld(t)
	joins := last[kmsg.JoinGroupRequest](w)
	m := w.join(spec{tune: func(c *sarama.Config) {
		c.Consumer.Group.Rebalance.Strategy = sarama.NewBalanceStrategySticky() //nolint:staticcheck // sarama still obeys it
	}})
	m.untilLogged("joined the group", 1)
	_, err := kadm.NewClient(w.client()).CreatePartitions(t.Context(), 1, input)
	require.NoError(t, err)
	m.untilLogged("joined the group", 2)
	m.stop()
	protocol := joins.Load().Protocols[0]
	assert.Equal(t, "sticky", protocol.Name)
	var subscription kmsg.ConsumerMemberMetadata
	require.NoError(t, subscription.ReadFrom(protocol.Metadata))
	assert.Contains(t, string(subscription.UserData), input)
}

func TestMirrorGivesEachRecordItsOwnHeaders(t *testing.T) {
	w := newWorld(t)
	first, second := []kgo.RecordHeader{{Key: "a", Value: []byte("1")}}, []kgo.RecordHeader{{Key: "b", Value: []byte("2")}}
	require.NoError(t, w.client().ProduceSync(t.Context(),
		&kgo.Record{Topic: input, Key: []byte("k"), Headers: first}, &kgo.Record{Topic: input, Key: []byte("k"), Headers: second}).FirstErr())
	m := w.join(spec{mirror: true})
	m.untilCommitted([partitions]int64{2})
	m.stop()
	var got [][]kgo.RecordHeader
	for client := w.client(kgo.ConsumeTopics(output)); len(got) < 2; {
		client.PollFetches(t.Context()).EachRecord(func(r *kgo.Record) { got = append(got, r.Headers) })
	}
	assert.Equal(t, [][]kgo.RecordHeader{first, second}, got)
}

func TestDamagedBatchFailsTheAttempt(t *testing.T) {
	w := newWorld(t)
	w.ControlKey(kmsg.Fetch.Int16(), func(r kmsg.Request) (kmsg.Response, error, bool) {
		w.KeepControl()
		block := kmsg.NewFetchResponseTopicPartition()
		block.RecordBatches = stored{0, 0, 0, -1, []int64{0}}.encode()
		block.RecordBatches[len(block.RecordBatches)-2]++
		response := r.ResponseKind().(*kmsg.FetchResponse)
		response.Topics = []kmsg.FetchResponseTopic{{Topic: input, Partitions: []kmsg.FetchResponseTopicPartition{block}}}
		return response, nil, true
	})
	var failure *pawl.Error
	require.ErrorAs(t, w.join(spec{}).wait(), &failure)
	assert.ErrorContains(t, failure, "decoding the records from offset 0")
	assert.Equal(t, all(0), w.committed())
}

func TestOffsetWithinAnOpenTransactionIsNotReset(t *testing.T) {
	w := newWorld(t)
	writer := w.client(kgo.TransactionalID("writer"))
	require.NoError(t, writer.BeginTransaction())
	require.NoError(t, writer.ProduceSync(t.Context(), &kgo.Record{Topic: input}, &kgo.Record{Topic: input}).FirstErr())
	w.commitAsAnotherClient(1, -1)
	fetches := last[kmsg.FetchRequest](w)
	m := w.join(spec{source: []group.Option{group.WithReset(group.Oldest)}})
	m.until("it fetched", func() bool { return fetches.Load() != nil })
	m.stop()
	assert.Equal(t, [partitions]int64{1}, w.committed())
}

func TestEpochOfAnotherClientIsNotTrusted(t *testing.T) {
	w := newWorld(t)
	w.serve(stored{0, 0, 1, -1, []int64{0}}, stored{1, 2, 2, -1, []int64{1, 2}})
	w.commitAsAnotherClient(2, 1)
	m := w.join(spec{})
	m.untilCommitted([partitions]int64{3})
	m.stop()
	assert.Equal(t, map[string]int{"2@2": 1}, w.found(output))
}

func (w *world) commitAsAnotherClient(next int64, epoch int32) {
	var offsets kadm.Offsets
	offsets.AddOffset(input, 0, next, epoch)
	require.NoError(w, kadm.NewClient(w.client()).CommitAllOffsets(w.Context(), groupID, offsets))
}
