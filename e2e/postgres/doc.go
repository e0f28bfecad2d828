// Package postgres tests checkpoints against a real PostgreSQL server, and
// against the file store where the two must behave alike. It needs the build
// tag e2e.
package postgres
