package main

var _ = add([]mutant{
	{
		"a commit comes before its barrier", "internal/positions/commit/committer.go",
		"c.queue.add(Mark{", "c.queue.passed = (Mark{",
		"./checkpoint", "Barrier",
	},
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
		"a mark passes a record that the dead-letter handler did not keep", "pipeline/output.go",
		"if hole != nil {", "if false && hole != nil {",
		"./pipeline", "Rejected",
	},
	{
		"a mark passes records that a search still holds", "pipeline/output.go",
		"if a.search != nil && a.search.holdMark(heldMark{position, records}) {", "if false {",
		"./pipeline", "WaitsForTheHandler",
	},
})
