package main

// mutant replaces old, which stands once in file, with new. One of the tests of pkg
// that match the pattern tests must then fail.
type mutant struct{ name, file, old, new, pkg, tests string }

var mutants = []mutant{
	{
		"no latch check in Send", "internal/ledger/ledger.go",
		"if err := l.Refusal(); err != nil {", "if err := l.closed; err != nil {",
		"./producer", "Latch",
	},
	{
		"no latch check in a new barrier", "internal/ledger/barrier.go",
		"Barrier{target: l.next, err: l.failure}", "Barrier{target: l.next}",
		"./producer", "Latch",
	},
	{
		"no latch check in a waiting barrier", "internal/ledger/barrier.go",
		"return l.latch != nil, l.latch", "return l.latch != nil, nil",
		"./producer", "Latch",
	},
	{
		"the Errors channel of a producer that was taken over is ignored", "internal/saramaengine/adopt.go",
		"for i, f := range failed {\n\t\tswitch", "for i, f := range failed[:0] {\n\t\tswitch",
		"./producer", "FailedSend",
	},
	{
		"a later failure overwrites the first", "internal/ledger/ledger.go",
		"if l.latch != nil {\n\t\treturn false", "if l.failure = err; l.latch != nil {\n\t\treturn false",
		"./producer", "FirstCause",
	},
	{
		"a record is settled before the latch is set", "producer/results.go",
		"\ts.fail(err)\n", "\ts.mu.Lock(); s.ledger.Ack(&e.Entry); s.mu.Unlock(); s.fail(err)\n",
		"./producer", "Latched",
	},
	{
		"a barrier passes a cancelled Send", "internal/ledger/barrier.go",
		"err: l.failure}", "err: l.latch}",
		"./producer", "Hole",
	},
	{
		"a slab is reused while one of its records is pending", "internal/engine/pool.go",
		"s.returned == slabLen {", "s.returned == slabLen-1 {",
		"./internal/engine", "Slab",
	},
	{
		"acks=1 is allowed", "internal/saramaengine/config.go",
		"case p.RequiredAcks != sarama.WaitForAll:", "case p.RequiredAcks == sarama.NoResponse:",
		"./producer", "Config",
	},
	{
		"a commit comes before its barrier", "internal/commit/committer.go",
		"c.queue.add(Mark{", "c.queue.passed = (Mark{",
		"./checkpoint", "Barrier",
	},
	{
		"a mark passes an open reservation", "internal/commit/prefix.go",
		"if p.last == nil {", "if true {",
		"./checkpoint", "Reservations",
	},
	{
		"no fsync of a checkpoint's file", "checkpoint/filestore/save.go",
		"err = f.Sync()", "err = nil",
		"./checkpoint/filestore", ".",
	},
	{
		"no fsync of a checkpoint's folder", "checkpoint/filestore/save.go",
		"if err := s.syncDir(s.dir); err != nil {", "if err := error(nil); err != nil {",
		"./checkpoint/filestore", ".",
	},
	{
		"no fsync of a dead letter", "pipeline/deadletter/file.go",
		"f.disk.sync(file), ", "",
		"./pipeline/deadletter", "Synced",
	},
	{
		"a mark passes a record that the dead-letter handler did not keep", "pipeline/output.go",
		"if hole != nil {", "if false && hole != nil {",
		"./pipeline", "Rejected",
	},
	{
		"a mark passes records that a search still holds", "pipeline/output.go",
		"if a.search != nil && a.search.holdMark(heldMark{position, records}) {", "if false {",
		"./pipeline", "WaitsForTheHandler",
	},
	{
		"a dialled producer's Errors channel is read as successes", "internal/saramaengine/dial.go",
		"d.sink.Failed(&m.Envelope, f.Msg.Partition, explain(f.Err, d.cfg))", "d.sink.Acked(&m.Envelope, f.Msg.Partition, -1)",
		"./e2e/sender", "FirstFailureLatches/sarama",
	},
	{
		"franz-go's errors are ignored", "producer/franz/message.go",
		"case err == nil:", "case err == nil || d.life.Err() == nil:",
		"./e2e/sender", "FirstFailureLatches/franz",
	},
	{
		"franz-go may run with acks=1", "producer/franz/options.go",
		"kgo.RequiredAcks(kgo.AllISRAcks()),", "",
		"./e2e/sender", "WeakSettings/franz",
	},
	{
		"a group's commit counts though the broker refused it", "group/coordinator.go",
		"return refusal(response, offsets)", "_ = response; return nil",
		"./e2e/group", "Refusals/commit_denied",
	},
}
