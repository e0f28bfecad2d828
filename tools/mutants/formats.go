package main

var _ = add([]mutant{
	{
		"a key of the connector file is ignored", "cmd/pawl/internal/connector/file.go",
		`for _, key := range s.keys() {
		s.refuse(key, "pawl does not have this setting")
	}
	if len`, "if len",
		"./cmd/pawl/internal/connector", "CannotBeHonoured",
	},
	{
		"a filter matches a part of a name", "cmd/pawl/internal/connector/pattern.go",
		`+ ")$").MatchString`, `+ ")").MatchString`,
		"./cmd/pawl/internal/connector", "JavasPatterns",
	},
	{
		"a mask passes over a column that is not text", "pipeline/pgsource/pgformat/mask.go",
		"case mask.hide != nil && c.Type.Labels == nil &&", "case false &&",
		"./pipeline/pgsource/pgformat", "CannotTakeIsRefused",
	},
	{
		"a key is taken that a delete would lack", "pipeline/pgsource/pgformat/layout.go",
		"!t.FullIdentity && !subset(l.key, t.Key)", "false",
		"./pipeline/pgsource/pgformat", "CannotTakeIsRefused",
	},
	{
		"a flattened row is compared with its added fields", "pipeline/pgsource/pgformat/readback.go",
		"return added == string(label)", "return false",
		"./pipeline/pgsource/pgformat", "RepairWorksThroughAChain",
	},
	{
		"an event has the commit of the one before", "pipeline/pgsource/pgformat/event.go",
		"t == s.at && s.millis != nil", "s.millis != nil",
		"./pipeline/pgsource/pgformat", "OwnCommit",
	},
	{
		"a record is sent without its registered schema", "pipeline/pgsource/pgavro/pgavro.go",
		`return id, registryError("register a schema for the subject "+subject, err)`, "return id, nil",
		"./pipeline/pgsource/pgavro", "RegistryFails",
	},
	{
		"a new default gives every key other bytes", "pipeline/pgsource/pgavro/pgavro.go",
		"err == nil && alike(last.Schema.Schema, text)", "false",
		"./pipeline/pgsource/pgavro", "KeepsItsID",
	},
})
