// Package pawltest runs the pawl command against a [kafkatest.Cluster] under a
// steady feed of numbered records, samples its checkpoints, and audits the result.
// It needs a Unix.
package pawltest
