// Package classify turns an error into a [Verdict]: who refused us, and
// whether a retry can help.
package classify
