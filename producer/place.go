package producer

import (
	"sync/atomic"
	"time"

	"github.com/pawl/pawl/internal/delivery/core"
	"github.com/pawl/pawl/internal/delivery/transport"
	"github.com/pawl/pawl/internal/usercode"
)

// run is the records without a key that go to one partition, as in Kafka's Java client. It ends when they
// would fill a batch, or after maxRunTime, which spreads a quiet source too.
type run struct {
	partition atomic.Int32 // plus one, or zero between runs

	// These are under the client's lock.
	bytes int
	since time.Duration
}

const maxRunTime = 10 * time.Second

func (r *run) end() {
	r.partition.Store(0)
	r.bytes = 0
}

var partitionerCode = usercode.Func{Name: "the partitioner", FatalAs: "partitioner_panicked"}

// place returns the partition for record, or -1 without a layout. If the partitioner
// listens, it is to be asked again with newBatch if the record would begin one.
func (r *route) place(record *Record, layout *transport.Layout, newBatch bool) (partition int32, listens bool, err error) {
	switch {
	case layout == nil:
		return -1, false, nil
	case !r.client.LikeJava:
		return r.askPartitioner(record, layout, newBatch)
	case record.Key != nil:
		return layout.ByJavaHash(record.Key), false, nil
	}
	if partition = r.run.partition.Load() - 1; partition < 0 {
		partition, _, err = r.askPartitioner(record, layout, false)
		r.run.partition.Store(partition + 1)
	}
	return partition, false, err
}

// extendRun counts a record of so many bytes that has gone into segment. The caller holds the client's lock.
func (r *route) extendRun(record *Record, bytes int, segment *core.Segment, now time.Duration) {
	if record.Key != nil {
		return
	}
	if r.run.bytes == 0 {
		r.run.since = now
	}
	if r.run.bytes += bytes; r.run.bytes+bytes >= segment.Limit() || now-r.run.since >= maxRunTime {
		r.run.end()
	}
}

func (r *route) askPartitioner(record *Record, layout *transport.Layout, newBatch bool) (partition int32, listens bool, err error) {
	r.placing.Lock()
	defer r.placing.Unlock()
	defer partitionerCode.Catch(&err)
	if r.partitioner == nil {
		r.partitioner = r.client.Partitioner(record.Topic)
	}
	listener, listens := r.partitioner.(transport.BatchListener)
	if newBatch {
		listener.OnNewBatch()
	}
	r.record = *record // which then need not be on the heap
	partition, err = r.partitioner.Partition(&r.record, layout)
	return partition, listens, err
}
