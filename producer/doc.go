// Package producer writes to Kafka asynchronously and tells you when it is safe
// to save your source's position.
//
// Send records, then call [NonTransactionalSender.SnapshotState] or wait for a
// [Barrier]. Nil means that all in-sync replicas have every record sent before.
// The first failure latches: from then on every call returns it, under the code
// PRODUCE_DATA_FAILED, so no later success can hide a lost record. To go on,
// close the sender, dial a new one and send again from the last saved position.
//
// A failure means that the outcome is unknown, not that nothing was written, so
// a replay can write duplicates.
//
// Package checkpoint saves positions behind barriers for you.
package producer
