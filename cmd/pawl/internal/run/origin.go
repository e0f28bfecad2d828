package run

import (
	"github.com/IBM/sarama"
	"github.com/twmb/franz-go/pkg/kgo"
)

// ownPartition reports the partition of a record that does not go where Java's producer puts its key.
//
// Under KeepKeylessOrder, a record's Partition is the one that it came from. Records without a key go to that number,
// modulo the topic's count, so that they keep their order, also across restarts and between members of a group.
func (f *SenderFlags) ownPartition(hasKey bool, named, partitions int32) (partition int32, own bool) {
	if f.PlacedRecords {
		return named, named >= 0
	}
	return named % partitions, !hasKey
}

func (f *SenderFlags) franzPartitioner(topic string) func(*kgo.Record, int) int {
	byKey := kgo.StickyKeyPartitioner(nil).ForTopic(topic)
	return func(r *kgo.Record, partitions int) int {
		if partition, own := f.ownPartition(r.Key != nil, r.Partition, int32(partitions)); own {
			return int(partition)
		}
		return byKey.Partition(r, partitions)
	}
}

type saramaPartitioner struct {
	flags *SenderFlags
	byKey sarama.Partitioner
}

func (f *SenderFlags) saramaPartitioner(topic string) sarama.Partitioner {
	return saramaPartitioner{f, sarama.NewMurmur2Partitioner(topic)}
}

func (saramaPartitioner) RequiresConsistency() bool { return true }

func (p saramaPartitioner) Partition(m *sarama.ProducerMessage, partitions int32) (int32, error) {
	if partition, own := p.flags.ownPartition(m.Key != nil, m.Partition, partitions); own {
		return partition, nil
	}
	return p.byKey.Partition(m, partitions)
}
