// Package monitoring tests the alert rules and the dashboard. Real pipelines run on a simulated
// clock, and promtool evaluates the queries on their scrapes. The tests need the tag e2e.
package monitoring
