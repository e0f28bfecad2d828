// Package group consumes Kafka topics as a member of a consumer group, and commits
// an input offset only after Kafka has acknowledged every record made from that
// message and from those before it in its partition.
//
// [NewSource] turns a function from one message to any number of records into a
// [pipeline.Source]. The stream needs no store, since the group's offsets are its
// checkpoint. Restarts, dead letters, status and metrics are the pipeline's. To
// scale out, run more processes with the same group.
//
// A rebalance or a shutdown first drains and commits, and so makes no duplicates.
// A member that dies, or cannot drain within the rebalance timeout, commits nothing
// further: the next owner of its partitions repeats what was not committed. It also
// starts no further write, so that its records cannot land behind the next owner's.
package group
