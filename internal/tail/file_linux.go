package tail

import (
	"errors"
	"os"
	"slices"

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

// hasWriter reports whether any process has f open for writing, if that can be known. Linux refuses a read lease
// on such a file, and tells that only to the file's owner and to root.
func hasWriter(f *os.File) (has, known bool) {
	// A writer that opens the file during the lease has a signal sent to this process. Go already expects SIGURG.
	_, _ = unix.FcntlInt(f.Fd(), unix.F_SETSIG, int(unix.SIGURG))
	_, err := unix.FcntlInt(f.Fd(), unix.F_SETLEASE, unix.F_RDLCK)
	if err == nil {
		_, _ = unix.FcntlInt(f.Fd(), unix.F_SETLEASE, unix.F_UNLCK) // closing the file releases it too
		return false, true
	}
	// A network file system refuses for reasons of its own.
	var system unix.Statfs_t
	remote := unix.Fstatfs(int(f.Fd()), &system) != nil ||
		slices.Contains([]uint32{unix.NFS_SUPER_MAGIC, unix.CIFS_SUPER_MAGIC, unix.SMB2_SUPER_MAGIC}, uint32(system.Type))
	has = errors.Is(err, unix.EAGAIN) && !remote
	return has, has
}
