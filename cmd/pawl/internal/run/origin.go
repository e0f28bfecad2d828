package run

import (
	"github.com/IBM/sarama"
	"github.com/twmb/franz-go/pkg/kgo"
)

// These partitioners are for records whose Partition is the one that they came from. A key goes
// where Java's producer puts it. Records without one go to their own partition's number, modulo the
// topic's count, so that they keep their order, also across restarts and between members of a group.

func franzByOrigin(topic string) func(*kgo.Record, int) int {
	byKey := kgo.StickyKeyPartitioner(nil).ForTopic(topic)
	return func(r *kgo.Record, partitions int) int {
		if r.Key != nil {
			return byKey.Partition(r, partitions)
		}
		return int(r.Partition) % partitions
	}
}

type saramaByOrigin struct{ byKey sarama.Partitioner }

func newSaramaByOrigin(topic string) sarama.Partitioner {
	return saramaByOrigin{sarama.NewMurmur2Partitioner(topic)}
}

func (saramaByOrigin) RequiresConsistency() bool { return true }

func (p saramaByOrigin) Partition(m *sarama.ProducerMessage, partitions int32) (int32, error) {
	if m.Key != nil {
		return p.byKey.Partition(m, partitions)
	}
	return m.Partition % partitions, nil
}
