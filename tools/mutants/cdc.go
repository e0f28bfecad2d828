package main

var _ = add([]mutant{
	{
		"a slot may be ahead of the checkpoint", "pipeline/pgsource/slot.go",
		"case from.LSN != 0 && s.confirmed > from.LSN:", "case false:",
		"./pipeline/pgsource", "SlotMustNotBeAhead",
	},
	{
		"a snapshot's row follows a commit that it could not see", "pipeline/pgsource/overlap.go",
		" && !slices.Contains(v.open, xid)", "",
		"./pipeline/pgsource", "ChunkKeepsOnly",
	},
	{
		"a snapshot's last key reaches the status", "pipeline/pgsource/position.go",
		`return before + "}}"`, `return before[:0] + text`,
		"./pipeline/pgsource", "FuzzPosition",
	},
	{
		"a resumed transaction skips the rows that share an LSN", "pipeline/pgsource/position.go",
		" && other.Index <= p.Index", "",
		"./pipeline/pgsource", "PlaceCovers",
	},
})
