package group

import (
	"context"
	"encoding/base64"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/classify"
	"github.com/pawl/pawl/group"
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

func TestTwoDestinationsCannotShareANewGroup(t *testing.T) {
	w := newWorld(t)
	w.write(5)
	first, second := w.join(sendingTo(output)), w.join(sendingTo(spare))
	refused := second
	select {
	case <-first.done:
		refused = first
	case <-second.done:
	case <-time.After(patience):
	}
	refused.fails(pawl.CodeSourceFailed, "other_destination", classify.Fatal)
	assert.Zero(t, refused.status().Sender.Accepted)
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
	assert.JSONEq(t, `{"pawl":1,"topic_id":"`+base64.RawURLEncoding.EncodeToString(id[:])+`","destination":"out"}`, stored[input][2].Metadata, "a stored format")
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
