package main

var _ = add([]mutant{
	{
		"a slot may be ahead of the checkpoint", "pipeline/pgsource/slot.go",
		"case from.LSN != 0 && s.confirmed > from.LSN && !isSigned(s.confirmed):", "case false:",
		"./pipeline/pgsource", "SlotMustNotBeAhead",
	},
	{
		"a sweep deletes the earlier record of a dead letter", "pipeline/pgsource/internal/notice/book.go",
		"(r.Read || r.Sent)", "r.Read",
		"./pipeline/pgsource/internal/notice", "AfterADeadLetter",
	},
	{
		"a snapshot's last key reaches the status", "pipeline/pgsource/position.go",
		`return before + "}}"`, `return before[:0] + position`,
		"./pipeline/pgsource", "FuzzPosition",
	},
	{
		"a position covers a change before it is sent", "pipeline/pgsource/internal/merge/progress.go",
		"if err := send(); err != nil {", "p.Partial = p.at\nif err := send(); err != nil {",
		"./pipeline/pgsource/internal/merge", "TopicEndsAsTheTable",
	},
	{
		"a keepalive advances the position inside a transaction", "pipeline/pgsource/internal/merge/progress.go",
		"if !p.open {", "if true {",
		"./pipeline/pgsource/internal/merge", "TopicEndsAsTheTable",
	},
	{
		"a chunk's stale rows are sent", "pipeline/pgsource/internal/merge/window.go",
		"if overtaken[string(key)] {", "if false {",
		"./pipeline/pgsource/internal/merge", "TopicEndsAsTheTable",
	},
	{
		"a snapshot's row has a higher LSN than a change that it missed", "pipeline/pgsource/internal/merge/read.go",
		"if last, err = t.Chunk(end - 1)", "end, _ = t.LogEnd()\nif last, err = t.Chunk(end - 1)",
		"./pipeline/pgsource/internal/merge", "TopicEndsAsTheTable",
	},
})
