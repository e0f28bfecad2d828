package main

var _ = add([]mutant{
	{
		"a rotated file of the same size passes for a finished one", "pipeline/filesource/internal/tail/survey.go",
		"e.stamp == stampOf(f.info)", "e.diskSize == f.info.Size()",
		"./pipeline/filesource/internal/tail", "LongHoles",
	},
	{
		"a truncation with lines unsent is no loss", "pipeline/filesource/internal/tail/loss.go",
		"r.pos.Unread == 0 && damage == nil", "damage == nil",
		"./pipeline/filesource/internal/tail", "LinesUnsent",
	},
	{
		"a missing counter is no loss", "pipeline/filesource/internal/tail/loss.go",
		"if !own.counted {", "if true {",
		"./pipeline/filesource/internal/tail", "ThatIsGone",
	},
	{
		"late writes to a finished file are not sent", "pipeline/filesource/internal/tail/survey.go",
		"index, grown = i, true", "index, grown = i, false",
		"./pipeline/filesource/internal/tail", "FollowThroughRotation$",
	},
	{
		"any file passes for that of line 0", "pipeline/filesource/internal/tail/position.go",
		"if p.Line == 0 && p.Unread > 0 {", "if false {",
		"./pipeline/filesource/internal/tail", "AheadOfLine0",
	},
	{
		"lines are sent before their origin is stored", "pipeline/filesource/file.go",
		"if pos.Origin == 0 {", "if false {",
		"./pipeline/filesource", "LookAlike",
	},
})
