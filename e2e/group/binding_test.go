package group

import (
	"context"
	"encoding/base64"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/classify"
	"github.com/pawl/pawl/group"
	"github.com/pawl/pawl/internal/wait"
)

// sendingTo describes a member that copies to topic, and binds the group to it.
func sendingTo(topic string) spec {
	return spec{transform: copyTo(topic), source: []group.Option{
		group.WithDestination(func(context.Context, string) (string, error) { return topic, nil }),
	}}
}

func TestMemberWithAnotherDestinationIsRefused(t *testing.T) {
	w := newWorld(t)
	w.write(5)
	first := w.join(sendingTo(output))
	first.untilCommitted(all(5))
	for _, stranger := range []spec{sendingTo(spare), {transform: copyTo(spare)}} {
		second := w.join(stranger)
		w.write(5)
		second.fails(pawl.CodeSourceFailed, "other_destination", classify.Fatal)
		assert.ErrorIs(t, second.err, group.ErrOtherDestination)
	}
	first.untilCommitted(all(15))
	first.stop()
	assert.Equal(t, values(0, 15), w.found(output))
	assert.Empty(t, w.found(spare))
}

func TestOneOfTwoDestinationsGetsANewGroup(t *testing.T) {
	w := newWorld(t)
	w.write(5)
	// Both members are in the same generation, and neither commits before both have found no offsets.
	var commits atomic.Int32
	bothCommitting := make(chan struct{})
	w.ControlKey(kmsg.OffsetCommit.Int16(), func(kmsg.Request) (kmsg.Response, error, bool) {
		if commits.Add(1) == 2 {
			close(bothCommitting)
		}
		w.SleepControl(func() { <-bothCommitting })
		return nil, nil, false
	})
	together := func(topic string) spec {
		return spec{transform: copyTo(topic), source: []group.Option{group.WithDestination(func(ctx context.Context, _ string) (string, error) {
			for info := w.GroupInfo(groupID); commits.Load() == 0 && (len(info.Members) < 2 || info.State != "Stable"); info = w.GroupInfo(groupID) {
				if !wait.Sleep(ctx, time.Millisecond) {
					return "", ctx.Err()
				}
			}
			return topic, nil
		})}}
	}
	refused, winner, won, lost := w.join(together(spare)), w.join(together(output)), output, spare
	select {
	case <-winner.done:
		refused, winner, won, lost = winner, refused, lost, won
	case <-refused.done:
	case <-time.After(patience):
	}
	refused.fails(pawl.CodeSourceFailed, "other_destination", classify.Fatal)
	winner.untilCommitted(all(5))
	winner.stop()
	assert.Equal(t, values(0, 5), w.found(won))
	assert.Empty(t, w.found(lost))
}

func TestNewestDoesNotSkipWhatAnAddedPartitionHolds(t *testing.T) {
	for name, c := range map[string]struct {
		restarted bool
		began     group.Edge
	}{
		"while it runs": {false, group.Newest}, "while it is stopped": {true, group.Newest},
		"to offsets that do not note the partitions": {true, group.Oldest},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			w.write(2)
			from := func(start group.Edge) spec {
				return spec{source: []group.Option{group.WithStart(start), group.WithOutageTimeout(4 * time.Second)}}
			}
			m := w.join(from(c.began))
			m.untilCommitted(all(2))
			want := w.found(output)
			want["added"] = 1
			if c.restarted {
				m.stop()
			}
			_, err := kadm.NewClient(w.client()).CreatePartitions(t.Context(), 1, input)
			require.NoError(t, err)
			require.NoError(t, w.client().ProduceSync(t.Context(), &kgo.Record{Topic: input, Partition: partitions, Value: []byte("added")}).FirstErr())
			if c.restarted {
				m = w.join(from(group.Newest))
			}
			m.until("it had passed the added partition's record", func() bool { return w.GroupInfo(groupID).Commits[input][partitions].Offset == 1 })
			m.stop()
			assert.Equal(t, want, w.found(output))
		})
	}
}

