// Package compat checks today's command against that of each commit in scripts/releases: its flags,
// exit codes, routes and metric names, and the state that it has written.
package compat
