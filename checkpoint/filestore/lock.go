package filestore

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/gofrs/flock"
)

// A process that is frozen while it has a key's lock must not keep the others out, and must not
// overwrite their saves when it wakes. Two rules see to that:
//
//   - A save creates its temporary file before it opens the lock file, and takes effect only by
//     renaming that file. So deleting the file revokes the save, wherever it has got to.
//   - Whoever has waited too long replaces the lock file with one that is not empty. Whoever gets
//     the lock on such a file revokes the key's other saves, and only then empties it.
//
// So by the time a save checks the version, any that holds an older lock file has either made its
// rename or never will. That does not depend on timing: a holder that was only slow starts again.

const (
	lockPoll = time.Millisecond
	// lockPatience is how long a save waits before it replaces the lock file. It doubles
	// whenever the save is revoked, or two on a slow disk would revoke each other for ever.
	lockPatience = 500 * time.Millisecond
)

// errRevoked means that a save has changed nothing, because its temporary file was deleted.
var errRevoked = errors.New("the save was revoked")

func (s *Store) tempName(key, unique string) string { return s.name(key, "."+unique+tempSuffix) }

// lock takes key's lock, for the save whose temporary file is temp.
func (s *Store) lock(ctx context.Context, key, temp string, patience time.Duration) (*flock.Flock, error) {
	lock := flock.New(s.name(key, lockSuffix), flock.SetPermissions(lockMode))
	for {
		waiting, cancel := context.WithTimeout(ctx, patience)
		locked, err := lock.TryLockContext(waiting, lockPoll)
		cancel()
		switch {
		case locked:
			if err := s.revokeIfReplaced(lock, key, temp); err != nil {
				return nil, errors.Join(err, lock.Close())
			}
			return lock, nil
		case ctx.Err() != nil:
			return nil, fmt.Errorf("waiting for the lock %s, which a stopped process may hold: %w", lock.Path(), ctx.Err())
		case !errors.Is(err, context.DeadlineExceeded):
			return nil, fmt.Errorf("lock %s: %w", lock.Path(), err)
		}
		s.replaceLock(key)
	}
}

// replaceLock puts a lock file that is not empty in the place of key's. If that fails, as it does
// on Windows while the old one is open, the wait just goes on.
func (s *Store) replaceLock(key string) {
	fresh := s.tempName(key, rand.Text())
	defer func() { _ = s.disk.Remove(fresh) }() // unless it has been renamed
	if s.writeFile(fresh, []byte("replaced\n")) == nil {
		_ = s.disk.Rename(fresh, s.name(key, lockSuffix))
	}
}

func (s *Store) revokeIfReplaced(lock *flock.Flock, key, temp string) error {
	held, err := lock.Stat()
	if err != nil || held.Size() == 0 {
		return err
	}
	if err := s.revokeOthers(key, temp); err != nil {
		return err
	}
	// If the file cannot be emptied, the next save only revokes again.
	if f, err := os.OpenFile(lock.Path(), os.O_WRONLY, 0); err == nil {
		defer f.Close()
		if opened, err := f.Stat(); err == nil && os.SameFile(opened, held) { // it may have been replaced again
			_ = f.Truncate(0)
		}
	}
	return nil
}

// revokeOthers deletes key's temporary files, but for own.
func (s *Store) revokeOthers(key, own string) error {
	files, err := os.ReadDir(s.dir)
	if err != nil {
		return err
	}
	for _, file := range files {
		path := filepath.Join(s.dir, file.Name())
		if path == own || !strings.HasPrefix(path, s.name(key, ".")) || !strings.HasSuffix(path, tempSuffix) {
			continue
		}
		if err := s.disk.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
}
