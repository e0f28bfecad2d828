//go:build unix

package tail

import (
	"os"
	"syscall"
)

func openShared(path string) (*os.File, error) { return os.Open(path) }

func inodeOf(_ *os.File, info os.FileInfo) uint64 {
	if stat, ok := info.Sys().(*syscall.Stat_t); ok {
		return stat.Ino
	}
	return 0
}
