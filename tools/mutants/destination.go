package main

var _ = add([]mutant{
	{
		"a sender carries on in another cluster", "internal/connections/dialer/conn.go",
		"id != gate.ClusterID() {", "false {",
		"./e2e/sender", "SenderBelongsToOneCluster",
	},
	{
		"a write passes a guard that refuses it", "internal/connections/dialer/conn.go",
		"if err := gate.Guard(); err != nil {", "if err := gate.Guard(); false {",
		"./internal/connections/dialer", "GuardKeeps",
	},
	{
		"a write that had to wait ends without asking the guard again", "internal/connections/dialer/conn.go",
		"if len(p) < longWrite {", "if true {",
		"./internal/connections/dialer", "GuardKeeps",
	},
	{
		"a wrong clock is blamed on the records", "producer/wrap.go",
		"if m.ownTime && m.Topic == topic {", "if m != nil {",
		"./producer", "RefusedTimestamp",
	},
})
