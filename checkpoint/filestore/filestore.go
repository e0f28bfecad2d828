// Package filestore keeps checkpoints in a folder, one file for each stream.
//
// Several processes on one machine may share the folder. Readers take no
// lock and create nothing. A save that is cut short, by a crash or a full
// disk, leaves the old value or the new one. For writers on different
// machines use package pgstore: network file systems vary in how they lock
// and cache.
package filestore

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"

	"github.com/pawl/pawl/internal/positions/registry"
)

// The prefix keeps keys such as "con" and "nul" from naming a Windows device.
const (
	filePrefix = "stream-"
	dataSuffix = ".ckpt"
	lockSuffix = ".lock"
	tempSuffix = ".tmp"
)

// Store is a checkpoint.Store in a folder. It is safe for concurrent use. It
// holds nothing open between calls, so there is nothing to close.
type Store struct {
	dir      string
	disk     disk
	saving   chan struct{} // has a token for each Put under way
	prepared atomic.Bool   // dir is known to be durable, and has been swept
}

// Open returns the store in dir. The folder and its parents are created by
// the first write.
func Open(dir string) (*Store, error) {
	if dir == "" {
		return nil, errors.New("filestore: the folder's name is empty")
	}
	dir, err := filepath.Abs(dir)
	if err != nil {
		return nil, fmt.Errorf("filestore: %w", err)
	}
	switch info, err := os.Stat(dir); {
	case err == nil && !info.IsDir():
		return nil, fmt.Errorf("filestore: %s is not a folder", dir)
	case err != nil && !errors.Is(err, fs.ErrNotExist):
		return nil, fmt.Errorf("filestore: %w", err)
	}
	return &Store{dir: dir, disk: osDisk{}, saving: make(chan struct{}, maxSaves)}, nil
}

// Path returns the file that holds key, a valid stream id.
func (s *Store) Path(key string) string { return s.name(key, dataSuffix) }

func (s *Store) name(key, suffix string) string {
	return filepath.Join(s.dir, filePrefix+key+suffix)
}

// Get implements checkpoint.Store. A file that is damaged or in a newer
// format gives checkpoint.ErrCorrupt, with a version that replaces it.
func (s *Store) Get(ctx context.Context, key string) (value []byte, version string, err error) {
	if err := registry.CheckID(key); err != nil {
		return nil, "", err
	}
	path := s.Path(key)
	var data []byte
	err = whileBusy(ctx, func() (err error) {
		data, err = readFile(path)
		return err
	})
	if errors.Is(err, fs.ErrNotExist) && !isLink(path) {
		return nil, "", registry.ErrNotFound
	}
	if err != nil {
		return nil, "", err
	}
	value, version, err = decode(key, data)
	if err != nil {
		return nil, damagedVersion(data), fmt.Errorf("%w: %s %w", registry.ErrCorrupt, path, err)
	}
	return value, version, nil
}

// readFile reads no more than it takes to see that a file is too long.
func readFile(path string) ([]byte, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	return io.ReadAll(io.LimitReader(f, maxFileBytes+1))
}

// isLink tells a link whose target is missing from an absent file.
func isLink(path string) bool {
	info, err := os.Lstat(path)
	return err == nil && info.Mode()&fs.ModeSymlink != 0
}

// Keys implements checkpoint.Store. It ignores files that are not its own.
func (s *Store) Keys(ctx context.Context) ([]string, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	files, err := os.ReadDir(s.dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	var keys []string
	for _, file := range files {
		rest, prefixed := strings.CutPrefix(file.Name(), filePrefix)
		key, suffixed := strings.CutSuffix(rest, dataSuffix)
		if prefixed && suffixed && registry.ValidID(key) {
			keys = append(keys, key)
		}
	}
	return keys, nil
}
