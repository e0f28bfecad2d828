// Package envelope holds the sender's copies of records, and recycles their memory.
package envelope

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/pawl/pawl/internal/delivery/ledger"
)

// Envelope is the sender's copy of one record. An engine embeds it beside its
// client's own message, so that both come from one pooled allocation. Its size shows in
// the benchmark, and what an acknowledgement touches comes first.
type Envelope struct {
	ledger.Entry[*Envelope]
	slab *slab // nil for a single envelope
	// Held, if set, counts the bytes that the client holds of the topic. The sender takes Size
	// off it when the record is acknowledged.
	Held     *atomic.Int64
	Since    time.Duration // when Send was called, on the sender's clock
	Payload  uint32        // bytes of the key and the value
	Reported bool          // the result callback has had this record
	OwnTime  bool          // its timestamp is not the time of sending

	// What an engine may read of the record, beside what Load is given.
	Metadata any
	Topic    string

	Carrier Carrier
	Next    *Envelope // in the engine's inbox

	// The rest is the sender's.
	Buffer []byte        // backs the key, the value and the headers' values
	Room   chan struct{} // set while Send waits for room
}

// recordOverhead is the most that a batch adds to a record.
const recordOverhead = 36

// Size is no less than what the record takes in a request, and seldom twice that.
func (e *Envelope) Size() int { return e.Cost - Bookkeeping + recordOverhead }

// Carrier is the engine's half of an envelope.
type Carrier interface {
	// Load fills in the client's message from the envelope and the rest of the record.
	// A nil key or value is null, and a zero timestamp means now. AddHeader follows
	// for each of its headers, whose keys take keyBytes together. Both may run under the
	// sender's lock, so they only copy.
	Load(key, value []byte, timestamp time.Time, partition int32, headers, keyBytes int)
	AddHeader(key string, value []byte)
	// Submit queues the record for the client, in the order of the calls. It never
	// waits, and it is harmless after the engine's life has ended. The client's hooks may
	// read the values of trace, which must cancel nothing.
	Submit(trace context.Context)
}
