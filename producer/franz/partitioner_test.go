package franz

import (
	"math/rand/v2"
	"testing"

	"github.com/IBM/sarama"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/pawl/pawl/internal/delivery/transport"
)

func TestKeysGoWhereBothClientsWouldPutThem(t *testing.T) {
	random := rand.NewChaCha8([32]byte{})
	franz, _ := defaultPartitioner.ForTopic("t").(kgo.TopicBackupPartitioner)
	for i := range 10_000 {
		key, partitions := make([]byte, i%41), 1+i%997
		_, _ = random.Read(key)
		ours := transport.NewLayout(make([]int32, partitions), nil).ByJavaHash(key)

		require.EqualValues(t, franz.PartitionByBackup(&kgo.Record{Key: key}, partitions, nil), ours)
		theirs, err := sarama.NewMurmur2Partitioner("t").Partition(&sarama.ProducerMessage{Key: sarama.ByteEncoder(key)}, int32(partitions))
		require.NoError(t, err)
		require.Equal(t, theirs, ours)
	}
}
