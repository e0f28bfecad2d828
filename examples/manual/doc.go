// Package manual tests the README and the pages under docs.
//
// Each block of Go in them is a verbatim part of a file under examples, most of them in this
// folder, where a test runs it. Each block of shell commands is run against the built command,
// with the build tag e2e. Links, flags, Go names and verdict codes are checked against the code.
// docs/development.md says how to add a block.
package manual
