// Package coordinator shows, without pawl, the two ways in which Apache Kafka answers with
// older offsets of a group than it has acknowledged, although no commit went back or was
// lost. That is why the chaos run judges a group's rewinds by __consumer_offsets. The test
// is about Kafka, so CI does not run it:
//
//	go test -tags e2e -count=1 -v ./e2e/chaos/coordinator
package coordinator
