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
		"simulated: a write in doubt is not settled before the replay", "internal/stream/lifecycle/checkpoint.go",
		"UseStore{Op: OpSettle}", "UseStore{Op: OpCheck}",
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
		"simulated: a shared sender goes on with a fenced stream's records", "internal/stream/share/share.go",
		"return g.failure == nil && (m.Ledger.Oldest() != nil || g.handing.Member == m)", "return false",
		simulator, "Schedules",
	},
	{
		"simulated: a trial lets a record pass one with its key", "internal/stream/search/trial.go",
		" && !waits {", " && (waits || true) {",
		simulator, "Schedules",
	},
})
