//go:build unix

package kafkatest

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"strconv"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

// Listener is a way into the cluster.
type Listener string

const (
	// Plaintext is direct, and its clients may do anything.
	Plaintext Listener = "PLAINTEXT"
	// Proxied is Plaintext behind a proxy, so that CutConnections reaches it.
	Proxied Listener = "PROXIED"
	// SASL offers PLAIN, SCRAM-SHA-256 and OAUTHBEARER without TLS, behind a proxy too.
	// PlainUser may do anything; a SCRAM user and the subject of a Token need ACLs.
	SASL Listener = "SASL"
	// TLS is direct, and demands a client certificate. See TLSConfig.
	TLS Listener = "TLS"
)

// The one login of the PLAIN mechanism.
const (
	PlainUser     = "plain"
	PlainPassword = "plain-secret"
)

// Config describes a cluster to start. The zero value suits tests.
type Config struct {
	// Brokers is 3 if zero. With fewer, the default replication factor and
	// min.insync.replicas are at most their number.
	Brokers int
	// FullJIT gives the brokers the optimising compiler and a 1 GiB heap, for
	// benchmarks. They start more slowly.
	FullJIT bool
	// Properties override the settings of every node.
	Properties map[string]string
}

// Cluster is a running Kafka cluster. Close it when done.
type Cluster struct {
	dir      string
	watchdog *watchdog
	brokers  []*node

	// These are nil on a cluster from Connect.
	id         string
	controller *node
	proxies    []*proxy
	authority  *Authority

	closeOnce sync.Once
}

// Start runs a new cluster in a temporary folder, and waits until it is healthy.
// The context bounds the start only.
func Start(ctx context.Context, cfg Config) (*Cluster, error) {
	return newCluster(func(c *Cluster) error {
		if err := c.configure(cfg); err != nil {
			return fmt.Errorf("kafkatest: configure: %w", err)
		}
		if err := c.format(ctx); err != nil {
			return err
		}
		for _, n := range c.processes() {
			if err := c.launch(ctx, n); err != nil {
				return fmt.Errorf("kafkatest: start: %w", err)
			}
		}
		return c.WaitHealthy(ctx)
	})
}

// Connect uses a cluster that someone else runs, through a plaintext listener.
// It has that listener only, and its brokers cannot be killed or frozen.
func Connect(ctx context.Context, seeds []string) (*Cluster, error) {
	return newCluster(func(c *Cluster) error {
		client, err := kgo.NewClient(kgo.SeedBrokers(seeds...))
		if err != nil {
			return fmt.Errorf("kafkatest: connect: %w", err)
		}
		defer client.Close()
		metadata, err := metadataRequest().RequestWith(ctx, client)
		if err != nil {
			return fmt.Errorf("kafkatest: connect to %v: %w", seeds, err)
		}
		for _, b := range metadata.Brokers {
			addr := net.JoinHostPort(b.Host, strconv.Itoa(int(b.Port)))
			if err := c.addBroker(&node{id: b.NodeID, state: running, addrs: map[Listener]string{Plaintext: addr}}); err != nil {
				return fmt.Errorf("kafkatest: connect: %w", err)
			}
		}
		return nil
	})
}

func newCluster(setUp func(*Cluster) error) (*Cluster, error) {
	dir, err := os.MkdirTemp("", "pawl-kafka-")
	if err != nil {
		return nil, fmt.Errorf("kafkatest: %w", err)
	}
	w, err := startWatchdog(dir)
	if err != nil {
		return nil, errors.Join(fmt.Errorf("kafkatest: %w", err), os.Remove(dir))
	}
	c := &Cluster{dir: dir, watchdog: w}
	if err := setUp(c); err != nil {
		c.Close()
		return nil, err
	}
	return c, nil
}

func (c *Cluster) addBroker(n *node) (err error) {
	if n.client, err = kgo.NewClient(kgo.SeedBrokers(n.addrs[Plaintext])); err != nil {
		return err
	}
	c.brokers = append(c.brokers, n)
	return nil
}

// Close kills every process that the cluster started, and removes its data.
func (c *Cluster) Close() {
	c.closeOnce.Do(func() {
		for _, n := range c.brokers {
			n.client.Close()
		}
		for _, p := range c.proxies {
			p.close()
		}
		for _, n := range c.processes() {
			n.kill()
		}
		c.watchdog.fire()
	})
}

