// Package pgsource captures the changes of a PostgreSQL database, version 15 or later,
// through logical replication with pgoutput.
//
// [NewWithRepair] returns a source for package pipeline. It publishes the tables, creates a slot,
// snapshots the existing rows beside the stream, and passes each [Change] to a [Format].
// Package pgformat has Debezium's events, plain JSON and an outbox.
//
// Each key's latest record is its table's row. Where a migration changes rows without the log, the source
// sends the table again and deletes what has gone. Where it cannot, its status says that the table is
// out of sync. [Verify] checks that.
//
// Changes come in commit order, at least once. A snapshot's row never follows a newer
// change to its key. The slot is confirmed only behind the stored checkpoint, and a server
// that cannot continue from the checkpoint stops the stream with [ErrGap].
//
// The slot makes the server keep its log until the stream has read it. Call [Drop] when a
// stream is retired. docs/cdc.md is the manual.
package pgsource
