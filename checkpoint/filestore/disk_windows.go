package filestore

import (
	"errors"
	"os"
	"strings"

	"golang.org/x/sys/windows"
)

// Windows has no fsync for a folder. rename writes through instead.
const canSyncDirs = false

func rename(from, to string) error {
	source, sourceErr := longPath(from)
	target, targetErr := longPath(to)
	err := errors.Join(sourceErr, targetErr)
	if err == nil {
		err = windows.MoveFileEx(source, target, windows.MOVEFILE_REPLACE_EXISTING|windows.MOVEFILE_WRITE_THROUGH)
	}
	if err != nil {
		return &os.LinkError{Op: "rename", Old: from, New: to, Err: err}
	}
	return nil
}

// longPath lifts the limit of 260 characters from a clean absolute path, as
// package os does for its own calls.
func longPath(path string) (*uint16, error) {
	switch {
	case strings.HasPrefix(path, `\\?\`), strings.HasPrefix(path, `\\.\`):
	case strings.HasPrefix(path, `\\`):
		path = `\\?\UNC\` + path[2:]
	default:
		path = `\\?\` + path
	}
	return windows.UTF16PtrFromString(path)
}

func isBusy(err error) bool {
	return errors.Is(err, windows.ERROR_SHARING_VIOLATION) || errors.Is(err, windows.ERROR_ACCESS_DENIED)
}

// giveToFolderOwner has nothing to do: a file inherits its folder's access rules.
func giveToFolderOwner(*os.File) {}
