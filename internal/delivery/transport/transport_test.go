package transport_test

import (
	"testing"
	"time"

	"github.com/IBM/sarama"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pawl/pawl/internal/delivery/core"
	"github.com/pawl/pawl/internal/delivery/transport"
)

func TestPartitionHasALeaderOnlyIfTheBrokersNameOne(t *testing.T) {
	var topic transport.Topic
	topic.AddPartition(4, 2, 5, core.CodeNoLeader, 3)
	topic.AddPartition(4, 0, 0, 0, 2)
	topic.AddPartition(4, 1, -2, 0, 3)
	topic.AddPartition(4, 4, 7, 0, 0)
	topic.AddPartition(4, -1, 7, 0, 0)
	assert.Equal(t, transport.Topic{Leaders: []int32{0, core.NoLeader, core.NoLeader, core.NoLeader}, Replicas: 2}, topic)
}

func TestPartitionsWithALeaderAreWritableOrElseAll(t *testing.T) {
	assert.Equal(t, &transport.Layout{All: []int32{0, 1}, Writable: []int32{1}}, transport.NewLayout([]int32{core.NoLeader, 0}, nil))
	assert.Equal(t, []int32{0, 1}, transport.NewLayout([]int32{core.NoLeader, core.NoLeader}, nil).Writable)
}

func TestKeysGoWhereKafkasJavaClientPutsThem(t *testing.T) {
	const partitions = 1009
	layout, key := transport.NewLayout(make([]int32, partitions), nil), []byte("a key of some length, \xff\x80\xfe")
	for n := range len(key) + 1 {
		want, err := sarama.NewMurmur2Partitioner("t").Partition(&sarama.ProducerMessage{Key: sarama.ByteEncoder(key[:n])}, partitions)
		require.NoError(t, err)
		assert.Equal(t, want, layout.ByJavaHash(key[:n]), "%q", key[:n])
	}
}

func TestPartitionerCannotChooseWhatIsNotThere(t *testing.T) {
	for i, want := range map[int]int32{-1: -1, 0: 4, 1: 7, 2: -1} {
		got, err := transport.Chosen([]int32{4, 7}, i)
		assert.Equal(t, want, got)
		assert.Equal(t, want < 0, err != nil)
	}
}

func TestRequestsAndLingersFitIntoTheDeliveryTimeout(t *testing.T) {
	for timeout, want := range map[time.Duration][2]time.Duration{
		time.Millisecond: {2 * time.Second, time.Millisecond / 2},
		2 * time.Minute:  {15 * time.Second, time.Millisecond},
		time.Hour:        {30 * time.Second, time.Millisecond},
	} {
		env := transport.Env{DeliveryTimeout: timeout}
		assert.Equal(t, want, [2]time.Duration{env.RequestTimeout(), env.DefaultLinger()})
	}
}
