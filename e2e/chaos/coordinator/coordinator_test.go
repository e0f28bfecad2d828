//go:build e2e && unix

package coordinator

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"go.uber.org/goleak"

	"github.com/pawl/pawl/internal/testsupport/kafkatest"
)

const group, topic, offsetsTopic = "group", "input", "__consumer_offsets"

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

type rig struct {
	*testing.T
	*kafkatest.Cluster
	ctx context.Context
}

func TestOldAnswers(t *testing.T) {
	ctx, cancel := context.WithTimeout(t.Context(), 9*time.Minute)
	defer cancel()
	cluster, err := kafkatest.Start(ctx, kafkatest.Config{Properties: map[string]string{"offsets.topic.num.partitions": "1"}})
	require.NoError(t, err)
	defer cluster.Close()
	require.NoError(t, cluster.CreateTopic(ctx, kafkatest.Topic{Name: topic}))

	t.Run("from a coordinator that wakes and has not heard that it was replaced", func(t *testing.T) {
		r := rig{t, cluster, ctx}
		r.commit(0, 10)
		old := r.coordinator()
		require.EqualValues(t, 10, r.answer(old))
		require.NoError(t, r.Freeze(old))
		successor := r.coordinator()
		r.commit(successor, 20)
		require.EqualValues(t, 20, r.answer(successor))

		// The request waits in the socket, so the broker meets it before any news from the controller.
		thaw := time.AfterFunc(time.Second, func() { assert.NoError(t, r.Thaw(old)) })
		defer thaw.Stop()
		offset, err := r.fetch(old)
		require.NoError(t, err)
		assert.EqualValues(t, 10, offset)

		require.NoError(t, r.WaitHealthy(ctx))
		assert.EqualValues(t, 20, r.answer(r.coordinator()))
	})

	t.Run("from a new coordinator whose high watermark is behind", func(t *testing.T) {
		r := rig{t, cluster, ctx}
		require.NoError(t, r.Heal(ctx))
		old := r.coordinator()
		r.commit(old, 30)
		time.Sleep(2 * time.Second) // a follower learns the high watermark from its next fetch, in up to 500 ms
		r.commit(old, 40)
		require.EqualValues(t, 40, r.answer(old))

		// A leader moves its high watermark at once if it has enough followers. This one has none.
		require.NoError(t, errors.Join(r.Freeze(old), r.Freeze((old+1)%3)))
		successor := r.coordinator()
		assert.EqualValues(t, 30, r.answer(successor))

		require.NoError(t, r.Heal(ctx))
		assert.Eventually(t, func() bool {
			offset, _ := r.fetch(successor)
			return offset == 40
		}, time.Minute, 50*time.Millisecond)
	})
}

// coordinator waits for the group's partition of the log to have a leader that is not frozen.
func (r rig) coordinator() int32 {
	id, err := r.Leader(r.ctx, offsetsTopic, 0)
	require.NoError(r, err)
	return id
}

func (r rig) commit(seed int32, offset int64) {
	client, err := kgo.NewClient(kgo.SeedBrokers(r.Addrs(kafkatest.Plaintext)[seed]))
	require.NoError(r, err)
	defer client.Close()
	var offsets kadm.Offsets
	offsets.AddOffset(topic, 0, offset, -1)
	require.EventuallyWithT(r, func(t *assert.CollectT) {
		assert.NoError(t, kadm.NewClient(client).CommitAllOffsets(r.ctx, group, offsets))
	}, time.Minute, 50*time.Millisecond)
}

// answer returns the first offset that a broker gives, once it has loaded the group.
func (r rig) answer(broker int32) (offset int64) {
	require.EventuallyWithT(r, func(t *assert.CollectT) {
		var err error
		offset, err = r.fetch(broker)
		assert.NoError(t, err)
	}, time.Minute, 5*time.Millisecond)
	return offset
}

func (r rig) fetch(broker int32) (int64, error) {
	to, err := r.Requestor(broker)
	if err != nil {
		return 0, err
	}
	request, asked := kmsg.NewPtrOffsetFetchRequest(), kmsg.NewOffsetFetchRequestGroup()
	asked.Group = group
	request.Groups = append(request.Groups, asked)
	reply, err := request.RequestWith(r.ctx, to)
	if err != nil {
		return 0, err
	}
	if err := kerr.ErrorForCode(reply.Groups[0].ErrorCode); err != nil {
		return 0, err
	}
	if len(reply.Groups[0].Topics) == 0 {
		return -1, nil
	}
	p := reply.Groups[0].Topics[0].Partitions[0]
	return p.Offset, kerr.ErrorForCode(p.ErrorCode)
}
