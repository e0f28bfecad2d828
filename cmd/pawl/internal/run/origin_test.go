package run

import (
	"testing"

	"github.com/IBM/sarama"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"
)

func TestAPlacedRecordKeepsItsPartitionAndAnyOtherGoesByItsKey(t *testing.T) {
	const partitions = 7
	f, key := &SenderFlags{PlacedRecords: true}, []byte("key")
	byKey := int32(kgo.StickyKeyPartitioner(nil).ForTopic("t").Partition(&kgo.Record{Key: key}, partitions))
	for named, want := range map[int32]int32{-1: byKey, 0: 0, 5: 5, 9: 9} {
		assert.EqualValues(t, want, f.franzPartitioner("t")(&kgo.Record{Key: key, Partition: named}, partitions))
		got, err := f.saramaPartitioner("t").Partition(&sarama.ProducerMessage{Key: sarama.ByteEncoder(key), Partition: named}, partitions)
		require.NoError(t, err)
		assert.Equal(t, want, got)
	}
}
