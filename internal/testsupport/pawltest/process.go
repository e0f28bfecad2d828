//go:build unix

package pawltest

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// Command is the pawl program, with every process that it has started.
type Command struct {
	// SampleEvery is the pause between two samples of a checkpoint. Zero means 50 ms.
	SampleEvery time.Duration
	// Nice gives the processes a lower priority than the servers, which then answer
	// about as promptly as they would on machines of their own.
	Nice bool

	t       testing.TB
	ctx     context.Context
	path    string
	logs    string // a folder, which "go test -artifacts" keeps
	started []*Process
}

// Build compiles the command. ctx bounds that, and every later wait.
func Build(ctx context.Context, t testing.TB) *Command {
	t.Helper()
	c := &Command{t: t, ctx: ctx, path: filepath.Join(t.TempDir(), "pawl"), logs: t.ArtifactDir()}
	out, err := exec.CommandContext(ctx, "go", "build", "-o", c.path, "github.com/pawl/pawl/cmd/pawl").CombinedOutput()
	require.NoError(t, err, "%s", out)
	t.Cleanup(func() {
		for _, p := range c.started {
			if t.Failed() && !p.dismissed {
				t.Logf("pawl %s:\n%s", strings.Join(p.args, " "), p.Tail())
			}
			p.Kill()
		}
	})
	return c
}

// Until waits for a condition, and fails if a process ends that was not told to.
func (c *Command) Until(what string, holds func() bool) {
	c.t.Helper()
	for {
		for _, p := range c.started {
			if p.ended() && !p.dismissed {
				c.t.Fatalf("pawl ended with status %d before %s:\n%s", p.cmd.ProcessState.ExitCode(), what, p.Tail())
			}
		}
		if holds() {
			return
		}
		select {
		case <-time.After(20 * time.Millisecond):
		case <-c.ctx.Done():
			c.t.Fatalf("out of time before %s", what)
		}
	}
}

// Count returns how often the processes have printed text.
func (c *Command) Count(text string) (n int) {
	for _, p := range c.started {
		n += strings.Count(p.Output(), text)
	}
	return n
}

// Lines returns the lines with text that the processes have printed.
func (c *Command) Lines(text string) (lines []string) {
	for _, p := range c.started {
		for line := range strings.Lines(p.Output()) {
			if strings.Contains(line, text) {
				lines = append(lines, line)
			}
		}
	}
	return lines
}

// Process is one run of the command. Its methods belong to the test's goroutine.
type Process struct {
	*Command
	args      []string
	cmd       *exec.Cmd
	log       string
	exited    chan struct{}
	dismissed bool // its end is expected
}

// Start runs the command, with env as its whole environment.
func (c *Command) Start(env []string, args ...string) *Process {
	c.t.Helper()
	log, err := os.CreateTemp(c.logs, fmt.Sprintf("%03d-*.log", len(c.started)))
	require.NoError(c.t, err)
	defer log.Close()
	p := &Process{Command: c, args: args, cmd: exec.CommandContext(c.ctx, c.path, args...), log: log.Name(), exited: make(chan struct{})}
	if c.Nice {
		p.cmd = exec.CommandContext(c.ctx, "nice", append([]string{"-n", "5", c.path}, args...)...)
	}
	p.cmd.Env, p.cmd.Dir = append([]string{}, env...), filepath.Dir(c.path)
	p.cmd.Stdout, p.cmd.Stderr, p.cmd.SysProcAttr = log, log, tiedToParent()
	require.NoError(c.t, p.cmd.Start())
	go func() {
		defer close(p.exited)
		_ = p.cmd.Wait() // Wait reports the status
	}()
	c.started = append(c.started, p)
	return p
}

func (p *Process) ended() bool {
	select {
	case <-p.exited:
		return true
	default:
		return false
	}
}

func (p *Process) signal(s syscall.Signal) {
	p.t.Helper()
	require.NoError(p.t, p.cmd.Process.Signal(s))
}

// Kill is kill -9. It returns when the process is gone.
func (p *Process) Kill() {
	p.dismissed = p.dismissed || !p.ended()
	_ = p.cmd.Process.Kill() // Until reports one that had ended by itself
	<-p.exited
}

// ID returns the process id.
func (p *Process) ID() int { return p.cmd.Process.Pid }

// Freeze stops the process with SIGSTOP.
func (p *Process) Freeze() { p.signal(syscall.SIGSTOP) }

// Thaw lets a frozen process carry on.
func (p *Process) Thaw() { p.signal(syscall.SIGCONT) }

// Stop sends SIGTERM, and requires a clean exit.
func (p *Process) Stop() {
	p.t.Helper()
	p.signal(syscall.SIGTERM)
	p.Exits(0)
}

// Exits waits for the process to end with this status.
func (p *Process) Exits(status int) {
	p.t.Helper()
	<-p.exited // at the latest with the context
	require.Equal(p.t, status, p.cmd.ProcessState.ExitCode())
	p.dismissed = true
}

// Wait waits for the process to end, and returns its status.
func (p *Process) Wait() int {
	<-p.exited
	p.dismissed = true
	return p.cmd.ProcessState.ExitCode()
}

// Output returns all that the process has printed.
func (p *Process) Output() string {
	text, err := os.ReadFile(p.log)
	require.NoError(p.t, err)
	return string(text)
}

// Tail returns the end of the output.
func (p *Process) Tail() string {
	text := p.Output()
	return text[max(0, len(text)-6000):]
}
