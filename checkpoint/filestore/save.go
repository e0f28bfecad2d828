package filestore

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/pawl/pawl/internal/positions/registry"
)

// orphanAge is when a temporary file counts as left by a crash. Should
// its writer be alive after all, that save starts again.
const orphanAge = time.Hour

// maxSaves bounds the saves that run at once. Each blocks a thread while the disk works, and Go ends a
// process that has 10,000.
const maxSaves = 64

// Put implements checkpoint.Store.
func (s *Store) Put(ctx context.Context, key string, value []byte, version string) (next string, err error) {
	if len(value) > registry.MaxValueBytes {
		return "", fmt.Errorf("%w value: it has %d bytes, and may have at most %d (4 MiB)", registry.ErrInvalid, len(value), registry.MaxValueBytes)
	}
	select {
	case s.saving <- struct{}{}:
		defer func() { <-s.saving }()
	case <-ctx.Done():
		return "", ctx.Err()
	}
	for patience := lockPatience; ; patience = min(2*patience, time.Minute) {
		if next, err = s.save(ctx, key, value, version, patience); !errors.Is(err, errRevoked) {
			return next, err
		}
	}
}

// save is one try of Put.
func (s *Store) save(ctx context.Context, key string, value []byte, version string, patience time.Duration) (next string, err error) {
	// Only the check under the lock counts. This one spares a loser the I/O.
	if err := s.expect(ctx, key, version); err != nil {
		return "", err
	}
	if err := s.prepare(); err != nil {
		return "", err
	}

	// Both fsyncs are outside the lock. It is held for a read and a rename,
	// so a process is seldom frozen with it, and a busy writer does not keep
	// out the one who comes to fence it.
	next = rand.Text()
	temp := s.tempName(key, next)
	err = s.writeFile(temp, encode(key, next, value))
	if err == nil {
		err = s.swap(ctx, key, temp, version, patience)
	}
	if err != nil {
		_ = s.disk.Remove(temp) // or else a later sweep does
		return "", err
	}
	if err := s.syncDir(s.dir); err != nil {
		return "", err
	}
	return next, nil
}

// expect returns ErrConflict unless key is at version.
func (s *Store) expect(ctx context.Context, key, version string) error {
	_, current, err := s.Get(ctx, key)
	if err != nil && !errors.Is(err, registry.ErrNotFound) && !errors.Is(err, registry.ErrCorrupt) {
		return err
	}
	if current != version {
		return registry.ErrConflict
	}
	return nil
}

// writeFile creates a file whose content is durable.
func (s *Store) writeFile(path string, data []byte) error {
	f, err := s.disk.Create(path)
	if err != nil {
		return err
	}
	if _, err = f.Write(data); err == nil {
		err = f.Sync()
	}
	return errors.Join(err, f.Close())
}

// swap makes temp the key's file, if the key is still at version.
func (s *Store) swap(ctx context.Context, key, temp, version string, patience time.Duration) error {
	lock, err := s.lock(ctx, key, temp, patience)
	if err != nil {
		return err
	}
	defer lock.Close()
	if err := s.expect(ctx, key, version); err != nil {
		return err
	}
	err = whileBusy(ctx, func() error { return s.disk.Rename(temp, s.Path(key)) })
	if errors.Is(err, fs.ErrNotExist) {
		return errRevoked
	}
	return err
}

// syncDir makes the names in a folder durable.
func (s *Store) syncDir(dir string) error {
	if !canSyncDirs {
		return nil
	}
	f, err := s.disk.OpenDir(dir)
	if err != nil {
		return err
	}
	return errors.Join(f.Sync(), f.Close())
}

// prepare makes sure that the store's folder exists and survives a power cut.
func (s *Store) prepare() error {
	if s.prepared.Load() && exists(s.dir) {
		return nil
	}
	if err := s.makeDir(s.dir); err != nil {
		return err
	}
	s.sweep()
	s.makePrivate()
	s.prepared.Store(true)
	return nil
}

// makeDir is os.MkdirAll, made durable. It syncs the parents of folders that
// exist too, since whoever made them may have crashed before doing so. Those
// may well be closed to us, which is no reason to fail.
func (s *Store) makeDir(dir string) error {
	parent := filepath.Dir(dir)
	if parent == dir {
		return nil
	}
	if err := s.makeDir(parent); err != nil {
		return err
	}
	if exists(dir) {
		_ = s.syncDir(parent)
		return nil
	}
	if err := s.disk.Mkdir(dir); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	return s.syncDir(parent)
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

// sweep deletes the temporary files that crashes left behind. They are only
// litter, so its failures are ignored.
func (s *Store) sweep() {
	files, _ := os.ReadDir(s.dir)
	for _, file := range files {
		if !strings.HasPrefix(file.Name(), filePrefix) || !strings.HasSuffix(file.Name(), tempSuffix) {
			continue
		}
		if info, err := file.Info(); err == nil && time.Since(info.ModTime()) > orphanAge {
			_ = s.disk.Remove(filepath.Join(s.dir, file.Name()))
		}
	}
}

// makePrivate closes a folder that was made for the store alone to other users. One that holds
// anything else, or that others may write to, is not the store's to close. Each file is private
// from its next save on in any case, so a failure is ignored.
func (s *Store) makePrivate() {
	const othersWrite = 0o022
	folder, err := os.Stat(s.dir)
	if err != nil || folder.Mode()&othersWrite != 0 {
		return
	}
	files, err := os.ReadDir(s.dir)
	if err == nil && !slices.ContainsFunc(files, func(f fs.DirEntry) bool { return !strings.HasPrefix(f.Name(), filePrefix) }) {
		_ = os.Chmod(s.dir, dirMode)
	}
}
