// Package checkpoint stores each stream's position, and only once Kafka has
// acknowledged the records before it.
//
// [Open] binds a stream to its sender and returns a [Writer]: resume from its
// Position, and Mark positions as you send. The writer does the committing. A
// position is opaque text that only its source reads.
//
// Opening a stream fences whoever wrote it before, so two processes never both
// move one position. Fencing protects checkpoints, not the topic.
//
// A [Registry] lists, resets and removes streams. Both work on any [Store]; see
// packages filestore and pgstore.
package checkpoint
