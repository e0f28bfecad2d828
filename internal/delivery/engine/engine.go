// Package engine is the seam between the sender and a Kafka client. The sender
// owns every decision: the latch, barriers, deadlines and the buffer. An engine
// only carries records to the brokers and reports what became of them.
package engine

import (
	"context"
	"log/slog"
	"time"

	"github.com/pawl/pawl/classify"
	"github.com/pawl/pawl/internal/delivery/envelope"
	"github.com/pawl/pawl/internal/usercode"
)

// Engine is a running Kafka client.
type Engine interface {
	envelope.Maker
	// Traits never changes.
	Traits() Traits
	// Done closes after the engine's life has ended, once it has stopped.
	Done() <-chan struct{}
}

// LateResults is how long a stopped engine has to report on its last records.
const LateResults = 400 * time.Millisecond

// Opener starts an engine. ctx bounds the call. The engine runs until life ends,
// and then starts no new write, cuts what it can and stops. After an error the
// sender ends life.
type Opener func(ctx, life context.Context, s *Settings, sink Sink) (Engine, error)

// Traits is what the sender must know about an engine.
type Traits struct {
	// MaxRecordBytes bounds RecordSize, and LimitName is the setting behind it.
	MaxRecordBytes int
	LimitName      string
	// NoHeaders is set for a protocol version that has none.
	NoHeaders bool
	// Owned says that the engine built its client. It is then cut off as soon as
	// the sender latches, and is trusted to let go of an acknowledged envelope.
	Owned bool
	// Paced says that results come from brokers, whose pace the sender is to keep. A mock's
	// may wait for the very test that sends.
	Paced bool
	// Linger is how long the client may hold a record back, to fill its batch.
	Linger time.Duration
	// EndLinger, if set, has the client send the records that were submitted now. It never waits.
	EndLinger func()
}

// Sink hears from an engine. Its methods are safe for concurrent use. Acked,
// Failed and Aborted run the user's callback, so an engine holds no lock over
// them. A partition or offset that is unknown is -1.
type Sink interface {
	// Acked reports that all in-sync replicas have the record. The engine must
	// not touch e again.
	Acked(e *envelope.Envelope, partition int32, offset int64)
	// Failed reports that the client gave up on the record.
	Failed(e *envelope.Envelope, partition int32, err error)
	// Aborted reports a record that was cut off by the end of the engine's life.
	// It is optional: the sender settles whatever gets no result.
	Aborted(e *envelope.Envelope)
	// Broken latches a failure that belongs to no single record.
	Broken(topic string, partition int32, err error)
	// Stopped latches err and ends the engine's life: no more results will come.
	Stopped(err error)
	// Retrying gives the cause of a delay that the engine is riding out.
	Retrying(err error)
	// Throttled reports that a broker has asked for a pause, because of a quota.
	Throttled(pause time.Duration)
	// InFlight returns the total Size of the acknowledged records, how many bytes beyond
	// that the client may hold, and a channel that closes with the next acknowledgement.
	InFlight() (acknowledged int64, limit int, progress <-chan struct{})
	// Pending returns the number of accepted records that have no result yet.
	Pending() int
}

// Settings is what the sender's options set.
type Settings struct {
	Logger           *slog.Logger
	Classifier       *classify.Classifier
	DeliveryTimeout  time.Duration
	MaxBufferedBytes int
	NoIdempotence    bool
	OnResult         func(Result)
	Observers        []func(Result) // once the options are read, OnResult is the last of these
	Destination      Destination

	// Open replaces sarama as the engine that Dial starts.
	Open Opener
	// RenewAfter is the number of records after which sarama's producer is
	// replaced, so that its sequence numbers start again.
	RenewAfter int64
	// Gather is how long a dialled engine may hold a trickle of records back, to send them together.
	Gather time.Duration
	// OnUnready, if set, is called by a TrySend that turns a record down for want of its topic's settings.
	OnUnready func()
	// FailureLevel, if set, caps the level at which failures are logged.
	FailureLevel slog.Leveler
	// LimitName and NoIdempotenceName, if set, are what errors call the largest record's size and
	// WithoutIdempotence. The command names its flags here.
	LimitName, NoIdempotenceName string
	// TraceHeaders, if set, returns the headers that carry ctx's trace. Each replaces the
	// record's own of that key, and one with a nil value only removes them.
	TraceHeaders func(ctx context.Context) []Header
}

// Header mirrors producer.Header.
type Header struct {
	Key   string
	Value []byte
}

// Result mirrors producer.Result.
type Result struct {
	Metadata  any
	Topic     string
	Partition int32
	Offset    int64
	Err       error
}

// IsFatal reports whether err would be the same on every attempt.
func (s *Settings) IsFatal(err error) bool {
	return s.Classifier.Classify(err).Disposition == classify.Fatal
}

// RequestTimeout is how long an engine waits for one broker to answer. A silent
// broker can be asked several times before a client turns to the new leader, and
// all of that has to fit into the delivery timeout.
func (s *Settings) RequestTimeout() time.Duration {
	return min(max(s.DeliveryTimeout/8, 2*time.Second), 30*time.Second)
}

// Partitioner describes the user's partitioner, which both clients call on their own goroutines.
var Partitioner = usercode.Func{Name: "the partitioner", FatalAs: "partitioner_panicked"}
