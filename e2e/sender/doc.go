// Package sender holds the conformance suite of the dialled sender. It runs every
// test on both engines, against kfake in the same process.
package sender
