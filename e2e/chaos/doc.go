// Package chaos runs "pawl relay" and "pawl mirror" on Apache Kafka under a seeded
// schedule of faults, and audits what they delivered. Its test needs the e2e tag:
//
//	go test -tags e2e -count=1 -v ./e2e/chaos [-seed N] [-records N] [-faults N] [-duration D]
//		[-pipeline relay,mirror] [-engine sarama,franz]
//
// A seed fixes which faults come, in what order and after what pauses. It cannot
// fix what the processes are doing at those moments.
package chaos
