// Package mocks lets you test code that uses pawl with no broker and no disk.
// The senders are real ones, so they pass barriers, latch and stop as in production.
//
//   - [NewSender] runs on sarama's own mock, for tests that set expectations.
//   - [NewProducer] holds each record until the test acknowledges or fails it.
//   - [NewCluster] dials senders for a pipeline, and remembers across restarts.
//   - [NewStore] keeps checkpoints in memory, and fails on demand.
//
// All of them work inside testing/synctest.
package mocks
