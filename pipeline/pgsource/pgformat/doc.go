// Package pgformat has formats for package pgsource: Debezium's change events, plain JSON rows,
// and an outbox router. [New] takes Debezium's settings and transforms too. Each format keeps
// state, so give each source its own.
//
// A format describes a table's records once, as a tree of fields, and each [Step] rewrites
// that description. So a step costs nothing when a row is encoded.
package pgformat
