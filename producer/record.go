package producer

import (
	"context"
	"errors"
	"time"
)

// ErrInvalidRecord is among the causes when a record is refused for what
// it is: too large, without a legal topic, without a key for a compacted topic, with
// a timestamp that Kafka cannot hold, or failing to encode. A sender from Dial also gives it to
// the one record for which a broker refuses a batch. Its verdict is FATAL.
var ErrInvalidRecord = errors.New("invalid record")

// Record is one record for Kafka.
type Record struct {
	Topic string
	// Key and Value are null when nil, and empty when empty. A null Value is a
	// tombstone.
	Key, Value []byte
	Headers    []Header
	// Timestamp lies between the years 1970 and 2262. Zero means now.
	Timestamp time.Time
	// Partition is read only by a manual partitioner.
	Partition int32
	// Metadata comes back in the record's Result. It is not sent or copied.
	Metadata any
	// Context, if set, is where tracing finds the record's span, in place of the context of
	// Send. Only its values are read: it cancels nothing.
	Context context.Context

	_ [8]byte // a size that is a multiple of 16 is copied faster on amd64, which shows in the relay's speed
}

// Header is one header of a record. Keys may repeat.
type Header struct {
	Key   string
	Value []byte
}

// Result is what became of one accepted record.
type Result struct {
	Metadata  any
	Topic     string
	Partition int32 // -1 if unknown
	// Offset is -1 after a failure. Kafka can acknowledge a retried record
	// without its offset, so never measure progress by it.
	Offset int64
	// Err is nil, or a *pawl.Error. For a record that only shares another's fate, it holds a [*CutOffError].
	Err error
}
