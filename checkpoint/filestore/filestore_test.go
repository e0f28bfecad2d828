package filestore

import (
	"bytes"
	"context"
	"os"
	"path/filepath"
	"runtime"
	"testing"
	"time"

	"github.com/gofrs/flock"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/checkpoint"
	"github.com/pawl/pawl/checkpoint/storetest"
	"github.com/pawl/pawl/classify"
	"github.com/pawl/pawl/internal/positions/registry"
)

var orders = registry.Stream{ID: "orders", Kind: "file", Source: "/data/orders.jsonl", Destination: "cluster/orders"}

func TestConformance(t *testing.T) {
	storetest.Run(t, func(t *testing.T) checkpoint.Store { return open(t, filepath.Join(t.TempDir(), "new")) })
}

func TestOpenRefusesWhatIsNoFolder(t *testing.T) {
	path := filepath.Join(t.TempDir(), "file")
	require.NoError(t, os.WriteFile(path, nil, 0o600))
	_, err := Open(path)
	require.ErrorContains(t, err, path+" is not a folder")
	_, err = Open("")
	require.ErrorContains(t, err, "empty")
}

func TestReadingCreatesNothing(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "state")
	r := checkpoint.NewRegistry(open(t, dir))
	infos, err := r.List(t.Context())
	require.NoError(t, err)
	require.Empty(t, infos)
	_, err = r.Get(t.Context(), "orders")
	require.ErrorIs(t, err, checkpoint.ErrNotFound)
	require.ErrorIs(t, r.Remove(t.Context(), "orders"), checkpoint.ErrNotFound)
	require.NoDirExists(t, dir)
}

func TestBadKeysAndValuesAreRefused(t *testing.T) {
	s := open(t, filepath.Join(t.TempDir(), "state"))
	for _, key := range []string{"", "../up", "a/b", "Orders", "a b"} {
		_, _, err := s.Get(t.Context(), key)
		require.ErrorIs(t, err, checkpoint.ErrInvalid)
		_, err = s.Put(t.Context(), key, nil, "")
		require.ErrorIs(t, err, checkpoint.ErrInvalid)
	}
	_, err := s.Put(t.Context(), "key", make([]byte, registry.MaxValueBytes+1), "")
	require.ErrorContains(t, err, "4 MiB")
	require.NoDirExists(t, s.dir)
}

func TestNoFileIsNamedLikeAWindowsDevice(t *testing.T) {
	s := open(t, t.TempDir())
	for _, key := range []string{"con", "nul", "prn", "aux", "com1", "lpt9"} {
		write(t, s, key, "value", "")
	}
	files, err := os.ReadDir(s.dir)
	require.NoError(t, err)
	require.NotEmpty(t, files)
	for _, file := range files {
		require.NotRegexp(t, `^(con|nul|prn|aux|com\d|lpt\d)(\.|$)`, file.Name())
	}
}

func TestUnreadableFile(t *testing.T) {
	for name, tc := range map[string]struct {
		damage func(good []byte) []byte
		want   string
	}{
		"empty":     {func([]byte) []byte { return nil }, "it is empty): restore it from a backup"},
		"zeroed":    {func(b []byte) []byte { return make([]byte, len(b)) }, "does not start like a checkpoint"},
		"truncated": {func(b []byte) []byte { return b[:len(b)-5] }, "length is wrong"},
		"too long":  {func(b []byte) []byte { return append(b, make([]byte, maxFileBytes)...) }, "length is wrong"},
		"edited":    {func(b []byte) []byte { return bytes.Replace(b, []byte(`"100"`), []byte(`"900"`), 1) }, "checksum is wrong"},
		"another's": {func([]byte) []byte { return encode("other", "v", nil) }, `belongs to stream "other"`},
		"newer file": {
			func([]byte) []byte { return []byte("pawl-checkpoint 2 laid out anew") },
			"file format 2, and this pawl reads only 1: upgrade pawl",
		},
		"newer entry": {
			func([]byte) []byte { return encode("orders", "v", []byte(`{"format":2}`)) },
			"entry format 2, and this pawl reads only 1: upgrade pawl",
		},
	} {
		t.Run(name, func(t *testing.T) {
			ctx, s := t.Context(), open(t, t.TempDir())
			r := registry.New(s, time.Minute)
			require.NoError(t, r.Add(ctx, registry.Stream{ID: "sound", Source: "s", Destination: "d"}, "7"))
			old, err := r.Acquire(ctx, orders)
			require.NoError(t, err)
			require.NoError(t, old.Commit(ctx, "100"))
			path := s.Path("orders")
			bad := tc.damage(fileBytes(t, path))
			require.NoError(t, os.WriteFile(path, bad, 0o600))

			infos, err := r.List(ctx)
			require.NoError(t, err)
			require.Len(t, infos, 2)
			require.Equal(t, "7", infos[1].Position, "the other stream is still listed")
			_, openErr := r.Acquire(ctx, orders)
			for _, err := range []error{infos[0].Err, openErr, old.Commit(ctx, "200"), r.Add(ctx, orders, ""), r.Reset(ctx, orders, "")} {
				require.ErrorIs(t, err, checkpoint.ErrCorrupt)
				require.NotErrorIs(t, err, checkpoint.ErrNotFound)
				assert.ErrorContains(t, err, path)
				assert.ErrorContains(t, err, tc.want)
				assert.ErrorContains(t, err, "`pawl streams remove orders`")
				assert.Equal(t, classify.Fatal, classify.Classify(err).Disposition)
			}
			require.True(t, bytes.Equal(bad, fileBytes(t, path)), "nothing overwrote the file")

			require.NoError(t, r.Remove(ctx, "orders"), "the way out works")
			next, err := r.Acquire(ctx, orders)
			require.NoError(t, err)
			require.Empty(t, next.Info().Position)
			require.Greater(t, next.Info().Epoch, old.Info().Epoch)
			require.ErrorIs(t, old.Commit(ctx, "200"), checkpoint.ErrFenced)
		})
	}
}

