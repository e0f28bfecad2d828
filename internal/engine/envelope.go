package engine

import (
	"time"

	"github.com/pawl/pawl/internal/ledger"
)

// Envelope is the sender's copy of one record. An engine embeds it beside its
// client's own message, so that both come from one pooled allocation.
type Envelope struct {
	ledger.Entry[*Envelope]
	Carrier Carrier
	next    *Envelope // in the engine's inbox

	// The record. An engine only reads it.
	Topic     string
	Key       []byte // nil is null
	Value     []byte // nil is null
	Headers   []Header
	Timestamp time.Time // zero means now
	Metadata  any
	Partition int32

	// The rest is the sender's.
	Reported bool          // the result callback has had this record
	Since    time.Duration // when Send was called, on the sender's clock
	Buffer   []byte        // backs Key, Value and the headers' values
	Room     chan struct{} // set while Send waits for room
}

// Carrier is the engine's half of an envelope.
type Carrier interface {
	// Submit queues the record for the client, in the order of the calls. It waits
	// for a moment at most, and it is harmless after the engine's life has ended.
	Submit()
}

// Time returns the record's timestamp, or now if it has none.
func (e *Envelope) Time(now time.Time) time.Time {
	if e.Timestamp.IsZero() {
		return now
	}
	return e.Timestamp
}

// Header mirrors producer.Header.
type Header struct {
	Key   string
	Value []byte
}
