// Package search tests the search for a bad record through both real clients.
package search
