// Package relay tests the pawl relay command as a process, against kfake.
package relay
