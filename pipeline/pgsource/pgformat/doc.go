// Package pgformat has encoders for package pgsource: Debezium's change events, plain JSON
// rows, and an outbox router. Each encoder keeps state, so give each source its own.
package pgformat
