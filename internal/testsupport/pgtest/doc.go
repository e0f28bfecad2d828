// Package pgtest runs a real PostgreSQL server for tests, on Unix.
//
// The server listens on loopback, keeps its data in a temporary folder, and
// does not outlive the test process, even one that is killed. Its programs
// are looked for in $PAWL_POSTGRES_BIN, on the PATH, and where Debian and
// Homebrew put them. If they are missing the test fails; it is never skipped.
package pgtest
