// Package chaos runs "pawl relay", a pair of standby relays and "pawl mirror" on Apache
// Kafka under a seeded schedule of faults, and audits what they delivered: nothing
// lost, no checkpoint early or going back, no record first arriving out of its key's
// order, and no key left with an old value. Its test needs the e2e tag:
//
//	go test -tags e2e -count=1 -v ./e2e/chaos [-seed N] [-records N] [-faults N] [-duration D]
//		[-pipeline relay,standby,mirror] [-engine sarama,franz]
//
// A seed fixes which faults come, in what order and after what pauses. It cannot
// fix what the processes are doing at those moments.
package chaos
