package main

var _ = add([]mutant{
	{
		"a mark passes an open reservation", "internal/positions/commit/prefix.go",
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
		"if o.link.searching.Load() && o.search.holdMark(m) {", "if false {",
		"./pipeline", "WaitsForTheHandler",
	},
	{
		"a sender does not ask the lease before it writes", "pipeline/guard.go",
		"case !expiry.IsZero() &&", "case false && !expiry.IsZero() &&",
		"./pipeline", "Frozen",
	},
})