// Addrs returns every broker's address on a listener, if the cluster has it.
func (c *Cluster) Addrs(l Listener) []string {
	var addrs []string
	for _, n := range c.brokers {
		if addr, ok := n.addrs[l]; ok {
			addrs = append(addrs, addr)
		}
	}
	return addrs
}

// ID returns the id of a cluster from Start.
func (c *Cluster) ID() string { return c.id }

// ControllerAddr returns the address of the controller of a cluster from Start.
func (c *Cluster) ControllerAddr() string { return c.controller.addrs[Plaintext] }

// Brokers returns the ids of the brokers.
func (c *Cluster) Brokers() []int32 {
	ids := make([]int32, len(c.brokers))
	for i, n := range c.brokers {
		ids[i] = n.id
	}
	return ids
}

// CutConnections resets every open connection of the Proxied and SASL listeners,
// and returns how many there were. New connections are accepted as before.
func (c *Cluster) CutConnections() int {
	cut := 0
	for _, p := range c.proxies {
		cut += p.cut()
	}
	return cut
}

// LimitLinks has each proxy of the Proxied and SASL listeners pass so many bytes a second
// to its broker, over all its connections together. Zero lifts the limit.
func (c *Cluster) LimitLinks(bytesPerSecond int64) {
	for _, p := range c.proxies {
		p.rate.Store(bytesPerSecond)
	}
}

func (c *Cluster) broker(id int32) (*node, error) {
	for _, n := range c.brokers {
		if n.id == id {
			return n, nil
		}
	}
	return nil, fmt.Errorf("kafkatest: no broker %d among %v", id, c.Brokers())
}

// processes returns the nodes that we run, the controller first.
func (c *Cluster) processes() []*node {
	if c.controller == nil {
		return nil
	}
	return append([]*node{c.controller}, c.brokers...)
}

// serving returns the brokers that are neither stopped nor frozen.
func (c *Cluster) serving() ([]*node, error) {
	var nodes []*node
	for _, n := range c.brokers {
		if s, _ := n.current(); s == running {
			nodes = append(nodes, n)
		}
	}
	if len(nodes) == 0 {
		return nil, errors.New("no broker is running")
	}
	return nodes, nil
}

// permanentError ends a poll at once.
type permanentError struct{ error }

func (e permanentError) Unwrap() error { return e.error }

// poll repeats try until it succeeds, fails for good, a node crashes or ctx ends.
func (c *Cluster) poll(ctx context.Context, what string, try func(context.Context) error) error {
	const attemptTimeout, pause = 10 * time.Second, 100 * time.Millisecond
	for {
		attempt, cancel := context.WithTimeout(ctx, attemptTimeout)
		err := try(attempt)
		cancel()
		if err == nil {
			return nil
		}
		if _, permanent := errors.AsType[permanentError](err); permanent {
			return fmt.Errorf("kafkatest: %s: %w", what, err)
		}
		for _, n := range c.processes() {
			if err := n.crashed(); err != nil {
				return fmt.Errorf("kafkatest: %s: %w", what, err)
			}
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return fmt.Errorf("kafkatest: %s: %w (last: %w)", what, ctx.Err(), err)
		}
	}
}

// everywhere waits until check passes on every serving broker.
func (c *Cluster) everywhere(ctx context.Context, what string, check func(context.Context, *node) error) error {
	return c.poll(ctx, what, func(ctx context.Context) error {
		nodes, err := c.serving()
		if err != nil {
			return err
		}
		for _, n := range nodes {
			if err := check(ctx, n); err != nil {
				return fmt.Errorf("broker %d: %w", n.id, err)
			}
		}
		return nil
	})
}

// anywhere waits until do succeeds on some serving broker.
func (c *Cluster) anywhere(ctx context.Context, what string, do func(context.Context, *node) error) error {
	turn := 0
	return c.poll(ctx, what, func(ctx context.Context) error {
		nodes, err := c.serving()
		if err != nil {
			return err
		}
		turn++
		return do(ctx, nodes[turn%len(nodes)])
	})
}
