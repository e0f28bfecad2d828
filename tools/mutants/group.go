package main

var _ = add([]mutant{
	{
		"a group's commit counts though the broker refused it", "group/coordinator.go",
		"return commitError(response, offsets)", "_ = response; return nil",
		"./e2e/group", "Refusals/commit_denied",
	},
	{
		"a group's offsets serve another destination", "group/binding.go",
		`o.Destination != "" && o.Destination != ours:`, `false:`,
		"./e2e/group", "MemberWithAnotherDestinationIsRefused",
	},
	{
		"a partition that is added starts at its newest record", "group/start.go",
		"if o.FirstTopics != digest {", "if o.FirstTopics != digest && false {",
		"./e2e/group", "NewestDoesNotSkip",
	},
	{
		"a member writes after it has lost its partitions", "group/heartbeat.go",
		"return errPartitionsLost", "_ = errPartitionsLost",
		"./e2e/group", "MemberStartsNoWriteAfterItsSessionTimeout",
	},
	{
		"workers' results are sent before they are ready", "internal/ordered/ordered.go",
		"if t.finished.Wait(); failure == nil {", "if failure == nil {",
		"./internal/ordered", "OrderKeysAndLimits",
	},
})
