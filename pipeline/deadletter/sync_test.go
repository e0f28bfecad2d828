package deadletter

import (
	"os"
	"path/filepath"
	"runtime"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pawl/pawl/pipeline"
)

func TestWriteSucceedsOnlyOnceTheLineAndTheNameAreSynced(t *testing.T) {
	dir := t.TempDir()
	path := filepath.Join(dir, "dead.jsonl")
	places := []string{path, dir}
	if runtime.GOOS == "windows" {
		places = places[:1]
	}
	for _, failing := range places {
		f, err := OpenFile(path)
		require.NoError(t, err)
		f.sync = func(file *os.File) error {
			data, err := os.ReadFile(path)
			assert.NoError(t, err)
			assert.Contains(t, string(data), `"stream":"orders"`, "the line is written before the sync")
			if file.Name() == failing {
				return syscall.EIO
			}
			return nil
		}
		assert.ErrorIs(t, f.Write(t.Context(), pipeline.DeadLetter{Stream: "orders"}), syscall.EIO, failing)
	}
}
