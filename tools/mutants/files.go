package main

var _ = add([]mutant{
	{
		"a file that was rewritten to the same size passes for unchanged", "pipeline/filesource/internal/tail/match.go",
		"(f.stamp == r.stamp || intact", "(f.Size == r.Size || intact",
		"./pipeline/filesource/internal/tail", "SameSize",
	},
	{
		"a truncation with lines unsent is no loss", "pipeline/filesource/internal/tail/plan.go",
		"case r.Unread == 0 && !unseen && (", "case !unseen && (",
		"./pipeline/filesource/internal/tail", "LinesUnsent",
	},
	{
		"a missing counter is no loss", "pipeline/filesource/internal/tail/plan.go",
		"if !own.counted {", "if true {",
		"./pipeline/filesource/internal/tail", "ThatIsGone",
	},
	{
		"late writes to a finished file are not sent", "pipeline/filesource/internal/tail/match.go",
		"\t\t\t\tr.reopen()\n", "",
		"./pipeline/filesource/internal/tail", "FollowThroughRotation$",
	},
	{
		"any file passes for that of line 0", "pipeline/filesource/internal/tail/update.go",
		"r.Starts, r.Known = starts, starts[len(starts)-1]", "r.Starts = starts",
		"./pipeline/filesource/internal/tail", "AheadOfLine0",
	},
	{
		"a folder is listed only once in a look", "pipeline/filesource/internal/tail/look.go",
		"if !files.stillHolds(again) {", "if false && !files.stillHolds(again) {",
		"./pipeline/filesource/internal/tail", "MovesDuringAListing",
	},
	{
		"a name that another log could have needs no evidence", "pipeline/filesource/internal/tail/match.go",
		"return !f.lookalike || f.wanted ||", "return true || f.wanted ||",
		"./pipeline/filesource/internal/tail", "NeedsEvidence",
	},
	{
		"a rotated file is left before it is quiet", "pipeline/filesource/internal/tail/plan.go",
		"case r.file.packed || min(", "case true || min(",
		"./pipeline/filesource/internal/tail", "FollowThroughRotation$",
	},
	{
		"a half-written line is sent while its writer has the file open", "pipeline/filesource/internal/tail/send.go",
		"\tcase has:", "\tcase has && false:",
		"./pipeline/filesource/internal/tail", "WriterHasOpen",
	},
	{
		"a half-compressed file is sent beside its original", "pipeline/filesource/internal/tail/match.go",
		"abandoned := m.findHalfCompressed()", "var abandoned []row",
		"./pipeline/filesource/internal/tail", "NoLineIsLost",
	},
	{
		"the position passes a line that the sink has refused", "pipeline/filesource/internal/tail/send.go",
		"if err := l.sink.Line(&l.line); err != nil {\n", "if err := l.sink.Line(&l.line); err != nil {\nt.advance(r, &line.Place)\n",
		"./pipeline/filesource", "CancellingRepeats",
	},
	{
		"lines are sent before their origin is stored", "pipeline/filesource/internal/tail/log.go",
		"err != nil || hasOrigin {", "err != nil || true {",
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
		"a file that starts like a finished one passes for it", "pipeline/filesource/internal/tail/match.go",
		"!m.isExactly(f, r.Known):", "!m.has(f, r):",
		"./pipeline/filesource/internal/tail", "StartsLikeAFinishedOne",
	},
})
