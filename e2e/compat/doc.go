// Package compat checks today's command against that of each commit in tools/scripts/releases. Its flags,
// status fields and metrics must still be there, or be named in CHANGELOG.md. Its routes and exit
// codes must be the same, and the state that it has written must open.
package compat
