package main

var _ = add([]mutant{
	{
		"a file that was rewritten to the same size passes for unchanged", "internal/tail/match.go",
		"(f.stamp == r.stamp || !r.finished", "(f.Size == r.Size || !r.finished",
		"./internal/tail", "SameSize",
	},
	{
		"a missing counter is no loss", "internal/tail/plan.go",
		"if !own.counted {", "if true {",
		"./internal/tail", "ThatIsGone",
	},
	{
		"late writes to a finished file are not sent", "internal/tail/match.go",
		"r.finished, r.LeftOut, r.begun = false, false, true", "",
		"./internal/tail", "FollowThroughRotation$",
	},
	{
		"any file passes for that of line 0", "internal/tail/update.go",
		"r.Starts, r.Known = starts, starts[len(starts)-1]", "_ = starts",
		"./internal/tail", "AheadOfLine0",
	},
	{
		"a folder is listed only once in a look", "internal/tail/look.go",
		"err != nil || !files.stillHolds(again) {", "err != nil || false && !files.stillHolds(again) {",
		"./internal/tail", "MovesDuringAListing",
	},
	{
		"a half-written line is sent while its writer has the file open", "internal/tail/send.go",
		"hasWriter(r.file.handle); r.held {", "hasWriter(r.file.handle); false {",
		"./internal/tail", "WriterHasOpen",
	},
	{
		"a half-compressed file is sent beside its original", "internal/tail/match.go",
		"\tm.findHalfCompressed()\n", "",
		"./internal/tail", "NoLineIsLost",
	},
	{
		"the position passes a line that the sink has refused", "internal/tail/send.go",
		"if err := l.sink.Line(&out); err != nil {\n", "if err := l.sink.Line(&out); err != nil {\nl.table.advance(r, line.Place)\n",
		"./pipeline/filesource", "CancellingRepeats",
	},
	{
		"lines are sent before their origin is stored", "internal/tail/log.go",
		"return l.sink.Begin()", "return nil",
		"./pipeline/filesource", "LookAlike|BeforeItsFirst",
	},
	{
		"logs beyond the limit never get a turn", "pipeline/filesource/manager.go",
		"m.crowded.Store(len(waiting) > room)", "m.crowded.Store(false)",
		"./pipeline/filesource", "MoreFilesThanTheLimit",
	},
	{
		"a log that was rotated before it was seen is not found", "pipeline/filesource/discover.go",
		"m.patterns.withRotated().expand()", "m.patterns.expand()",
		"./pipeline/filesource", "DuringAnOutage",
	},
	{
		"a position keeps the copy of a file that it leaves out", "internal/tail/position.go",
		"p.Copies = nil //", "//",
		"./internal/tail", "ThePositionLeavesOut",
	},
	{
		"a log that makes room passes for gone", "pipeline/filesource/manager.go",
		"!dismissed && l.log.IsGone() &&", "!dismissed &&",
		"./pipeline/filesource", "MakesRoomInTheMiddle",
	},
	{
		"a file that starts like a finished one passes for it", "internal/tail/match.go",
		"&& !m.isLike(f, r):", "&& !m.has(f, r):",
		"./internal/tail", "StartsLikeAFinishedOne",
	},
})
