package run

import "github.com/twmb/franz-go/pkg/kgo"

// Records without a key go to one partition until they add up to stickyBytes, or
// stickySeconds have passed. The first is several batches, because franz-go sends a full batch
// without lingering only once its partition has another. The second spreads a quiet log too.
const stickyBytes, stickySeconds = 4 << 20, 10

// besideValue is about what a line's headers and the batch add to it.
const besideValue = 80

// stickyPartitioner places keys as franz-go does by default. It asks franz-go for the other
// records' partition too, which prefers those with little backlog, but only once for a run of them.
type stickyPartitioner struct{}

func (stickyPartitioner) ForTopic(topic string) kgo.TopicPartitioner {
	choosesAnew, _ := kgo.UniformBytesPartitioner(1, true, true, nil).ForTopic(topic).(kgo.TopicBackupPartitioner)
	return &stickyTopic{TopicBackupPartitioner: choosesAnew}
}

type stickyTopic struct {
	kgo.TopicBackupPartitioner
	partition, bytesLeft int
	until                int64 // in Unix seconds, by the records' timestamps
}

func (t *stickyTopic) PartitionByBackup(r *kgo.Record, n int, backup kgo.TopicBackupIter) int {
	if r.Key != nil {
		return t.TopicBackupPartitioner.PartitionByBackup(r, n, backup)
	}
	if now := r.Timestamp.Unix(); t.bytesLeft <= 0 || now >= t.until || t.partition >= n {
		t.partition = t.TopicBackupPartitioner.PartitionByBackup(r, n, backup)
		t.bytesLeft, t.until = stickyBytes, now+stickySeconds
	}
	t.bytesLeft -= len(r.Value) + besideValue
	return t.partition
}
