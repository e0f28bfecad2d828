package main

var _ = add([]mutant{
	{
		"no latch check in Send", "internal/delivery/ledger/ledger.go",
		"if l.failure != nil {\n\t\treturn l.failure", "if false {\n\t\treturn l.failure",
		"./producer", "LatchRejectsLaterRecords",
	},
	{
		"no latch check in a new barrier", "internal/delivery/ledger/barrier.go",
		"Barrier{target: l.next, err: l.failure}", "Barrier{target: l.next}",
		"./producer", "Latch",
	},
	{
		"no latch check in a waiting barrier", "internal/delivery/ledger/barrier.go",
		"return l.latch != nil, l.latch", "return l.latch != nil, nil",
		"./producer", "Latch",
	},
	{
		"the Errors channel of a producer that was taken over is ignored", "producer/wrap.go",
		"for _, f := range failed {", "for _, f := range failed[:0] {",
		"./producer", "FailedSend",
	},
	{
		"a later failure overwrites the first", "internal/delivery/ledger/ledger.go",
		"if l.latch != nil {\n\t\treturn false", "if l.failure = err; l.latch != nil {\n\t\treturn false",
		"./producer", "FirstCause",
	},
	{
		"a record is settled before the latch is set", "producer/wrap.go",
		"\t\ts.fail(err)\n", "\t\tdefer s.fail(err)\n",
		"./producer", "Latched",
	},
	{
		"a barrier passes a cancelled Send", "internal/delivery/ledger/barrier.go",
		"err: l.failure}", "err: l.latch}",
		"./producer", "Hole",
	},
	{
		"acks=1 is allowed", "producer/new.go",
		"case cfg.Producer.RequiredAcks != sarama.WaitForAll:", "case cfg.Producer.RequiredAcks == sarama.NoResponse:",
		"./producer", "Config",
	},
	{
		"sarama's error codes are ignored", "internal/delivery/saramaclient/produce.go",
		"Code: int16(block.Err), ", "",
		"./e2e/sender", "FirstFailureLatches/sarama",
	},
	{
		"franz-go's error codes are ignored", "producer/franz/client.go",
		"Code: p.ErrorCode, Offset", "Offset",
		"./e2e/sender", "FirstFailureLatches/franz",
	},
	{
		"on sarama, a partition that a response lacks is acknowledged", "internal/delivery/saramaclient/produce.go",
		"\t\tif block := ", "\t\tresults[i].Answered = true\n\t\tif block := ",
		"./e2e/sender", "ResponseLacks",
	},
	{
		"on franz-go, a partition that a response lacks is acknowledged", "producer/franz/client.go",
		"results := make([]core.Result, len(r.Batches))", "results := slices.Repeat([]core.Result{{Answered: true}}, len(r.Batches))",
		"./e2e/sender", "ResponseLacks",
	},
	{
		"franz-go may run with acks=1", "producer/franz/options.go",
		"kgo.RequiredAcks(kgo.AllISRAcks()),", "",
		"./e2e/sender", "WeakSettings/franz",
	},
	{
		"a shared client writes for a sender whose guard refuses", "producer/client.go",
		"\tif !c.guarded.Load() {", "\tif true {",
		"./e2e/sender", "SharersHaveTheirOwn",
	},
	{
		"a good record is called invalid for another's fault", "producer/latch.go",
		"if blamesRecord(e.First) {", "if false {",
		"./e2e/sender", "OnlyTheBadRecord",
	},
	{
		"a checkpoint is resumed against another cluster", "internal/positions/fence/fence.go",
		"if !l.Reset {", "if false {",
		"./e2e/sender", "CheckpointBelongsToOneCluster",
	},
})