func TestDiscoveredTopicsComeAndGoWithoutARestart(t *testing.T) {
	w := newWorld(t)
	var listed atomic.Bool
	m := w.join(spec{source: []group.Option{
		group.WithStart(group.Newest), group.WithOutageTimeout(4 * time.Second),
		group.WithDiscovery(20*time.Millisecond, func(context.Context) ([]string, error) {
			if listed.Load() && w.TopicInfo(later) != nil {
				return []string{later}, nil
			}
			return nil, nil
		}),
	}})
	m.until("it had chosen its start", func() bool { return m.status().Position != "" })
	require.NoError(t, w.CreateTopic(later, 1, nil))
	require.NoError(t, w.client().ProduceSync(t.Context(), &kgo.Record{Topic: later, Value: []byte("early")}).FirstErr())
	listed.Store(true)
	m.until("it had passed the new topic's record", func() bool { return w.GroupInfo(groupID).Commits[later][0].Offset == 1 })
	assert.Equal(t, map[string]int{"early": 1}, w.found(output))

	joins := len(m.log.With("joined the group"))
	_, err := kadm.NewClient(w.client()).DeleteTopic(t.Context(), later)
	require.NoError(t, err)
	m.untilLogged("joined the group", joins+1)
	w.write(1)
	m.untilCommitted(all(1))
	m.stop()
}

func TestOffsetsWithoutABindingAreAdopted(t *testing.T) {
	w := newWorld(t)
	w.write(5)
	var offsets kadm.Offsets
	for p, metadata := range []string{"", "", "another client's", `{"destination":"not ours"}`} {
		offsets.Add(kadm.Offset{Topic: input, Partition: int32(p), At: 3, LeaderEpoch: -1, Metadata: metadata})
	}
	admin := kadm.NewClient(w.client())
	require.NoError(t, admin.CommitAllOffsets(t.Context(), groupID, offsets))
	m := w.join(sendingTo(output))
	m.untilCommitted(all(5))
	m.stop()
	assert.Equal(t, values(3, 5), w.found(output))

	stored, err := admin.FetchOffsets(t.Context(), groupID)
	require.NoError(t, err)
	id := w.TopicInfo(input).TopicID
	assert.JSONEq(t, `{"pawl":1,"topic_id":"`+base64.RawURLEncoding.EncodeToString(id[:])+`","destination":"out","senders":"{\"cluster\":\"kfake\"}"}`,
		stored[input][2].Metadata, "a stored format")
}

// recreate replaces the input by a topic with n messages in each partition.
func (w *world) recreate(n int) {
	_, err := kadm.NewClient(w.client()).DeleteTopic(w.Context(), input)
	require.NoError(w, err)
	require.NoError(w, w.CreateTopic(input, partitions, nil))
	w.written = all(0)
	w.write(n)
}

func TestRecreatedTopicIsNotReadFromItsOldOffset(t *testing.T) {
	// The member is paused: nothing is fetched until the new topic has outgrown the old offset.
	pausedThroughRecreation := func(t *testing.T, opts ...group.Option) *member {
		w := newWorld(t)
		m := w.join(spec{source: append(opts, group.WithStart(group.Newest), group.WithOutageTimeout(10*time.Second))})
		m.untilLogged("joined the group", 1)
		m.until("it had chosen its start", func() bool {
			return m.status().Position != "" && len(w.GroupInfo(groupID).Commits[input]) == partitions
		})
		w.write(2)
		m.untilCommitted(all(2))
		pause := w.fail(kmsg.Fetch, "", kerr.NotLeaderForPartition)
		m.until("no fetch was left waiting", func() bool { return pause.Hits() > 2*partitions })
		w.recreate(5)
		pause.Remove()
		return m
	}
	readsTheNewTopicWhole := func(t *testing.T, m *member) {
		m.untilLogged("belonged to a deleted topic", partitions)
		m.until("it had read the new topic from its start", func() bool { return m.status().Sender.PendingRecords == 0 && m.committed() == all(5) })
		m.stop()
		found := m.found(output)
		for p := range int32(partitions) {
			assert.Equal(t, 2, found[value(p, 0)], "once from each topic")
			assert.Positive(t, found[value(p, 4)])
		}
	}
	t.Run("stops until a reset is allowed", func(t *testing.T) {
		m := pausedThroughRecreation(t)
		m.fails(pawl.CodeSourceFailed, "topic_recreated", classify.Fatal)
		again := m.join(spec{source: []group.Option{group.WithStart(group.Newest)}})
		assert.ErrorIs(t, again.wait(), group.ErrTopicRecreated)
		readsTheNewTopicWhole(t, m.join(spec{source: []group.Option{group.WithStart(group.Newest), group.WithReset(group.Oldest)}}))
	})
	t.Run("resets", func(t *testing.T) {
		readsTheNewTopicWhole(t, pausedThroughRecreation(t, group.WithReset(group.Oldest)))
	})
}
