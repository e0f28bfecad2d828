//go:build unix

package filestore

import (
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func statOf(t *testing.T, path string) fs.FileInfo {
	info, err := os.Stat(path)
	require.NoError(t, err)
	return info
}

func TestOtherUsersCannotReadACheckpoint(t *testing.T) {
	s := open(t, filepath.Join(t.TempDir(), "state"))
	version := ""
	saveGives := func(folder fs.FileMode, what string) {
		version = write(t, open(t, s.dir), "key", what, version)
		assert.Equal(t, fs.FileMode(0o600), statOf(t, s.Path("key")).Mode().Perm(), what)
		assert.Equal(t, folder, statOf(t, s.dir).Mode().Perm(), what)
		require.NoError(t, os.Chmod(s.Path("key"), 0o644))
		require.NoError(t, os.Chmod(s.dir, 0o755))
	}
	saveGives(0o700, "a new folder")
	saveGives(0o700, "an earlier release's folder")
	require.NoError(t, os.WriteFile(filepath.Join(s.dir, "index.html"), nil, 0o600))
	saveGives(0o755, "a folder with other uses")
}

func TestACheckpointBelongsToTheOwnerOfItsFolder(t *testing.T) {
	s, owner := open(t, t.TempDir()), os.Geteuid()
	if owner == 0 { // as under sudo
		owner = 4321
		require.NoError(t, os.Chown(s.dir, owner, owner))
	}
	write(t, s, "key", "value", "")
	assert.EqualValues(t, owner, statOf(t, s.Path("key")).Sys().(*syscall.Stat_t).Uid)
}
