// Package kafka tests the promise on Apache Kafka, under faults. The tests need
// the build tag e2e; docs/development.md says how to run them.
package kafka
