package main

// simulator runs the seeds that CI does, and stops at the first that fails.
const simulator = "./internal/testsupport/sim -schedules 10000"

// These are for the simulator alone to catch.
var _ = add([]mutant{
	{
		"simulated: a source that sees a cancellation first has finished", "internal/stream/lifecycle/attempt.go",
		"m.cancelled = true // the source has heard of it first", "e.Interrupted = false",
		simulator, "Schedules",
	},
	{
		"simulated: the stream is taken though the dial has failed", "internal/stream/lifecycle/attempt.go",
		"case e.Err != nil:\n\t\tm.fail(fault.WithCode(", "case e.Err != nil && m.status.Holding:\n\t\tm.fail(fault.WithCode(",
		simulator, "Schedules",
	},
	{
		"simulated: a write in doubt is not settled before the replay", "internal/stream/keeper/keeper.go",
		"k.lease.Settle(ctx)", "k.lease.Refresh(ctx)",
		simulator, "Schedules",
	},
	{
		"simulated: a lease counts from the answer to its renewal", "internal/stream/lifecycle/standby.go",
		"m.standby.until = m.checkpoint.began + m.cfg.Lease", "m.standby.until = m.now + m.cfg.Lease",
		simulator, "Schedules",
	},
	{
		"simulated: a standby allows nothing for drifting clocks", "internal/stream/lifecycle/standby.go",
		"m.after(lease+lease/5)", "m.after(lease-lease/5)",
		simulator, "Schedules",
	},
	{
		"simulated: a takeover does not name the version that it has watched", "internal/positions/registry/acquire.go",
		"case c.Lease > 0 && current.version != c.Version:", "case false:",
		simulator, "Schedules",
	},
	{
		"simulated: a lease is enforced only by its timer", "internal/stream/lifecycle/standby.go",
		"\treturn m.standby.until\n", "\treturn Never\n",
		simulator, "Schedules",
	},
	{
		"simulated: a request lists a partition twice", "internal/delivery/core/request.go",
		"\t\tfull = r.bytes >= b.pacer.Window()/3\n", "\t\tif len(p.queue) > 0 && !next.fence {\n\t\t\tp.batch = nil\n\t\t\tif more := c.nextBatch(p); more != nil {\n\t\t\t\tr.Batches = append(r.Batches, more)\n\t\t\t}\n\t\t}\n",
		simulator, "Schedules",
	},
	{
		"simulated: a batch that may have landed is changed under its old sequence numbers", "internal/delivery/core/request.go",
		"p.spent = p.spent || b.mayHaveLanded", "_ = b.mayHaveLanded",
		simulator, "Schedules",
	},
	{
		"simulated: an unknown error counts as a refusal", "internal/delivery/core/answer.go",
		"b.mayHaveLanded, event.Kind = true, Failed", "event.Kind = Failed",
		simulator, "Schedules",
	},
	{
		"simulated: a batch goes behind one that is refused", "internal/delivery/core/answer.go",
		"\t\ts.Flow.held++\n", "\t\ts.Flow.held = 0\n",
		simulator, "Schedules",
	},
	{
		"simulated: a refused batch uses up its sequence numbers", "internal/delivery/core/answer.go",
		"\tp, s := b.partition, b.segments[0]\n", "\tp, s := b.partition, b.segments[0]\n\tp.producer.Sequence++\n",
		simulator, "Schedules",
	},
	{
		"simulated: a partition that a response lacks is acknowledged", "internal/delivery/core/answer.go",
		"\t\t\tresult = response.Results[i]\n", "\t\t\tresult = response.Results[i]\n\t\t\tresult.Answered = true\n",
		simulator, "Schedules",
	},
	{
		"simulated: an answer to a fence counts as delivery", "internal/delivery/core/answer.go",
		"\tcase b.fence:\n", "\tcase b.fence && (code != 0 || b.segments[0].Data.Count > 1 || b.segments[0].done):\n",
		simulator, "Schedules",
	},
	{
		"simulated: a batch spans the wrap of the sequence numbers", "internal/delivery/core/request.go",
		" || int(p.producer.Sequence)+b.Data.Count >= math.MaxInt32", " || math.MaxInt32 < 0",
		simulator, "Schedules",
	},
	{
		"simulated: a latched sender's records are retried", "internal/delivery/core/request.go",
		"{ return s.done }) {", "{ return false }) {",
		simulator, "Schedules",
	},
	{
		"simulated: a forgotten topic comes back under its old epoch", "internal/delivery/core/core.go",
		"max(next.Epoch, p.producer.Epoch+1)", "max(next.Epoch, p.producer.Epoch)",
		simulator, "Schedules",
	},
	{
		"simulated: an old writer is not fenced", "internal/delivery/core/fence.go",
		"if due < 0 || ", "if true || ",
		simulator, "Schedules",
	},
	{
		"simulated: a fence is not above every epoch of the old writer", "internal/delivery/core/fence.go",
		"fenceEpoch = lastOwnEpoch + 1", "fenceEpoch = 1",
		simulator, "Schedules",
	},
	{
		"simulated: a restart does not store its producer id", "internal/stream/keeper/keeper.go",
		"if u.Opens && ", "if false && ",
		simulator, "Schedules",
	},
	{
		"simulated: a sender that ended in doubt is forgotten", "internal/positions/fence/fence.go",
		"s.known && !s.doubted && ", "s.known && ",
		simulator, "Schedules",
	},
})
