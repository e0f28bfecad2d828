package run

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"
)

// idle stands for this many partitions without a backlog.
type idle int

func (n *idle) Rem() int { return int(*n) }

func (n *idle) Next() (int, int64) {
	*n--
	return int(*n), 0
}

func newPlacer(t *testing.T) func(r *kgo.Record, partitions int) int {
	p, ok := stickyPartitioner{}.ForTopic("logs").(kgo.TopicBackupPartitioner)
	require.True(t, ok)
	return func(r *kgo.Record, n int) int { return p.PartitionByBackup(r, n, new(idle(n))) }
}

func TestKeylessRecordsMoveOnAfterEnoughBytesOrTime(t *testing.T) {
	const run = 5
	for name, step := range map[string]struct {
		bytes   int
		seconds int64
	}{"busy": {stickyBytes/run + 1, 0}, "quiet": {1, stickySeconds / run}} {
		place, used := newPlacer(t), map[int]bool{}
		r, current := &kgo.Record{Value: make([]byte, step.bytes)}, 0
		for i := range int64(200 * run) {
			r.Timestamp = time.Unix(i*step.seconds, 0)
			if partition := place(r, 3); i%run == 0 {
				current, used[partition] = partition, true
			} else {
				require.Equal(t, current, partition, name)
			}
		}
		assert.Len(t, used, 3, name)
	}
}

func TestKeylessRecordsLeaveAPartitionThatIsNoLongerWritable(t *testing.T) {
	place, r := newPlacer(t), &kgo.Record{Timestamp: time.Now()}
	place(r, 1000)
	assert.Zero(t, place(r, 1))
}

func TestKeysArePlacedAsByTheJavaClient(t *testing.T) {
	place, java := newPlacer(t), kgo.StickyKeyPartitioner(nil).ForTopic("logs")
	for _, key := range []string{"", "a", "b", "order-17"} {
		r := &kgo.Record{Key: []byte(key)}
		assert.Equal(t, java.Partition(r, 12), place(r, 12), key)
	}
}
