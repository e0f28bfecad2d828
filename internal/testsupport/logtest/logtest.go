// Package logtest writes and rotates log files for tests.
package logtest

import (
	"archive/zip"
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/klauspost/compress/zstd"
	"github.com/stretchr/testify/require"
)

// Live is the name of the log's live file.
const Live = "app.log"

// Folder is a folder of logs. Its clock advances a second with each change, since a test's
// changes come faster than the file system's clock ticks.
type Folder struct {
	*testing.T
	Dir   string
	clock time.Time

	mu  sync.Mutex
	log strings.Builder
}

// New returns an empty folder.
func New(t *testing.T) *Folder { return &Folder{T: t, Dir: t.TempDir(), clock: time.Now()} }

// Path returns the path of a file in the folder.
func (f *Folder) Path(name string) string { return filepath.Join(f.Dir, name) }

func (f *Folder) tick(path string) {
	f.clock = f.clock.Add(time.Second)
	require.NoError(f, os.Chtimes(path, f.clock, f.clock))
}

func (f *Folder) write(name, text string, mode int) {
	path := f.Path(name)
	_, absent := os.Stat(path)
	require.NoError(f, os.MkdirAll(filepath.Dir(path), 0o700))
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|mode, 0o600)
	require.NoError(f, err)
	_, err = file.WriteString(text)
	require.NoError(f, errors.Join(err, file.Close()))
	f.tick(path)
	if absent != nil {
		f.tick(filepath.Dir(path))
	}
}

// Add appends to a file, which it creates if need be.
func (f *Folder) Add(name, text string) { f.write(name, text, os.O_APPEND) }

// Rewrite truncates a file in place, and writes text to it.
func (f *Folder) Rewrite(name, text string) { f.write(name, text, os.O_TRUNC) }

// Replace puts a new file in the place of an old one, as rsync and editors do.
func (f *Folder) Replace(name, text string) {
	f.Rewrite("temporary", text)
	f.Rename("temporary", name)
}

// Touch gives a file a new time.
func (f *Folder) Touch(name string) { f.tick(f.Path(name)) }

// Rename renames a file.
func (f *Folder) Rename(from, to string) {
	require.NoError(f, os.MkdirAll(filepath.Dir(f.Path(to)), 0o700))
	require.NoError(f, os.Rename(f.Path(from), f.Path(to)))
	f.tick(filepath.Dir(f.Path(from)))
	f.tick(filepath.Dir(f.Path(to)))
}

// Remove deletes a file.
func (f *Folder) Remove(name string) {
	require.NoError(f, os.Remove(f.Path(name)))
	f.tick(filepath.Dir(f.Path(name)))
}

// Has reports whether a file exists.
func (f *Folder) Has(name string) bool {
	_, err := os.Stat(f.Path(name))
	return err == nil
}

// Content returns a file's bytes.
func (f *Folder) Content(name string) string {
	text, err := os.ReadFile(f.Path(name))
	require.NoError(f, err)
	return string(text)
}

// Pack returns text in the compression that ext names. It only imitates ".xz".
func Pack(tb testing.TB, ext, text string) string {
	var packed bytes.Buffer
	var w io.WriteCloser
	switch ext {
	case ".xz":
		return "\xfd7zXZ\x00" + Pack(tb, ".gz", text)
	case ".zip":
		archive := zip.NewWriter(&packed)
		member, _ := archive.CreateHeader(&zip.FileHeader{Name: Live})
		w = struct {
			io.Writer
			io.Closer
		}{member, archive}
	case ".zst":
		w, _ = zstd.NewWriter(&packed, zstd.WithEncoderConcurrency(1), zstd.WithWindowSize(zstd.MinWindowSize),
			zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithZeroFrames(true))
	default:
		w, _ = gzip.NewWriterLevel(&packed, gzip.HuffmanOnly)
	}
	_, err := io.WriteString(w, text)
	require.NoError(tb, errors.Join(err, w.Close()))
	return packed.String()
}

// Compress replaces a file with a compressed one of the same time. It calls midway, if
// given, while the new file is half written.
func (f *Folder) Compress(name, ext string, midway ...func()) {
	info, err := os.Stat(f.Path(name))
	require.NoError(f, err)
	packed := Pack(f, ext, f.Content(name))
	f.Rewrite(name+ext, packed[:len(packed)/2])
	for _, fn := range midway {
		fn()
	}
	f.Add(name+ext, packed[len(packed)/2:])
	require.NoError(f, os.Chtimes(f.Path(name+ext), info.ModTime(), info.ModTime()))
	f.Remove(name)
}

// Shift raises the counter of each file that is named base.N by one, and deletes those above keep.
func (f *Folder) Shift(base string, keep int) {
	for n := keep; n > 0; n-- {
		for _, ext := range []string{"", ".gz", ".zst", ".xz"} {
			switch name := fmt.Sprint(base, ".", n, ext); {
			case !f.Has(name):
			case n == keep:
				f.Remove(name)
			default:
				f.Rename(name, fmt.Sprint(base, ".", n+1, ext))
			}
		}
	}
}

// Rotate renames the live file as logrotate does, and starts a new one with text.
func (f *Folder) Rotate(text string) {
	f.Shift(Live, 9)
	f.Rename(Live, Live+".1")
	f.Add(Live, text)
}

// CopyTruncate copies the live file as logrotate does, and starts it again with text.
func (f *Folder) CopyTruncate(text string) {
	f.Shift(Live, 9)
	f.Add(Live+".1", f.Content(Live))
	f.Rewrite(Live, text)
}

// Logger returns a logger whose output Logged returns.
func (f *Folder) Logger() *slog.Logger { return slog.New(slog.NewTextHandler(logWriter{f}, nil)) }

// Logged returns what has been logged so far.
func (f *Folder) Logged() string {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.log.String()
}

type logWriter struct{ *Folder }

func (w logWriter) Write(p []byte) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.log.Write(p)
}
