// Package pipeline runs sources into Kafka, restarts what can heal, and stops
// what cannot.
//
// You write a [Source]: read from a position, send records, mark positions. Each
// attempt dials a sender, loads the stream's checkpoint, runs the source, and
// commits behind barriers. When an attempt fails, its first failure decides. A
// FATAL one is terminal. Any other restarts the stream from its checkpoint and
// spends the restart budget, which only progress refills.
//
// No record is ever skipped. One that is itself at fault stops its stream, or goes
// to the stream's [DeadLetterFunc] before the checkpoint passes it.
package pipeline
