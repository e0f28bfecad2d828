package main

var _ = add([]mutant{
	{
		"a group's commit counts though the broker refused it", "group/coordinator.go",
		"return refusal(response, offsets)", "_ = response; return nil",
		"./e2e/group", "Refusals/commit_denied",
	},
})
