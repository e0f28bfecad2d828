//go:build unix

package relay

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/pawl/pawl/checkpoint"
	"github.com/pawl/pawl/checkpoint/filestore"
	"github.com/pawl/pawl/internal/tail"
)

const (
	command  = "../../cmd/pawl"
	topic    = "orders"
	file     = "orders.jsonl"
	patience = time.Minute
)

var (
	engines = []string{"sarama", "franz"}
	binDir  string
)

func TestMain(m *testing.M) {
	var err error
	if binDir, err = os.MkdirTemp("", "pawl-relay"); err != nil {
		panic(err)
	}
	defer os.RemoveAll(binDir)
	m.Run()
}

var build = sync.OnceValues(func() (string, error) {
	// go test caches a result until something that the test has read changes.
	dirs, err := exec.Command("go", "list", "-deps", "-f", "{{if and .Module .Module.Main}}{{.Dir}}{{end}}", command).Output()
	if err != nil {
		return "", fmt.Errorf("go list: %w", err)
	}
	for dir := range strings.Lines(string(dirs)) {
		_, _ = os.ReadDir(strings.TrimSpace(dir))
	}
	path := filepath.Join(binDir, "pawl")
	if out, err := exec.Command("go", "build", "-ldflags", "-X main.version=v1.2.3", "-o", path, command).CombinedOutput(); err != nil {
		return "", fmt.Errorf("go build: %w\n%s", err, out)
	}
	return path, nil
})

// workspace is a folder in which pawl runs.
type workspace struct {
	testing.TB
	dir   string
	cwd   string // the working folder, below dir
	env   []string
	stdin io.Reader
	user  *syscall.Credential // nil for our own
}

func newWorkspace(tb testing.TB) *workspace {
	return &workspace{TB: tb, dir: tb.TempDir()}
}

func (w *workspace) path(name string) string { return filepath.Join(w.dir, name) }

func (w *workspace) write(name, content string) {
	require.NoError(w, os.WriteFile(w.path(name), []byte(content), 0o600))
}

func order(line int) string {
	return fmt.Sprintf(`{"order":%d,"customer":"cus-%03d","sku":"MUG-STONE-350","quantity":2,"total_cents":2900,"ship_to":"Lyon"}`, line, line%997)
}

// addOrders appends the orders from first to last.
func (w *workspace) addOrders(name string, first, last int) {
	f, err := os.OpenFile(w.path(name), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	require.NoError(w, err)
	buffered := bufio.NewWriter(f)
	for line := first; line <= last; line++ {
		fmt.Fprintln(buffered, order(line))
	}
	require.NoError(w, errors.Join(buffered.Flush(), f.Close()))
}

// stateFolder returns the default of --state. The workspace is the user's home too.
func (w *workspace) stateFolder() string {
	if _, err := os.Stat(w.path(".pawl")); err == nil {
		return w.path(".pawl")
	}
	return w.path(".local/state/pawl")
}

// checkpoint returns the rotations and the line of the stored position.
func (w *workspace) checkpoint() (rotations, line int) {
	store, err := filestore.Open(w.stateFolder())
	require.NoError(w, err)
	info, err := checkpoint.NewRegistry(store).Get(w.Context(), "orders")
	if errors.Is(err, checkpoint.ErrNotFound) || err == nil && info.Position == "" {
		return 0, 0
	}
	require.NoError(w, err)
	short, err := tail.ShortPosition(info.Position)
	require.NoError(w, err)
	_, err = fmt.Sscanf(short, "v2:%d:%d:", &rotations, &line)
	require.NoError(w, err)
	return rotations, line
}

func (w *workspace) checkpointLine() int {
	_, line := w.checkpoint()
	return line
}

// process is a running pawl.
type process struct {
	*workspace
	cmd   *exec.Cmd
	ended chan struct{}

	mu     sync.Mutex
	output strings.Builder // standard output and error
}

func (w *workspace) start(args ...string) *process {
	w.Helper()
	path, err := build()
	require.NoError(w, err)
	p := &process{workspace: w, cmd: exec.CommandContext(w.Context(), path, args...), ended: make(chan struct{})}
	p.cmd.Dir, p.cmd.Env = w.path(w.cwd), append([]string{"HOME=" + w.dir}, w.env...)
	p.cmd.Stdin, p.cmd.Stdout, p.cmd.Stderr = w.stdin, p, p
	p.cmd.SysProcAttr = &syscall.SysProcAttr{Credential: w.user}
	require.NoError(w, p.cmd.Start())
	go func() {
		defer close(p.ended)
		_ = p.cmd.Wait() // exits checks the status
	}()
	w.Cleanup(func() { <-p.ended })
	return p
}

// run runs pawl to its end, and returns its output.
func (w *workspace) run(status int, args ...string) string {
	w.Helper()
	return w.start(args...).exits(status)
}

func (p *process) Write(b []byte) (int, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.output.Write(b)
}

func (p *process) text() string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.output.String()
}

