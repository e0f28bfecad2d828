//go:build unix

package filestore

import (
	"context"
	"os"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/pawl/pawl/checkpoint"
)

// freezingDisk stops a save after it has checked the version under the lock, until wake is closed.
type freezingDisk struct {
	osDisk
	wake chan struct{}
}

func (d freezingDisk) Rename(from, to string) error {
	if strings.HasSuffix(to, dataSuffix) {
		<-d.wake
	}
	return d.osDisk.Rename(from, to)
}

// freezeSave returns once a save is frozen with the lock. resume lets it go on, and gives its result.
func freezeSave(t *testing.T, dir, value, version string) (resume func() error) {
	s, wake, result := open(t, dir), make(chan struct{}), make(chan error)
	s.disk = freezingDisk{wake: wake}
	go func() {
		_, err := s.Put(t.Context(), "key", []byte(value), version)
		result <- err
	}()
	synctest.Wait()
	return func() error {
		close(wake)
		return <-result
	}
}

func TestFrozenSaveNeitherBlocksNorOverwritesTheNext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := open(t, t.TempDir())
		version := write(t, s, "key", "old", "")
		resume := freezeSave(t, s.dir, "frozen", version)
		neighbour := s.tempName("key2", "X")
		require.NoError(t, os.WriteFile(neighbour, nil, 0o600))

		start := time.Now()
		write(t, s, "key", "new", version)
		require.Equal(t, lockPatience, time.Since(start))
		require.ErrorIs(t, resume(), checkpoint.ErrConflict)
		require.Equal(t, "new", read(t, s, "key"))

		require.FileExists(t, neighbour, "another key's save goes on")
		lock, err := os.ReadFile(s.name("key", lockSuffix))
		require.NoError(t, err)
		require.Empty(t, lock, "later saves need not list the folder")
	})
}

func TestFrozenSaveIsRevokedThoughWhoeverReplacedTheLockHasCrashed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := open(t, t.TempDir())
		version := write(t, s, "key", "old", "")
		resume := freezeSave(t, s.dir, "frozen", version)
		require.NoError(t, os.Remove(s.name("key", lockSuffix)))
		require.NoError(t, os.WriteFile(s.name("key", lockSuffix), []byte("replaced\n"), 0o600))

		write(t, s, "key", "new", version)
		require.ErrorIs(t, resume(), checkpoint.ErrConflict)
		require.Equal(t, "new", read(t, s, "key"))
	})
}

func TestOfTwoFrozenSavesOneWins(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := open(t, t.TempDir())
		version := write(t, s, "key", "old", "")
		first := freezeSave(t, s.dir, "first", version)
		second := freezeSave(t, s.dir, "second", version)
		time.Sleep(2 * lockPatience) // the second has taken the lock over, and is frozen in its turn

		require.NoError(t, first(), "it was revoked, and has started again")
		require.ErrorIs(t, second(), checkpoint.ErrConflict)
		require.Equal(t, "first", read(t, s, "key"))
	})
}

// slowDisk takes longer than lockPatience over the rename of a save.
type slowDisk struct{ osDisk }

func (d slowDisk) Rename(from, to string) error {
	if strings.HasSuffix(to, dataSuffix) {
		time.Sleep(700 * time.Millisecond)
	}
	return d.osDisk.Rename(from, to)
}

func TestOfTwoSlowSavesOneWins(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir := t.TempDir()
		version := write(t, open(t, dir), "key", "old", "")
		ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
		defer cancel()
		results := make(chan error, 2)
		for _, value := range []string{"first", "second"} {
			s := open(t, dir)
			s.disk = slowDisk{}
			go func() {
				_, err := s.Put(ctx, "key", []byte(value), version)
				results <- err
			}()
			time.Sleep(100 * time.Millisecond)
		}
		start := time.Now()
		a, b := <-results, <-results
		require.Less(t, time.Since(start), 5*time.Second)
		require.NoError(t, a)
		require.ErrorIs(t, b, checkpoint.ErrConflict)
	})
}
