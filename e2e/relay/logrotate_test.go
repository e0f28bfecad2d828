//go:build unix

package relay

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// logrotate runs the real one on the workspace's file.
func (w *workspace) logrotate(directives string) {
	w.Helper()
	w.write("logrotate.conf", fmt.Sprintf("%q {\nrotate 20\n%s\n}\n", w.path(file), strings.ReplaceAll(directives, "; ", "\n")))
	program, err := exec.LookPath("logrotate")
	if err != nil {
		program = "/usr/sbin/logrotate" // which only root has in its PATH
	}
	output, err := exec.CommandContext(w.Context(), program, "--force", "--state", w.path("logrotate.state"), w.path("logrotate.conf")).CombinedOutput()
	require.NoError(w, err, "this test needs logrotate, gzip and zstd: %s", output)
}

func TestRealLogrotateWhileFollowingStoppedAndKilled(t *testing.T) {
	t.Parallel()
	const zstd = "compresscmd zstd; compressext .zst; compressoptions -1"
	for name, directives := range map[string]string{
		"delaycompress":            "create; compress; delaycompress",
		"compress":                 "nocreate; compress",
		"copytruncate":             "copytruncate; compress",
		"olddir and zstd":          "create; olddir archive; createolddir; compress; " + zstd,
		"before the extension":     "create; extension .jsonl; compress; delaycompress",
		"dates with the day first": "create; compress; dateext; extension .jsonl; dateformat -DAY-%Y",
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w, b := newWorkspace(t), newBroker(t)
			require.NoError(t, os.Chmod(w.dir, 0o700)) // logrotate refuses a folder that others may write to
			args := b.relay(file, "--rotated-dir", "archive", "--rotation-wait", "50ms", "--checkpoint-interval", "10ms")
			written, rotations := 0, 0
			write := func() {
				w.addOrders(file, written+1, written+100)
				written += 100
			}
			rotate := func() {
				rotations++
				w.logrotate(strings.Replace(directives, "DAY", time.Date(2026, 7, 28+rotations, 0, 0, 0, 0, time.UTC).Format("02-01"), 1))
				write()
			}

			write()
			p := w.start(append(args, "--follow")...)
			p.untilCheckpoint(0, 100)
			write()
			rotate()
			p.untilCheckpoint(1, 100)
			p.signal(syscall.SIGTERM).exits(0)

			write()
			rotate()
			rotate()
			p = w.start(append(args, "--follow")...)
			p.untilCheckpoint(3, 100)
			topic := b.newReader()
			assert.Zero(t, topic.requireOrders(written), "duplicates")
			rotate()
			p.signal(syscall.SIGKILL).exits(killed)
			rotate()

			assert.Regexp(t, fmt.Sprintf(`%d lines, 0 missing, \d+ duplicates?\n`, written), w.run(0, append(args, "--verify")...))
			topic.requireOrders(written)
		})
	}
}

func TestNewFileHasMode0ForAMoment(t *testing.T) {
	t.Parallel()
	w, b := newWorkspace(t), newBroker(t)
	if os.Getuid() == 0 { // root may read any file
		const nobody = 65534
		w.user = &syscall.Credential{Uid: nobody, Gid: nobody}
		for _, dir := range []string{binDir, filepath.Dir(w.dir), w.dir} {
			require.NoError(t, os.Chmod(dir, 0o755))
		}
		require.NoError(t, os.Chown(w.dir, nobody, nobody))
	}
	w.addOrders(file, 1, 10)
	require.NoError(t, os.Chmod(w.path(file), 0o644))
	p := w.start(b.relay(file, "--follow", "--rotation-wait", "50ms", "--listen", "127.0.0.1:0")...)
	p.until("the first file arrived", func() bool { return b.count() == 10 })

	w.addOrders("new", 11, 20)
	require.NoError(t, os.Chmod(w.path("new"), 0))
	require.NoError(t, os.Rename(w.path(file), w.path(file+".1")))
	require.NoError(t, os.Rename(w.path("new"), w.path(file)))
	p.until("its status said why it waits", func() bool {
		_, status := p.get("/status")
		return strings.Contains(status, "permission denied")
	})
	require.NoError(t, os.Chmod(w.path(file), 0o644))
	p.until("the second file arrived", func() bool { return b.count() == 20 })
	p.signal(syscall.SIGTERM).exits(0)
	assert.Zero(t, b.newReader().requireOrders(20))
}
