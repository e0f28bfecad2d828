//go:build unix

package relay

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kfake"
)

var manyFiles = flag.Int("files", 40, "files that TestPatternIsFollowed follows; above 100 it also measures the idle relay")

func (b broker) verify(path string, more ...string) []string {
	return append([]string{"verify"}, b.relay(path, more...)[1:]...)
}

func TestPatternIsFollowed(t *testing.T) {
	t.Parallel()
	const pattern = "logs/**/*.log*"
	w, b, n := newWorkspace(t), newBroker(t), *manyFiles
	name := func(i int) string { return fmt.Sprintf("logs/host%d/service%d.log", i%2, i/2) }
	for i := range n {
		require.NoError(t, os.MkdirAll(filepath.Dir(w.path(name(i))), 0o700))
		w.addOrders(name(i), i+1, i+1)
	}
	began := time.Now()
	p := w.start(b.relay(pattern, "--follow", "--rotation-wait", "50ms", "--dead-letter", "logs/dead.log", "--key", "order")...)
	p.until("every file arrived", func() bool { return b.count() == n })
	if n > 100 {
		t.Logf("%d files arrived in %v", n, time.Since(began))
		time.Sleep(15 * time.Second)
		before := p.cpu()
		time.Sleep(20 * time.Second)
		t.Logf("idle: %.1f%% of a core, peak RSS %d MiB", 100*(p.cpu()-before).Seconds()/20, p.peakMiB())
	}

	require.NoError(t, os.Rename(w.path(name(0)), w.path(name(0)+".1")))
	w.addOrders(name(0), n+1, n+1)
	w.write("logs/new.log", "no key\n"+order(n+2)+"\n")
	p.until("the rest arrived", func() bool { return b.count() == n+2 })
	assert.Contains(t, p.signal(syscall.SIGTERM).exits(0), fmt.Sprintf("%d records acknowledged", n+2))

	assert.Contains(t, w.run(0, b.relay(pattern, "--dead-letter", "logs/dead.log", "--verify")...),
		fmt.Sprintf("files verified: %d lines, 0 missing, 0 duplicates, and 1 more in the dead-letter file", n+2))
	assert.Zero(t, b.newReader().requireOrders(n+2))
}

// cpu is the time that the process has spent on a core, or 0 without Linux's /proc.
func (p *process) cpu() (spent time.Duration) {
	threads, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/schedstat", p.cmd.Process.Pid))
	for _, path := range threads {
		var nanoseconds int64
		text, _ := os.ReadFile(path)
		_, _ = fmt.Sscan(string(text), &nanoseconds)
		spent += time.Duration(nanoseconds)
	}
	return spent
}

func TestSeveralPaths(t *testing.T) {
	t.Parallel()
	w, b := newWorkspace(t), newBroker(t)
	w.addOrders("a.jsonl", 1, 10)
	w.addOrders("b.jsonl", 11, 20)
	assert.Contains(t, w.run(2, b.relay("a.jsonl", "absent.jsonl")...), "absent.jsonl")
	assert.Contains(t, w.run(0, b.relay("a.jsonl", "b.jsonl")...), "files finished: 20 records")
	assert.Contains(t, w.run(0, b.verify("*.jsonl")...), "20 lines, 0 missing")
	assert.Zero(t, b.newReader().requireOrders(20))
}

func TestCheckpointIsFoundHoweverTheLogIsNamed(t *testing.T) {
	t.Parallel()
	for name, flags := range map[string][]string{"default": {"--rotation-wait=1ms"}, "--stream": {"--rotation-wait=1ms", "--stream=mine"}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w, b := newWorkspace(t), newBroker(t)
			for _, dir := range []string{"elsewhere", "embedded/.pawl"} {
				require.NoError(t, os.MkdirAll(w.path(dir), 0o700))
			}
			require.NoError(t, os.Symlink(".", w.path("link")))
			w.write("b.log", "")
			for i, run := range []struct{ cwd, paths string }{
				{"", "a.log"}, {"", "a.log b.log"}, {"elsewhere", "../a.log"}, {"embedded", "../*.log"}, {"", "link/a.log"},
			} {
				w.addOrders("a.log", 2*i+1, 2*i+1)
				if i > 0 {
					require.NoError(t, os.Rename(w.path("a.log"), w.path(fmt.Sprint("a.log-2026010", i))))
				}
				w.addOrders("a.log", 2*i+2, 2*i+2)
				paths := strings.Fields(run.paths)
				w.cwd = run.cwd
				w.run(0, b.relay(paths[0], append(paths[1:], flags...)...)...)
				assert.Zero(t, b.newReader().requireOrders(2*i+2), run)
			}
			w.addOrders("b.log", 11, 11)
			assert.Contains(t, w.run(0, b.relay("b.log", flags...)...), ": 1 record")
			assert.Contains(t, w.run(0, b.relay("*.log", flags...)...), ": 0 records")
		})
	}
}

func TestVerifyBesideALiveRelay(t *testing.T) {
	t.Parallel()
	w, b := newWorkspace(t), newBroker(t, kfake.SeedTopics(1, topic, "other"))
	w.addOrders(file, 1, 10)
	assert.Contains(t, w.run(2, b.verify(file)...), "--state must be")
	assert.NoDirExists(t, w.stateFolder())

	p := w.start(b.relay(file, "--follow", "--rotation-wait", "50ms", "--checkpoint-interval", "10ms")...)
	p.untilCheckpoint(0, 10)
	w.logrotate("create; compress")
	w.addOrders(file, 11, 20)
	p.untilCheckpoint(1, 10)
	assert.Equal(t, "orders verified: 20 lines, 0 missing, 0 duplicates\n", w.run(0, b.verify(file)...))
	assert.Contains(t, w.run(3, b.verify(file, "--topic", "other")...), "the relay's own --topic")
	assert.Contains(t, w.run(3, b.verify(file, "--topic", "other", "--stream", "orders")...), "is for destination")
	assert.Contains(t, w.run(3, b.verify(file, "--stream", "typo")...), "the relay's own --topic, --state and --stream")

	require.NoError(t, b.DeleteRecords(topic, 0, 2))
	assert.Contains(t, w.run(3, b.verify(file)...), file+".1.gz with line 1, 2;")

	w.addOrders(file, 21, 30)
	p.untilCheckpoint(1, 20)
	p.signal(syscall.SIGTERM).exits(0)
}
