package filestore

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/pawl/pawl/checkpoint"
)

// counterDirVariable makes the test binary a child of TestProcessesLoseNoUpdate.
const counterDirVariable = "PAWL_TEST_COUNTER_DIR"

const incrementsPerProcess = 25

func TestMain(m *testing.M) {
	if dir := os.Getenv(counterDirVariable); dir != "" {
		if err := count(context.Background(), dir); err != nil {
			fmt.Fprintln(os.Stderr, err)
			os.Exit(1)
		}
		return
	}
	goleak.VerifyTestMain(m)
}

// count appends bytes to a shared value, one at a time.
func count(ctx context.Context, dir string) error {
	s, err := Open(dir)
	if err != nil {
		return err
	}
	for done := 0; done < incrementsPerProcess; {
		value, version, err := s.Get(ctx, "counter")
		if err != nil && !errors.Is(err, checkpoint.ErrNotFound) {
			return err
		}
		if _, err = s.Put(ctx, "counter", append(value, '+'), version); err == nil {
			done++
		} else if !errors.Is(err, checkpoint.ErrConflict) {
			return err
		}
	}
	return nil
}

func TestProcessesLoseNoUpdate(t *testing.T) {
	dir := t.TempDir() + "/not/yet/made"
	self, err := os.Executable()
	require.NoError(t, err)
	children := make([]*exec.Cmd, 4)
	for i := range children {
		children[i] = exec.CommandContext(t.Context(), self)
		children[i].Env = append(os.Environ(), counterDirVariable+"="+dir)
		children[i].Stderr = os.Stderr
		require.NoError(t, children[i].Start())
	}
	for i, child := range children {
		require.NoError(t, child.Wait(), "child "+strconv.Itoa(i))
	}
	require.Len(t, read(t, open(t, dir), "counter"), len(children)*incrementsPerProcess)
}

func open(t testing.TB, dir string) *Store {
	t.Helper()
	s, err := Open(dir)
	require.NoError(t, err)
	return s
}

func write(t *testing.T, s *Store, key, value, version string) string {
	t.Helper()
	next, err := s.Put(t.Context(), key, []byte(value), version)
	require.NoError(t, err)
	return next
}

const absent = "(absent)"

func read(t *testing.T, s *Store, key string) string {
	t.Helper()
	value, _, err := s.Get(t.Context(), key)
	if errors.Is(err, checkpoint.ErrNotFound) {
		return absent
	}
	require.NoError(t, err)
	return string(value)
}
