//go:build !windows

package filestore

import (
	"os"
	"path/filepath"
	"syscall"
)

const canSyncDirs = true

func rename(from, to string) error { return os.Rename(from, to) }

func isBusy(error) bool { return false }

// giveToFolderOwner lets the service that owns the folder read a file that was written under sudo.
// If root may not do that, as in some containers, the file stays its own.
func giveToFolderOwner(f *os.File) {
	if os.Geteuid() != 0 {
		return
	}
	if folder, err := os.Stat(filepath.Dir(f.Name())); err == nil {
		if owner, ok := folder.Sys().(*syscall.Stat_t); ok && owner.Uid != 0 {
			_ = f.Chown(int(owner.Uid), int(owner.Gid))
		}
	}
}
