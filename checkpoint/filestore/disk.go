package filestore

import (
	"context"
	"io"
	"os"
	"time"
)

// A position can hold a row's key, so it is for its owner alone. A lock file holds nothing, and
// one that was made under sudo must not keep out the service that owns the folder.
const (
	fileMode = 0o600
	dirMode  = 0o700
	lockMode = 0o644
)

// disk is every step by which a save changes the file system. Tests put
// failures and power cuts here.
type disk interface {
	Mkdir(path string) error
	Create(path string) (file, error)
	OpenDir(path string) (file, error)
	Rename(from, to string) error
	Remove(path string) error
}

type file interface {
	io.WriteCloser
	Sync() error
}

type osDisk struct{}

func (osDisk) Mkdir(path string) error           { return os.Mkdir(path, dirMode) }
func (osDisk) OpenDir(path string) (file, error) { return os.Open(path) }
func (osDisk) Rename(from, to string) error      { return rename(from, to) }
func (osDisk) Remove(path string) error          { return os.Remove(path) }

func (osDisk) Create(path string) (file, error) {
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, fileMode)
	if err != nil {
		return nil, err
	}
	giveToFolderOwner(f)
	return f, nil
}

// whileBusy repeats op, for up to two seconds, while it fails because another
// process has the file open. Only Windows fails that way.
func whileBusy(ctx context.Context, op func() error) error {
	for start := time.Now(); ctx.Err() == nil; time.Sleep(time.Millisecond) {
		if err := op(); !isBusy(err) || time.Since(start) > 2*time.Second {
			return err
		}
	}
	return ctx.Err()
}