func (p *process) signal(signal syscall.Signal) *process {
	p.Helper()
	require.NoError(p, p.cmd.Process.Signal(signal), p.text())
	return p
}

// killed is the status of a process that a signal has ended.
const killed = -1

func (p *process) exits(status int) string {
	p.Helper()
	select {
	case <-p.ended:
	case <-time.After(2 * patience):
		p.Fatalf("pawl did not end:\n%s", p.text())
	}
	require.Equal(p, status, p.cmd.ProcessState.ExitCode(), p.text())
	return p.text()
}

// until waits for a condition while the process runs.
func (p *process) until(what string, holds func() bool) {
	p.Helper()
	for deadline := time.After(patience); !holds(); {
		select {
		case <-time.After(2 * time.Millisecond):
		case <-p.ended:
			require.True(p, holds(), "pawl ended before %s:\n%s", what, p.text())
			return
		case <-deadline:
			p.Fatalf("timed out before %s:\n%s", what, p.text())
		}
	}
}

func (p *process) untilOutput(text string) {
	p.Helper()
	p.until("it printed "+text, func() bool { return strings.Contains(p.text(), text) })
}

func (p *process) untilCheckpoint(rotations, line int) {
	p.Helper()
	p.until(fmt.Sprint("its checkpoint reached line ", line), func() bool {
		r, l := p.checkpoint()
		return r == rotations && l >= line
	})
}

var listenLog = regexp.MustCompile(`address=(\S+)\n`)

// get asks the server of --listen.
func (p *process) get(path string) (status int, body string) {
	p.Helper()
	p.until("it listened", func() bool { return listenLog.MatchString(p.text()) })
	client := http.Client{Timeout: patience, Transport: &http.Transport{DisableKeepAlives: true}}
	reply, err := client.Get("http://" + listenLog.FindStringSubmatch(p.text())[1] + path)
	require.NoError(p, err)
	defer reply.Body.Close()
	text, err := io.ReadAll(reply.Body)
	require.NoError(p, err)
	return reply.StatusCode, string(text)
}

// broker is a cluster in the test's process, with the topic.
type broker struct {
	*kfake.Cluster
	tb testing.TB
}

func newBroker(tb testing.TB, opts ...kfake.Opt) broker {
	tb.Helper()
	cluster, err := kfake.NewCluster(append([]kfake.Opt{kfake.NumBrokers(1), kfake.SeedTopics(3, topic)}, opts...)...)
	require.NoError(tb, err)
	tb.Cleanup(cluster.Close)
	return broker{cluster, tb}
}

// relay returns the arguments that relay a file to the broker.
func (b broker) relay(path string, more ...string) []string {
	return append([]string{"relay", path, "--topic", topic, "--brokers", strings.Join(b.ListenAddrs(), ",")}, more...)
}

func (b broker) count() (records int) {
	for _, partition := range b.PartitionInfos(topic) {
		records += int(partition.HighWatermark - partition.LogStartOffset)
	}
	return records
}

// reader counts how often each order is in the topic. It shares no code with --verify.
type reader struct {
	broker
	client *kgo.Client
	read   int
	copies map[int]int
}

func (b broker) newReader() *reader {
	client, err := kgo.NewClient(kgo.SeedBrokers(b.ListenAddrs()...), kgo.ConsumeTopics(topic), kgo.FetchMaxWait(100*time.Millisecond))
	require.NoError(b.tb, err)
	b.tb.Cleanup(client.Close)
	return &reader{broker: b, client: client, copies: map[int]int{}}
}

// requireOrders catches up, and fails unless the topic has the orders from 1 to last.
func (r *reader) requireOrders(last int) (duplicates int) {
	r.tb.Helper()
	ctx, cancel := context.WithTimeout(r.tb.Context(), patience)
	defer cancel()
	for r.read < r.count() {
		fetches := r.client.PollFetches(ctx)
		require.NoError(r.tb, fetches.Err())
		for record := range fetches.RecordsAll() {
			number, _, _ := strings.Cut(strings.TrimPrefix(string(record.Value), `{"order":`), ",")
			line, _ := strconv.Atoi(number)
			if string(record.Value) != order(line) {
				r.tb.Fatalf("the topic has a record that is no order: %.200q", record.Value)
			}
			r.read++
			r.copies[line]++
		}
	}
	for line := 1; line <= last; line++ {
		if r.copies[line] == 0 {
			r.tb.Fatalf("order %d of %d is not in the topic", line, last)
		}
	}
	return r.read - len(r.copies)
}
