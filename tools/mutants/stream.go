package main

var _ = add([]mutant{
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
		"store: a frozen save is not revoked when its lock is replaced", "checkpoint/filestore/lock.go",
		"if err != nil || held.Size() == 0 {", "if err != nil || held.Size() >= 0 {",
		"./checkpoint/filestore", "Frozen",
	},
	{
		"store: a shared statement that failed gives answers", "checkpoint/pgstore/batch.go",
		"if shared.err != nil {", "if false {",
		"./checkpoint/pgstore", "Failure",
	},
	{
		"store: a shared update ignores the version", "checkpoint/pgstore/write.go",
		" AND t.version = c.old", "",
		"-tags e2e ./e2e/postgres", "LoseNoUpdate/read",
	},
	{
		"store: a shared write counts before its commit", "checkpoint/pgstore/read.go",
		"return rows.Err()", "return nil",
		"-tags e2e ./e2e/postgres", "FailsAtItsCommit",
	},
	{
		"no fsync of a dead letter", "pipeline/deadletter/file.go",
		"f.sync(file), ", "",
		"./pipeline/deadletter", "Synced",
	},
	{
		"a share forgets the doubt of an earlier one", "internal/positions/fence/fence.go",
		"s.doubted || l.Lists(s.last)", "s.doubted && l.Lists(s.last)",
		"./e2e/sender", "DoubtOutlasts",
	},
	{
		"a commit comes before its barrier", "internal/positions/commit/core.go",
		"barrier: barrier})", "barrier: Passed})",
		"./checkpoint", "Barrier",
	},
	{
		"a mark passes a record that the dead-letter handler did not keep", "pipeline/output.go",
		"\t\to.refuse(err)\n", "",
		"./pipeline", "Rejected",
	},
	{
		"a mark passes records that a search still holds", "pipeline/output.go",
		"if barrier == nil {", "if true {",
		"./pipeline", "WaitsForTheHandler",
	},
	{
		"a record that was set aside bears witness", "pipeline/blame.go",
		"if s.trying.Load() {", "if false {",
		"./e2e/search", "NoWitness",
	},
	{
		"a sender does not ask the lease before it writes", "pipeline/guard.go",
		"case !expiry.IsZero() &&", "case false && !expiry.IsZero() &&",
		"./pipeline", "Frozen",
	},
	{
		"lease: the write guard ignores the wall clock", "pipeline/guard.go",
		" || g.wallClock().UnixNano() >= t.UnixNano()", "",
		"./pipeline", "Suspended",
	},
	{
		"lease: a standby waits out its own, and not the holder's", "internal/stream/lifecycle/standby.go",
		"cmp.Or(seen.Lease, m.cfg.Lease)", "cmp.Or(m.cfg.Lease, seen.Lease)",
		"./pipeline", "HoldersLease",
	},
	{
		"lease: two terms with one epoch count as one", "internal/positions/registry/entry.go",
		"term{e.epoch, e.token}", "term{epoch: e.epoch}",
		"./internal/positions/registry", "SameEpoch",
	},
})
