package pgsource

import (
	"cmp"
	"log/slog"
	"maps"
	"slices"
)

// partitionsOf returns a table's partitions at every level, by OID.
func (inv inventory) partitionsOf(table uint32) map[uint32]candidate {
	all := map[uint32]candidate{}
	for _, c := range inv.partitions[table] {
		all[c.OID] = c
		maps.Copy(all, inv.partitionsOf(c.OID))
	}
	return all
}

// warnOfPartitions logs what has happened to the partitions of the captured tables between two
// inventories. The log has no trace of the rows that come or go with a whole partition.
func warnOfPartitions(logger *slog.Logger, before, after inventory, captured []candidate) {
	existed := map[uint32]bool{}
	for _, c := range before.tables {
		existed[c.OID] = true
	}
	for _, table := range captured {
		var rewritten, removed, attached []candidate
		was, is := before.partitionsOf(table.OID), after.partitionsOf(table.OID)
		for oid, old := range was {
			if now, found := is[oid]; !found {
				removed = append(removed, old)
			} else if now.File != old.File {
				rewritten = append(rewritten, now)
			}
		}
		for oid, now := range is {
			if _, found := was[oid]; !found && existed[oid] && existed[table.OID] {
				attached = append(attached, now)
			}
		}
		warn := func(message string, partitions []candidate) {
			if len(partitions) > 0 {
				slices.SortFunc(partitions, func(a, b candidate) int { return cmp.Compare(a.OID, b.OID) })
				logger.Warn(message, "table", table.display(), "partitions", firstFew(partitions, candidate.display))
			}
		}
		warn("a partition was truncated or rewritten; if it was truncated by itself, the topic still has its rows", rewritten)
		warn("a partition was detached or dropped, and the topic still has its rows", removed)
		warn("a partition was attached; ask for a snapshot of the table to send the rows that it had", attached)
	}
}
