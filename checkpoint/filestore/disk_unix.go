//go:build !windows

package filestore

import "os"

const canSyncDirs = true

func rename(from, to string) error { return os.Rename(from, to) }

func isBusy(error) bool { return false }
