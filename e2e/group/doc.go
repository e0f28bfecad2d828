// Package group tests consumer-group sources against an in-process broker.
package group
