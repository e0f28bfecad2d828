package main

var _ = add([]mutant{
	{
		"no latch check in Send", "internal/delivery/ledger/ledger.go",
		"if err := l.Refusal(); err != nil {", "if err := l.closed; err != nil {",
		"./producer", "Latch",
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
		"the Errors channel of a producer that was taken over is ignored", "internal/delivery/saramaengine/adopt.go",
		"for i, f := range failed {\n\t\tswitch", "for i, f := range failed[:0] {\n\t\tswitch",
		"./producer", "FailedSend",
	},
	{
		"a later failure overwrites the first", "internal/delivery/ledger/ledger.go",
		"if l.latch != nil {\n\t\treturn false", "if l.failure = err; l.latch != nil {\n\t\treturn false",
		"./producer", "FirstCause",
	},
	{
		"a record is settled before the latch is set", "producer/results.go",
		"\ts.fail(err)\n", "\ts.mu.Lock(); s.ledger.Ack(&e.Entry); s.mu.Unlock(); s.fail(err)\n",
		"./producer", "Latched",
	},
	{
		"a barrier passes a cancelled Send", "internal/delivery/ledger/barrier.go",
		"err: l.failure}", "err: l.latch}",
		"./producer", "Hole",
	},
	{
		"a slab is reused while one of its records is pending", "internal/delivery/envelope/pool.go",
		"s.returned == slabLen {", "s.returned == slabLen-1 {",
		"./internal/delivery/envelope", "Slab",
	},
	{
		"acks=1 is allowed", "internal/delivery/saramaengine/config.go",
		"case p.RequiredAcks != sarama.WaitForAll:", "case p.RequiredAcks == sarama.NoResponse:",
		"./producer", "Config",
	},
	{
		"a dialled producer's Errors channel is read as successes", "internal/delivery/saramaengine/dial.go",
		"d.sink.Failed(&m.Envelope, f.Msg.Partition, explain(f.Err, d.cfg, d.settings.LimitName))", "d.sink.Acked(&m.Envelope, f.Msg.Partition, -1)",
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
		"sarama may write while a failure is on its way to the latch", "internal/delivery/saramaengine/order.go",
		"if isProduce(p) {", "if isProduce(p) && false {",
		"./e2e/sender", "NothingLandsBehindAFailedBatch/.*/sarama",
	},
	{
		"franz-go goes on after a failed batch", "producer/franz/log.go",
		"\t\tl.halt()\n", "",
		"./e2e/sender", "NothingLandsBehindAFailedBatch/.*/franz",
	},
	{
		"franz-go goes on after its partitioner has failed", "producer/franz/partitioner.go",
		"\tp.halt()\n", "",
		"./e2e/sender", "ThePartitionerFails/franz",
	},
})
