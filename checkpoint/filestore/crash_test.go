//go:build unix

package filestore

import (
	"fmt"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
)

// frailDisk is the real disk, with one step that fails and a record of what no
// fsync has covered yet. cutPower takes that away.
type frailDisk struct {
	osDisk
	t      *testing.T
	failAt int  // the step that fails, counted from 1; 0 for none
	crash  bool // every later step fails too, as if the process had died
	steps  int

	dirtyFiles map[string]bool
	undoNames  map[string][]func() // by folder: what undoes its unsynced changes
}

func newFrailDisk(t *testing.T, failAt int, crash bool) *frailDisk {
	return &frailDisk{t: t, failAt: failAt, crash: crash, dirtyFiles: map[string]bool{}, undoNames: map[string][]func(){}}
}

func (d *frailDisk) step() error {
	d.steps++
	if d.steps == d.failAt || d.crash && d.steps > d.failAt {
		return syscall.ENOSPC
	}
	return nil
}

// cutPower tears the files that were not synced. A real disk may or may not
// have kept the names that were not.
func (d *frailDisk) cutPower(keepNames bool) {
	for path := range d.dirtyFiles {
		if info, err := os.Stat(path); err == nil {
			require.NoError(d.t, os.Truncate(path, info.Size()/2))
		}
	}
	if keepNames {
		return
	}
	for _, undos := range d.undoNames {
		for _, undo := range undos {
			undo()
		}
	}
}

// willChange notes how to put path back as it is now.
func (d *frailDisk) willChange(path string) {
	old, err := os.ReadFile(path)
	dir := filepath.Dir(path)
	d.undoNames[dir] = append(d.undoNames[dir], func() {
		require.NoError(d.t, os.RemoveAll(path))
		if err == nil && exists(dir) {
			require.NoError(d.t, os.WriteFile(path, old, 0o600))
		}
	})
}

func (d *frailDisk) Mkdir(path string) error {
	if err := d.step(); err != nil {
		return err
	}
	d.willChange(path)
	return d.osDisk.Mkdir(path)
}

func (d *frailDisk) Rename(from, to string) error {
	if err := d.step(); err != nil {
		return err
	}
	d.willChange(to)
	if d.dirtyFiles[from] {
		d.dirtyFiles[to] = true
	}
	return d.osDisk.Rename(from, to)
}

func (d *frailDisk) Remove(path string) error {
	if err := d.step(); err != nil {
		return err
	}
	return d.osDisk.Remove(path)
}

func (d *frailDisk) Create(path string) (file, error)  { return d.open(path, d.osDisk.Create) }
func (d *frailDisk) OpenDir(path string) (file, error) { return d.open(path, d.osDisk.OpenDir) }

func (d *frailDisk) open(path string, open func(string) (file, error)) (file, error) {
	if err := d.step(); err != nil {
		return nil, err
	}
	f, err := open(path)
	return frailFile{f, d, path}, err
}

type frailFile struct {
	file
	disk *frailDisk
	path string
}

func (f frailFile) Write(p []byte) (int, error) {
	f.disk.dirtyFiles[f.path] = true
	if err := f.disk.step(); err != nil {
		n, _ := f.file.Write(p[:len(p)/2])
		return n, err
	}
	return f.file.Write(p)
}

func (f frailFile) Sync() error {
	if err := f.disk.step(); err != nil {
		return err
	}
	delete(f.disk.dirtyFiles, f.path)
	delete(f.disk.undoNames, f.path)
	return nil
}

func (f frailFile) Close() error {
	require.NoError(f.disk.t, f.file.Close())
	return f.disk.step()
}

// frailSave is one save of "new" on a frail disk.
type frailSave struct {
	dir  string
	disk *frailDisk
	err  error
}

// saveOver saves over old, or into folders that do not exist yet if old is absent.
func saveOver(t *testing.T, old string, failAt int, crash bool) frailSave {
	s := open(t, filepath.Join(t.TempDir(), "state", "checkpoints"))
	version := ""
	if old != absent {
		s.disk = newFrailDisk(t, 0, false)
		version = write(t, s, "key", old, "")
	}
	disk := newFrailDisk(t, failAt, crash)
	s.disk = disk
	_, err := s.Put(t.Context(), "key", []byte("new"), version)
	return frailSave{s.dir, disk, err}
}

// atEachStep runs check on a save that fails at its first step, then on one
// that fails at its second, and so on.
func atEachStep(t *testing.T, crash bool, check func(t *testing.T, old string, save frailSave)) {
	for _, old := range []string{absent, "old"} {
		steps := saveOver(t, old, 0, false).disk.steps
		require.NotZero(t, steps)
		for step := 1; step <= steps; step++ {
			t.Run(fmt.Sprintf("over %s, step %d", old, step), func(t *testing.T) {
				check(t, old, saveOver(t, old, step, crash))
			})
		}
	}
}

// This is the test that needs every fsync: of the file, of its folder, and of
// the parents of new folders.
func TestFinishedSaveSurvivesPowerCut(t *testing.T) {
	for _, old := range []string{absent, "old"} {
		save := saveOver(t, old, 0, false)
		require.NoError(t, save.err)
		save.disk.cutPower(false)
		require.Equal(t, "new", read(t, open(t, save.dir), "key"))
	}
}

func TestCrashAtAnyStepLeavesOldOrNew(t *testing.T) {
	for _, keepNames := range []bool{false, true} {
		atEachStep(t, true, func(t *testing.T, old string, save frailSave) {
			require.Error(t, save.err)
			save.disk.cutPower(keepNames)

			s := open(t, save.dir)
			s.disk = newFrailDisk(t, 0, false)
			require.Contains(t, []string{old, "new"}, read(t, s, "key"))
			_, version, _ := s.Get(t.Context(), "key")
			write(t, s, "key", "next", version)
			keys, err := s.Keys(t.Context())
			require.NoError(t, err)
			require.Equal(t, []string{"key"}, keys, "what the crash left is no key")
		})
	}
}

func TestSaveAfterKillMakesEarlierFoldersDurable(t *testing.T) {
	atEachStep(t, true, func(t *testing.T, _ string, save frailSave) {
		save.disk.failAt, save.disk.crash = 0, false // the machine stayed up
		s := open(t, save.dir)
		s.disk = save.disk
		_, version, _ := s.Get(t.Context(), "key")
		write(t, s, "key", "next", version)
		save.disk.cutPower(false)
		require.Equal(t, "next", read(t, s, "key"))
	})
}

func TestFullDiskKeepsTheOldValue(t *testing.T) {
	atEachStep(t, false, func(t *testing.T, old string, save frailSave) {
		litter, err := filepath.Glob(filepath.Join(save.dir, "*"+tempSuffix))
		require.NoError(t, err)
		require.Empty(t, litter, "a failed save gives its space back")

		save.disk.cutPower(false)
		got := read(t, open(t, save.dir), "key")
		switch {
		case save.err == nil: // the step was the sync of a folder that existed
			require.Equal(t, "new", got)
		case save.disk.failAt == save.disk.steps && got == "new": // only the last close failed
			require.ErrorIs(t, save.err, syscall.ENOSPC)
		default:
			require.ErrorIs(t, save.err, syscall.ENOSPC)
			require.Equal(t, old, got)
		}
	})
}
