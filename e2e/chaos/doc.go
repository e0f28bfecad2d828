// Package chaos runs relays, pairs of standby relays, mirrors and "pawl cdc" together on
// Apache Kafka and PostgreSQL, under a seeded schedule of faults. Its test needs the e2e tag:
//
//	go test -tags e2e -count=1 -v ./e2e/chaos [-seed N] [-records N] [-faults N] [-duration D]
//		[-recovery D] [-pipeline relay,standby,mirror,cdc] [-engine sarama,franz]
//
// Each kind of pipeline runs as three streams. Two of them, one on each engine, get every
// fault but kills, so their processes live through the whole run. The third is killed too,
// and changes its engine with each start. The kinds share the records equally. The tables
// that cdc captures are migrated and truncated amid the other faults. The run fails if:
//
//   - a record is lost, or is written only after a checkpoint was seen to cover it;
//   - a checkpoint goes back;
//   - a record first arrives out of its key's order, or a key is left with an old value;
//   - a topic's latest records are not its table's rows, by this package's comparison or by "pawl verify cdc";
//   - a process ends by itself, or is not ready at the end;
//   - a stream is not delivering again within -recovery of a round's last fault;
//   - the processes that are never killed have more goroutines, descriptors or live heap
//     after the last round than after the first tenth of the rounds, beyond a small allowance.
//
// A seed fixes which faults come, in what order and after what pauses. It cannot fix what
// the processes are doing at those moments. With -artifacts, go test keeps their logs.
package chaos
