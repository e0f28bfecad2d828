package tail

import (
	"os"

	"golang.org/x/sys/unix"
)

// fileID adds the file's time of birth to its inode, which ext4 gives to the next new
// file as soon as this one is deleted.
func fileID(f *os.File, info os.FileInfo) int64 {
	var stat unix.Statx_t
	if err := unix.Statx(int(f.Fd()), "", unix.AT_EMPTY_PATH, unix.STATX_BTIME, &stat); err != nil || stat.Mask&unix.STATX_BTIME == 0 {
		return inodeOf(info)
	}
	return inodeOf(info) + stat.Btime.Sec*1e9 + int64(stat.Btime.Nsec)
}
