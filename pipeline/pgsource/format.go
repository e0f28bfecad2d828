package pgsource

import (
	"context"
	"slices"
	"sync"

	"github.com/pawl/pawl/producer"
)

// Format is an [Encoder], and what the source must know of its records to read a topic back.
// Package pgformat has the usual ones. For a format of your own, Encode and Route are enough.
// Calls of its functions never overlap.
type Format struct {
	Encode Encoder

	// Route says where a table's records go. An error refuses the table: it stops a first
	// start, and later puts the table out of sync. If it comes with Events set, it always stops
	// the stream, since no repair brings back an event.
	Route func(t *Table) (Route, error)

	// Parse reads a record that Encode has made, now or under an earlier shape of its table. It is not
	// called for a tombstone. If it is nil, the whole value stands for the row.
	Parse func(ctx context.Context, r *producer.Record) (Parsed, error)

	// Delete sends the records that remove the key of last, which is the topic's latest record of
	// a row that is gone. c has the table as it is now, the LSN and the time, and no rows. If
	// Delete is nil, a tombstone is sent.
	Delete func(ctx context.Context, c *Change, last *producer.Record, send func(producer.Record) error) error

	// Commit, if set, is called after the last change of each transaction that Encode was given. c has the
	// commit's LSN, XID and Time. When a stream resumes inside a transaction, Encode is then given that
	// transaction's earlier changes again, and their records are dropped.
	Commit Encoder

	// Key turns a record's key back into PostgreSQL's text, with one value for each of t.Key. It
	// reports false if it cannot. It tells the rows of a partition that was dropped, which stay
	// in the topic, from those of one that was truncated.
	Key func(ctx context.Context, t *Table, key []byte) (values [][]byte, ok bool)
}

// Route is where a table's records go, and what they are there.
type Route struct {
	// Topic is empty if it depends on the row.
	Topic string
	// Events says that the rows are events, as in an outbox. Those that exist at the start are sent
	// in the order in which they were written, before any new one, and never again by a repair.
	Events bool
	// Limit, if set, says why the topic is not a copy of this table alone, with one key for each row:
	// for instance "other tables share its topic". No key is then deleted from it, nor is it verified.
	Limit string
	// MayShare says that the user has chosen Topic. Another table may then have it too, which limits both.
	MayShare bool
	// Settings is any text that changes when a setting changes the table's records or keys.
	// The table is then sent again.
	Settings string
}

// Parsed is what a record says of its row.
type Parsed struct {
	Deleted bool
	// Row is the same for any two records of the same row, whatever their times and operations. It
	// leaves out null columns, since adding one alters no row. It is valid until the next call.
	Row []byte
	// LSN is the record's [Change.LSN], or 0 if the format leaves that out.
	LSN uint64
}

// Topics reads back the topics that a stream writes. Package pgtopics has one for franz-go.
// Its functions must be safe for concurrent use.
type Topics struct {
	// Describe leaves out the topics that do not exist. It fills in Start and End only if offsets is set.
	Describe func(ctx context.Context, names []string, offsets bool) (map[string]Topic, error)

	// Read visits, for each partition p in the order of its offsets, the records from offset from[p] up to,
	// and without, to[p]. It passes over those that retention or compaction has removed. Calls of visit do
	// not overlap, r is valid only during one, and an error from one ends the read.
	Read func(ctx context.Context, topic string, from, to []int64, visit func(partition int32, offset int64, r *producer.Record) error) error
}

// Topic is the state of one topic.
type Topic struct {
	// ID is new when a topic is made again. It is zero on brokers older than Kafka 2.8.
	ID         [16]byte
	Partitions int
	// Compacted says that cleanup.policy has compact, and Expires that it has delete. Without the
	// right to read the topic's settings, only Expires is set. Both come only with offsets.
	Compacted, Expires bool
	// Start and End have each partition's first offset, and its high watermark.
	Start, End []int64
}

// isEmpty reports whether a topic has never had a record.
func (t Topic) isEmpty() bool {
	return !slices.ContainsFunc(t.End, func(end int64) bool { return end > 0 })
}

// codec is a Format with the lock that keeps its calls from overlapping.
type codec struct {
	sync.Mutex
	Format
}

func (c *codec) route(t *Table) (Route, error) {
	if c.Route == nil {
		return Route{Limit: "the source was not made by NewWithRepair"}, nil
	}
	c.Lock()
	defer c.Unlock()
	return c.Route(t)
}

func (c *codec) locked(fn func() error) error {
	c.Lock()
	defer c.Unlock()
	return fn()
}
