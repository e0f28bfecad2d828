//go:build e2e && unix

package postgres

import (
	"bufio"
	"math/rand/v2"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestEightProcessesContend(t *testing.T) {
	for _, backend := range backends {
		t.Run(backend.name, func(t *testing.T) {
			const processes, kills, lateWakes = 8, 20, 10
			seed := rand.Uint64()
			t.Log("seed", seed)
			random := rand.New(rand.NewPCG(seed, 0))
			a := &arena{t: t, state: backend.newState(t), contenders: map[int]*contender{}}
			defer a.killAll()
			for range processes {
				a.spawn()
			}

			deadline := time.Now().Add(2 * patience)
			for killed, woken := 0, 0; killed < kills || woken < lateWakes; {
				require.True(t, time.Now().Before(deadline), "only %d kills and %d late wakes", killed, woken)
				commit, ok := a.await(len(a.seen()), patience, func(e event) bool { return e.kind == "committed" })
				require.True(t, ok, "nobody commits")
				time.Sleep(time.Duration(random.IntN(3000)) * time.Microsecond)
				switch {
				case a.contenders[commit.pid] == nil:
				case woken < lateWakes && random.IntN(3) == 0:
					if a.pause(commit) {
						woken++
					}
				default: // the writer of the moment: in mid-save, as often as not
					a.kill(commit.pid)
					a.spawn()
					killed++
				}
			}
			a.killAll()

			events := a.seen()
			checkWrites(t, events)
			checkHistory(t, events, storedPosition(t, open(t, a.state), orders.ID))
			count := map[string]int{}
			for _, e := range events {
				count[e.kind]++
			}
			t.Log("events:", count)
		})
	}
}

// checkWrites follows the accepted writes from version to version. A process
// that is killed may not get to report its last one, which leaves a gap.
func checkWrites(t *testing.T, events []event) {
	type write struct{ epoch, pid int }
	wrote := map[string]write{} // by the version that it made
	for _, e := range events {
		if e.kind == "put" {
			wrote[e.args[2]] = write{number(t, e.args[0]), e.pid}
		}
	}
	replaced, owners := map[string]bool{}, map[int]int{}
	for _, e := range events {
		if e.kind != "put" {
			continue
		}
		old, this := e.args[1], wrote[e.args[2]]
		require.False(t, replaced[old], "two writes replaced version %s", old)
		require.GreaterOrEqual(t, this.epoch, wrote[old].epoch, "a fenced commit was accepted")
		require.Contains(t, []int{0, e.pid}, owners[this.epoch], "two processes held epoch %d", this.epoch)
		replaced[old], owners[this.epoch] = true, e.pid
	}
}

// checkHistory uses only what the writers were told. A commit accepted after a
// rival had opened the stream would have changed the history that the rival
// read, or would be missing from the one that the rival went on to write.
func checkHistory(t *testing.T, events []event, final string) {
	counts := map[string]int{}
	for part := range strings.SplitSeq(strings.TrimSuffix(final, ";"), ";") {
		term, count, _ := strings.Cut(part, "=")
		counts[term] = number(t, count)
	}
	require.Greater(t, len(counts), 20, "the stream changed hands")
	for _, e := range events {
		switch e.kind {
		case "opened":
			require.True(t, strings.HasPrefix("^"+final, e.args[1]), "the history that term %s read was rewritten", e.args[0])
		case "committed":
			require.GreaterOrEqual(t, counts[e.args[0]], number(t, e.args[1]), "a commit of term %s was lost", e.args[0])
		}
	}
}

func number(t *testing.T, text string) int {
	n, err := strconv.Atoi(text)
	require.NoError(t, err)
	return n
}

// event is one line from a contender.
type event struct {
	pid  int
	kind string
	args []string
}

type contender struct {
	cmd  *exec.Cmd
	read chan struct{} // closed at the end of its output
}

// arena runs contenders on one store. Should the test process die, they end at
// their next line of output, or by SIGHUP if they are paused.
type arena struct {
	t          *testing.T
	state      string
	contenders map[int]*contender

	mu     sync.Mutex
	events []event
}

func (a *arena) spawn() {
	self, err := os.Executable()
	require.NoError(a.t, err)
	cmd := exec.CommandContext(a.t.Context(), self)
	cmd.Env = append(os.Environ(), contenderVariable+"="+a.state, "GORACE=halt_on_error=1")
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	cmd.Stderr = os.Stderr
	stdout, err := cmd.StdoutPipe()
	require.NoError(a.t, err)
	require.NoError(a.t, cmd.Start())
	c := &contender{cmd, make(chan struct{})}
	a.contenders[cmd.Process.Pid] = c

	go func() {
		defer close(c.read)
		for lines := bufio.NewReader(stdout); ; {
			line, err := lines.ReadString('\n')
			if err != nil {
				return
			}
			assert.NotRegexp(a.t, "^broke", line)
			if words := strings.Fields(line); len(words) > 0 {
				a.mu.Lock()
				a.events = append(a.events, event{cmd.Process.Pid, words[0], words[1:]})
				a.mu.Unlock()
			}
		}
	}()
}

func (a *arena) kill(pid int) {
	c := a.contenders[pid]
	delete(a.contenders, pid)
	assert.NoError(a.t, c.cmd.Process.Kill())
	<-c.read
	assert.EqualError(a.t, c.cmd.Wait(), "signal: killed", "a contender ended by itself")
}

func (a *arena) killAll() {
	for pid := range a.contenders {
		a.kill(pid)
	}
}

// pause freezes the process that made a commit until a rival has taken over and
// committed. It reports whether the sleeper then woke to find itself fenced. That
// fails to happen if it was fenced already, or froze with a file lock held.
func (a *arena) pause(commit event) bool {
	sleeper, term := a.contenders[commit.pid].cmd.Process, commit.args[0]
	require.NoError(a.t, sleeper.Signal(syscall.SIGSTOP))
	var rivals []string
	_, overtaken := a.await(len(a.seen()), 2*time.Second, func(e event) bool {
		if e.kind == "opened" && e.pid != commit.pid {
			rivals = append(rivals, e.args[0])
		}
		return e.kind == "committed" && slices.Contains(rivals, e.args[0])
	})
	fenced := func(e event) bool { return e.kind == "fenced" && e.args[0] == term }
	knew := slices.ContainsFunc(a.seen(), fenced)
	require.NoError(a.t, sleeper.Signal(syscall.SIGCONT))
	if knew || !overtaken {
		return false
	}
	_, ok := a.await(0, patience, fenced)
	require.True(a.t, ok, "term %s woke late and was not fenced", term)
	return true
}

func (a *arena) seen() []event {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.events
}

// await returns the first event, from number from on, that match accepts.
func (a *arena) await(from int, limit time.Duration, match func(event) bool) (event, bool) {
	for deadline := time.Now().Add(limit); time.Now().Before(deadline); time.Sleep(time.Millisecond) {
		for events := a.seen(); from < len(events); from++ {
			if match(events[from]) {
				return events[from], true
			}
		}
	}
	return event{}, false
}
