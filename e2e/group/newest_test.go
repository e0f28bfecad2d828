package group

import (
	"context"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/pawl/pawl/group"
	"github.com/pawl/pawl/pipeline"
)

const later = "later"

func newestOf(topics ...string) spec {
	return spec{topics: topics, source: []group.Option{group.WithStart(group.Newest)}}
}

// createLater makes a topic of one partition, with one record.
func (w *world) createLater() {
	require.NoError(w, w.CreateTopic(later, 1, nil))
	require.NoError(w, w.client().ProduceSync(w.Context(), &kgo.Record{Topic: later, Value: []byte("early")}).FirstErr())
}

// copiesOnlyLater requires that the member copies the record of createLater, and no other.
func (m *member) copiesOnlyLater() {
	m.Helper()
	m.until("it had passed the later topic's record", func() bool {
		info := m.GroupInfo(groupID)
		return info != nil && info.Commits[later][0].Offset == 1
	})
	m.stop()
	assert.Equal(m, map[string]int{"early": 1}, m.found(output))
}

func TestNewestDoesNotSkipATopicThatCameWhileNoMemberRan(t *testing.T) {
	t.Parallel()
	for name, topics := range map[string][]string{"beside the first": {input, later}, "in place of the first": {later}} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			w.write(2)
			m := w.join(newestOf(input))
			m.untilCommitted(all(2))
			m.stop()
			w.createLater()
			w.join(newestOf(topics...)).copiesOnlyLater()
		})
	}
	t.Run("created again", func(t *testing.T) {
		w := newWorld(t)
		w.write(2)
		w.createLater()
		m := w.join(newestOf(input, later))
		m.untilCommitted(all(2))
		m.stop()
		admin := kadm.NewClient(w.client())
		_, err := admin.DeleteOffsets(t.Context(), groupID, kadm.TopicsSet{later: {0: {}}}) // as Kafka does with the topic
		require.NoError(t, err)
		_, err = admin.DeleteTopic(t.Context(), later)
		require.NoError(t, err)
		w.createLater()
		w.join(newestOf(input, later)).copiesOnlyLater()
	})
	t.Run("to the offsets of an earlier release", func(t *testing.T) {
		w := newWorld(t)
		w.write(2)
		var offsets kadm.Offsets
		for p := range int32(partitions) {
			offsets.Add(kadm.Offset{Topic: input, Partition: p, At: 2, LeaderEpoch: -1, Metadata: `{"pawl":1,"first_partitions":4}`})
		}
		require.NoError(t, kadm.NewClient(w.client()).CommitAllOffsets(t.Context(), groupID, offsets))
		w.createLater()
		w.join(newestOf(input, later)).copiesOnlyLater()
	})
}

// waitFor returns a member whose discovery has given absent and no topics, as it will until found is called.
func (w *world) waitFor(absent error, topics ...string) (m *member, found func()) {
	var created atomic.Bool
	m = w.join(spec{topics: []string{}, pipeline: []pipeline.Option{pipeline.WithMaxRestarts(-1), pipeline.WithBackoff(50*time.Millisecond, 50*time.Millisecond)},
		source: []group.Option{group.WithStart(group.Newest), group.WithDiscovery(time.Hour, func(context.Context) ([]string, error) {
			if created.Load() {
				return topics, nil
			}
			return nil, absent
		})},
	})
	m.until("it had found nothing", func() bool { return m.status().Restarts > 0 })
	return m, func() { created.Store(true) }
}

func TestNewestDoesNotSkipATopicThatItHasWaitedFor(t *testing.T) {
	t.Parallel()
	for name, absent := range map[string]error{"no match": nil, "missing": fmt.Errorf("looking: %w", kerr.UnknownTopicOrPartition)} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			w.write(2) // the input was there all along, so it starts at its newest records
			m, found := w.waitFor(absent, input, later)
			w.createLater()
			found()
			m.copiesOnlyLater()
		})
	}
	t.Run("by name", func(t *testing.T) {
		w := newWorld(t)
		w.write(2)
		m := w.join(newestOf(input, later))
		m.untilLogged("cannot join the group", 1)
		w.createLater()
		m.copiesOnlyLater()
	})
}

// The first member has committed the starts of only some partitions, as when several begin together.
func TestNewestHoldsForAMemberThatComesWhileTheGroupIsStillNew(t *testing.T) {
	w := newWorld(t)
	w.write(2)
	heal := w.orphan(kerr.LeaderNotAvailable)
	m := w.join(newestOf(input))
	m.untilCommitted([...]int64{2, 0, 2, 2})
	m.stop()
	heal()
	m = w.join(newestOf(input))
	m.untilCommitted(all(2))
	m.stop()
	assert.Empty(t, w.found(output))
}

func TestMemberThatComesLaterReadsWholeWhatTheFirstHasWaitedFor(t *testing.T) {
	w := newWorld(t)
	_, err := kadm.NewClient(w.client()).DeleteTopic(t.Context(), input)
	require.NoError(t, err)
	m, found := w.waitFor(nil, input)
	require.NoError(t, w.CreateTopic(input, partitions, nil))
	w.write(2)
	heal := w.orphan(kerr.LeaderNotAvailable)
	found()
	m.untilCommitted([...]int64{2, 0, 2, 2})
	m.stop()
	heal()
	m = w.join(newestOf(input))
	m.untilCommitted(all(2))
	m.stop()
	w.foundAfterAFence(output, values(0, 2))
}
