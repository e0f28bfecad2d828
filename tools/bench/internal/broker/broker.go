// Package broker runs kfake behind a network that can be slow, silent or down.
package broker

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// State is the condition of the broker and its network.
type State string

// The states. A broker starts Up.
const (
	Up State = "up"
	// Silent keeps connections open and holds back every reply.
	Silent State = "silent"
	// Down closes every connection, and each new one at once.
	Down State = "down"
	// Stuck has too few replicas in sync for one partition, and serves the others.
	Stuck State = "stuck"
)

// Config describes a broker with one topic, whose records it checks and discards.
type Config struct {
	Topic      string
	Partitions int32
	// Delay holds back each reply. Replies to pipelined requests wait side by
	// side, as they would on a long wire.
	Delay time.Duration
}

// Serve starts a broker on loopback and writes its address to out, as one line.
// It then takes a State from each line of control, and stops when control ends.
func Serve(cfg Config, control io.Reader, out io.Writer) error {
	n := newNetwork(cfg.Delay)
	cluster, err := kfake.NewCluster(
		kfake.NumBrokers(1),
		kfake.SeedTopics(cfg.Partitions, cfg.Topic),
		kfake.BlackholeProduce(),
		kfake.ListenFn(func(network, address string) (net.Listener, error) {
			l, err := net.Listen(network, address)
			return listener{l, n}, err
		}),
	)
	if err != nil {
		return err
	}
	defer cluster.Close()
	defer n.set(Down)
	if _, err := fmt.Fprintln(out, cluster.ListenAddrs()[0]); err != nil {
		return err
	}
	lines := bufio.NewScanner(control)
	var stuck *kfake.FaultHandle
	for lines.Scan() {
		if stuck != nil {
			stuck.Remove()
			stuck = nil
		}
		switch state := State(lines.Text()); state {
		case Up, Silent, Down:
			n.set(state)
		case Stuck:
			n.set(Up)
			stuck = cluster.Fault(kfake.Fault{
				Keys: []kmsg.Key{kmsg.Produce}, Topic: cfg.Topic, Partitions: []int32{0}, Err: kerr.NotEnoughReplicas, Count: -1,
			})
		default:
			return fmt.Errorf("%q is not a state of the broker", state)
		}
	}
	return lines.Err()
}