func TestRestoredBackupIsUsedAndRepairIsNotDiscarded(t *testing.T) {
	s := open(t, t.TempDir())
	write(t, s, "key", "value", "")
	backup := fileBytes(t, s.Path("key"))
	require.NoError(t, os.WriteFile(s.Path("key"), []byte("rot"), 0o600))
	_, version, err := s.Get(t.Context(), "key")
	require.ErrorIs(t, err, checkpoint.ErrCorrupt)

	require.NoError(t, os.WriteFile(s.Path("key"), backup, 0o600))
	_, err = s.Put(t.Context(), "key", []byte("discard"), version)
	require.ErrorIs(t, err, checkpoint.ErrConflict)
	require.Equal(t, "value", read(t, s, "key"))
}

func TestCouldNotReadIsNeitherAbsentNorCorrupt(t *testing.T) {
	s := open(t, t.TempDir())
	keys := []string{"folder"}
	require.NoError(t, os.Mkdir(s.Path("folder"), 0o700))
	if runtime.GOOS != "windows" { // where links need a privilege
		keys = append(keys, "link")
		require.NoError(t, os.Symlink(filepath.Join(s.dir, "unmounted"), s.Path("link")))
	}
	for _, key := range keys {
		_, _, err := s.Get(t.Context(), key)
		require.ErrorContains(t, err, s.Path(key))
		require.NotErrorIs(t, err, checkpoint.ErrNotFound)
		require.NotErrorIs(t, err, checkpoint.ErrCorrupt)
		_, err = s.Put(t.Context(), key, nil, "")
		require.ErrorContains(t, err, s.Path(key))
	}
}

func TestDeletingTheFolderFencesItsWriter(t *testing.T) {
	s := open(t, filepath.Join(t.TempDir(), "state"))
	r := registry.New(s, time.Minute)
	old, err := r.Acquire(t.Context(), orders)
	require.NoError(t, err)
	require.NoError(t, os.RemoveAll(s.dir))

	next, err := r.Acquire(t.Context(), orders)
	require.NoError(t, err)
	require.Equal(t, old.Info().Epoch, next.Info().Epoch, "only the token tells these two apart")
	require.ErrorIs(t, old.Commit(t.Context(), "late"), checkpoint.ErrFenced)
	require.NoError(t, next.Commit(t.Context(), "1"))
}

func TestHeldLockTimesOutAndBlocksNothingElse(t *testing.T) {
	ctx, s := t.Context(), open(t, t.TempDir())
	patient := registry.New(s, time.Minute)
	require.NoError(t, patient.Add(ctx, orders, "100"))
	frozen := flock.New(s.name("orders", lockSuffix))
	require.NoError(t, frozen.Lock())
	defer frozen.Close()

	_, err := registry.New(s, 100*time.Millisecond).Acquire(ctx, orders)
	require.ErrorIs(t, err, pawl.ErrCheckpointFailed)
	require.ErrorIs(t, err, context.DeadlineExceeded)
	require.Equal(t, classify.Retriable, classify.Classify(err).Disposition)

	info, err := patient.Get(ctx, "orders")
	require.NoError(t, err, "readers take no lock")
	require.Equal(t, "100", info.Position)
	require.NoError(t, patient.Add(ctx, registry.Stream{ID: "other", Source: "s", Destination: "d"}, ""), "each stream has its own lock")

	require.NoError(t, frozen.Unlock())
	_, err = patient.Acquire(ctx, orders)
	require.NoError(t, err)
}

func TestLockTimeoutNamesTheLock(t *testing.T) {
	s := open(t, t.TempDir())
	frozen := flock.New(s.name("key", lockSuffix))
	require.NoError(t, frozen.Lock())
	defer frozen.Close()
	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Millisecond)
	defer cancel()
	require.ErrorContains(t, s.swap(ctx, "key", "unused", "", lockPatience), frozen.Path())
}

func TestFirstSaveSweepsOnlyOldTemporaryFiles(t *testing.T) {
	s := open(t, t.TempDir())
	orphan, fresh, foreign := s.name("a", ".X"+tempSuffix), s.name("a", ".Y"+tempSuffix), filepath.Join(s.dir, "notes.tmp")
	write(t, open(t, s.dir), "idle", "value", "")
	for _, path := range []string{orphan, fresh, foreign} {
		require.NoError(t, os.WriteFile(path, nil, 0o600))
	}
	longAgo := time.Now().Add(-2 * orphanAge)
	for _, path := range []string{orphan, foreign, s.Path("idle")} {
		require.NoError(t, os.Chtimes(path, longAgo, longAgo))
	}
	write(t, s, "key", "value", "")
	assert.NoFileExists(t, orphan)
	assert.FileExists(t, fresh)
	assert.FileExists(t, foreign)
	assert.FileExists(t, s.Path("idle"))
}

func fileBytes(t testing.TB, path string) []byte {
	t.Helper()
	data, err := os.ReadFile(path)
	require.NoError(t, err)
	return data
}
