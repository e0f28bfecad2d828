//go:build unix

package kafkatest

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"syscall"
)

// watchdog leads the process group that every JVM joins. It blocks on a pipe
// that only this process can write to, so however this process ends, it wakes,
// removes the cluster's folder and kills the group, frozen members included.
type watchdog struct {
	cmd  *exec.Cmd
	pipe io.Closer
}

// The kernel sends SIGHUP to an orphaned group that has a stopped member.
const watchdogScript = `trap '' HUP INT TERM; read -r _; rm -rf -- "$1"; kill -s KILL 0`

func startWatchdog(dir string) (*watchdog, error) {
	cmd := exec.CommandContext(context.Background(), "sh", "-c", watchdogScript, "kafkatest-watchdog", dir)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	pipe, err := cmd.StdinPipe()
	if err != nil {
		return nil, err
	}
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	return &watchdog{cmd: cmd, pipe: pipe}, nil
}

func (w *watchdog) fire() {
	_ = w.pipe.Close()
	_ = w.cmd.Wait() // it ends by killing itself
}

// quickJVM trades peak speed for a start that takes a fraction of the CPU time.
var quickJVM = []string{
	"-Xms64m", "-Xmx512m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1",
	"-XX:+UnlockDiagnosticVMOptions", "-XX:-BytecodeVerificationRemote",
}

var fullJVM = []string{"-Xms1g", "-Xmx1g", "-XX:+UseParallelGC"}

// java prepares a JVM that belongs to the watchdog's group.
func (c *Cluster) java(ctx context.Context, flags []string, class string, args ...string) (*exec.Cmd, error) {
	jars, err := classpath(ctx)
	if err != nil {
		return nil, err
	}
	cmd := exec.CommandContext(ctx, "java", slices.Concat(flags, []string{
		"-XX:-UsePerfData", "-XX:-PrintWarnings", "-XX:+ExitOnOutOfMemoryError",
		"-Djava.net.preferIPv4Stack=true", "-Djava.io.tmpdir=" + c.dir,
		"-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
		"-Dorg.slf4j.simpleLogger.showDateTime=true", "-Dorg.slf4j.simpleLogger.dateTimeFormat=HH:mm:ss.SSS",
		"-cp", jars, class,
	}, args)...)
	cmd.Dir = c.dir
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pgid: c.watchdog.cmd.Process.Pid}
	return cmd, nil
}

// Tool runs one of Kafka's own programs, such as
// org.apache.kafka.tools.consumer.ConsoleConsumer, and returns its output.
func (c *Cluster) Tool(ctx context.Context, stdin io.Reader, class string, args ...string) ([]byte, error) {
	cmd, err := c.java(ctx, quickJVM, class, args...)
	if err != nil {
		return nil, fmt.Errorf("kafkatest: %w", err)
	}
	var stderr bytes.Buffer
	cmd.Stdin, cmd.Stderr = stdin, &stderr
	out, err := cmd.Output()
	if err != nil {
		return nil, fmt.Errorf("kafkatest: %s: %w\n%s%s", class, err, out, &stderr)
	}
	return out, nil
}

// process is one life of a broker or of the controller.
type process struct {
	*os.Process
	exited chan struct{}
}

// startProcess runs cmd with its output appended to the file log.
func startProcess(cmd *exec.Cmd, log string) (*process, error) {
	out, err := os.OpenFile(log, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return nil, err
	}
	defer func() { _ = out.Close() }()
	cmd.Stdout, cmd.Stderr = out, out
	cmd.Cancel = nil // the context bounds the start, not the life
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	p := &process{Process: cmd.Process, exited: make(chan struct{})}
	go func() {
		defer close(p.exited)
		_ = cmd.Wait() // most lives end with a signal
	}()
	return p, nil
}

func (p *process) kill() {
	_ = p.Kill() // fails only if it has already ended
	<-p.exited
}

func (p *process) alive() bool {
	select {
	case <-p.exited:
		return false
	default:
		return true
	}
}
