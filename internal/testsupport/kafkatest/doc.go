// Package kafkatest runs Apache Kafka on loopback for tests, chaos runs and
// benchmarks, and breaks it on request. It needs Java 17 or later, a Unix, and
// Maven for the first download.
//
// A cluster is three brokers, numbered from 0, and one KRaft controller in a
// process of its own, so that any number of brokers can be down while the
// controller still shrinks replica sets and moves leaders. Topics default to
// three replicas and min.insync.replicas=2, and are never created on demand.
//
// Methods that change the cluster return once every running broker has seen the
// change. All are safe for concurrent use, but one broker takes one fault at a
// time.
package kafkatest
