//go:build e2e && unix

package compat

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"go.uber.org/goleak"

	"github.com/pawl/pawl/internal/testsupport/releases"
)

// patience bounds every wait for something that should take a moment.
const patience = 2 * time.Minute

// command is the path of a pawl binary.
type command string

var (
	today     command
	binaries  = map[string]command{} // by commit
	changelog string
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(withCommands{m}) }

type withCommands struct{ *testing.M }

func (m withCommands) Run() int {
	dir, err := os.MkdirTemp("", "pawl-compat-")
	if err == nil {
		defer os.RemoveAll(dir)
		err = build(dir)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		return 1
	}
	return m.M.Run()
}

func build(dir string) error {
	const script = `set -e
		go build -o "$1/today" ./cmd/pawl
		for commit in $(cat tools/scripts/releases); do
			mkdir "$1/$commit"
			git archive -o "$1/$commit.tar" "$commit"
			tar -xf "$1/$commit.tar" -C "$1/$commit"
			go build -C "$1/$commit" -o pawl ./cmd/pawl
		done`
	cmd := exec.Command("sh", "-c", script, "build", dir)
	cmd.Dir = "../.."
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("building the commands: %w\n%s", err, out)
	}
	text, err := os.ReadFile("../../CHANGELOG.md")
	if err != nil {
		return err
	}
	changelog = string(text)
	today = command(filepath.Join(dir, "today"))
	built, err := filepath.Glob(filepath.Join(dir, "*", "pawl"))
	for _, path := range built {
		binaries[filepath.Base(filepath.Dir(path))] = command(path)
	}
	return err
}

// eachRelease runs test for each release, in an empty folder and with an empty home.
func eachRelease(t *testing.T, test func(t *testing.T, released command), except ...string) {
	require.Greater(t, len(binaries), len(except))
	for commit, released := range binaries {
		if slices.Contains(except, commit) {
			continue
		}
		t.Run(commit, func(t *testing.T) {
			t.Chdir(t.TempDir())
			t.Setenv("HOME", t.TempDir())
			t.Setenv("XDG_STATE_HOME", t.TempDir())
			test(t, released)
		})
	}
}

// keptOrAnnounced requires each item of then to be in now, or its name in the changelog since the release.
func keptOrAnnounced(t *testing.T, released command, then, now []string, name *regexp.Regexp) {
	t.Helper()
	changes, err := releases.ChangesSince(filepath.Base(filepath.Dir(string(released))), changelog)
	require.NoError(t, err)
	for _, item := range then {
		assert.True(t, slices.Contains(now, item) || changes.Name(name.FindString(item)),
			"%q is gone: keep it, or name it in CHANGELOG.md with its upgrade step", item)
	}
}

// process is a running command. Its output is complete once wait has returned.
type process struct {
	cmd    *exec.Cmd
	output output
}

// output may be read while it is written.
type output struct {
	mu   sync.Mutex
	text strings.Builder
}

func (o *output) Write(p []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.text.Write(p)
}

func (o *output) String() string {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.text.String()
}

func (c command) start(t *testing.T, args ...string) *process {
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	p := &process{cmd: exec.CommandContext(ctx, string(c), args...)}
	p.cmd.Stdout, p.cmd.Stderr = &p.output, &p.output
	require.NoError(t, p.cmd.Start())
	t.Cleanup(func() { cancel(); p.wait() })
	return p
}

func (p *process) wait() (status int) {
	_ = p.cmd.Wait() // the status says it
	return p.cmd.ProcessState.ExitCode()
}

func (p *process) stop(t *testing.T) {
	require.NoError(t, p.cmd.Process.Signal(syscall.SIGTERM))
	require.Zero(t, p.wait(), &p.output)
}

// run requires a command to succeed, and returns its output.
func (c command) run(t *testing.T, args ...string) string {
	t.Helper()
	p := c.start(t, args...)
	require.Zero(t, p.wait(), "%v: %s", args, &p.output)
	return p.output.String()
}

// cluster is an in-process broker with the topics "in" and "out".
type cluster struct {
	*kfake.Cluster
	address string
	client  *kgo.Client // consumes "out"
}

func newCluster(t *testing.T) *cluster {
	fake, err := kfake.NewCluster(kfake.NumBrokers(1), kfake.SeedTopics(1, "in", "out"))
	require.NoError(t, err)
	t.Cleanup(fake.Close)
	client, err := kgo.NewClient(kgo.SeedBrokers(fake.ListenAddrs()...), kgo.ConsumeTopics("out"))
	require.NoError(t, err)
	t.Cleanup(client.Close)
	return &cluster{fake, fake.ListenAddrs()[0], client}
}

// next waits for the next record.
func (c *cluster) next(t *testing.T) *kgo.Record {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	for {
		fetches := c.client.PollRecords(ctx, 1)
		require.NoError(t, fetches.Err())
		for r := range fetches.RecordsAll() {
			return r
		}
	}
}

// readUntil returns the next records of "out", up to the one with the value last.
func (c *cluster) readUntil(t *testing.T, last string) (values []string, records []*kgo.Record) {
	for len(values) == 0 || values[len(values)-1] != last {
		r := c.next(t)
		values, records = append(values, string(r.Value)), append(records, r)
	}
	return values, records
}

// readAll returns the values that "out" holds. Nothing may have been read before.
func (c *cluster) readAll(t *testing.T) (values []string) {
	for range c.PartitionInfo("out", 0).HighWatermark {
		values = append(values, string(c.next(t).Value))
	}
	return values
}

func appendTo(t *testing.T, path, text string) {
	f, err := os.OpenFile(path, os.O_APPEND|os.O_CREATE|os.O_WRONLY, 0o600)
	require.NoError(t, err)
	defer f.Close()
	_, err = f.WriteString(text)
	require.NoError(t, err)
}
