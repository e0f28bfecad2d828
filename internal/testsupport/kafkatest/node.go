//go:build unix

package kafkatest

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"

	"github.com/twmb/franz-go/pkg/kgo"
)

type state string

const (
	stopped state = "stopped"
	running state = "running"
	frozen  state = "frozen"
)

// node is a broker or the controller, across its lives.
type node struct {
	id     int32
	dir    string
	jvm    []string
	addrs  map[Listener]string // as advertised
	client *kgo.Client         // seeded with this broker alone

	mu      sync.Mutex
	state   state    // what was asked for; a crash does not change it
	process *process // nil before the first start, and on a cluster that is not ours
}

func (n *node) configFile() string { return filepath.Join(n.dir, "server.properties") }
func (n *node) dataDir() string    { return filepath.Join(n.dir, "data") }
func (n *node) logFile() string    { return filepath.Join(n.dir, "log") }

func (n *node) current() (state, *process) {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.state, n.process
}

// crashed returns an error if the node has ended without being asked to.
func (n *node) crashed() error {
	if s, p := n.current(); s != stopped && p != nil && !p.alive() {
		return fmt.Errorf("node %d has exited:\n%s", n.id, n.logTail())
	}
	return nil
}

func (n *node) logTail() string {
	const limit = 4 << 10
	log, err := os.ReadFile(n.logFile())
	if err != nil {
		return err.Error()
	}
	return string(log[max(0, len(log)-limit):])
}

// signal moves the node from one state to the next.
func (n *node) signal(from, to state, sig syscall.Signal) (*process, error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.state != from {
		return nil, fmt.Errorf("kafkatest: broker %d is %s, not %s", n.id, n.state, from)
	}
	if err := n.process.Signal(sig); err != nil {
		return nil, fmt.Errorf("kafkatest: broker %d: %w\n%s", n.id, err, n.logTail())
	}
	n.state = to
	return n.process, nil
}

func (n *node) kill() {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.state = stopped
	if n.process != nil {
		n.process.kill()
	}
}

func (c *Cluster) launch(ctx context.Context, n *node) error {
	cmd, err := c.java(ctx, n.jvm, "kafka.Kafka", n.configFile())
	if err != nil {
		return err
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.process != nil && n.process.alive() {
		return fmt.Errorf("broker %d has not ended", n.id)
	}
	p, err := startProcess(cmd, n.logFile())
	if err != nil {
		return err
	}
	n.state, n.process = running, p
	return nil
}

// owned returns a broker whose process is ours to control.
func (c *Cluster) owned(broker int32) (*node, error) {
	if c.controller == nil {
		return nil, fmt.Errorf("kafkatest: broker %d belongs to a cluster that was not started here", broker)
	}
	return c.broker(broker)
}

// Kill ends a broker with SIGKILL, running or frozen, and waits until it is gone.
func (c *Cluster) Kill(broker int32) error {
	n, err := c.owned(broker)
	if err != nil {
		return err
	}
	n.kill()
	return nil
}

// Stop shuts a broker down in order, which first hands over its partitions.
// If ctx ends first, the broker is killed.
func (c *Cluster) Stop(ctx context.Context, broker int32) error {
	n, err := c.owned(broker)
	if err != nil {
		return err
	}
	p, err := n.signal(running, stopped, syscall.SIGTERM)
	if err != nil {
		return err
	}
	select {
	case <-p.exited:
		return nil
	case <-ctx.Done():
		p.kill()
		return fmt.Errorf("kafkatest: stop broker %d: %w", broker, ctx.Err())
	}
}

// Restart starts a killed or stopped broker on its old data and ports, and waits
// until it serves. WaitHealthy waits for its replicas to catch up.
func (c *Cluster) Restart(ctx context.Context, broker int32) error {
	n, err := c.owned(broker)
	if err != nil {
		return err
	}
	if err := c.launch(ctx, n); err != nil {
		return fmt.Errorf("kafkatest: restart: %w", err)
	}
	return c.poll(ctx, fmt.Sprintf("restart broker %d", broker), func(ctx context.Context) error {
		_, err := n.metadata(ctx)
		return err
	})
}

// Freeze stops a broker with SIGSTOP: its sockets stay open and nothing answers.
func (c *Cluster) Freeze(broker int32) error {
	n, err := c.owned(broker)
	if err != nil {
		return err
	}
	_, err = n.signal(running, frozen, syscall.SIGSTOP)
	return err
}

// Thaw lets a frozen broker carry on.
func (c *Cluster) Thaw(broker int32) error {
	n, err := c.owned(broker)
	if err != nil {
		return err
	}
	_, err = n.signal(frozen, running, syscall.SIGCONT)
	return err
}

// Heal thaws and restarts whichever brokers need it, then waits as WaitHealthy does.
func (c *Cluster) Heal(ctx context.Context) error {
	for _, n := range c.brokers {
		var err error
		switch s, _ := n.current(); s {
		case frozen:
			err = c.Thaw(n.id)
		case stopped:
			err = c.launch(ctx, n)
		case running:
		}
		if err != nil {
			return fmt.Errorf("kafkatest: heal: %w", err)
		}
	}
	return c.WaitHealthy(ctx)
}

// Logs returns the end of each node's log, which holds warnings and errors.
func (c *Cluster) Logs() string {
	var b strings.Builder
	for _, n := range c.processes() {
		fmt.Fprintf(&b, "--- node %d\n%s\n", n.id, n.logTail())
	}
	return b.String()
}
