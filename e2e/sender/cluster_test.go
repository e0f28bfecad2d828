package sender

import (
	"context"
	"fmt"
	"net"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const (
	brokers = 3
	// topic has a partition on each broker, led by the broker of the same number.
	topic = "orders"
	// single has one partition, on broker 0.
	single = "single"
)

// cluster is kfake, with its sockets in the test's hands.
type cluster struct {
	*kfake.Cluster
	t     *testing.T
	ports []*port // by broker
}

func newCluster(t *testing.T, opts ...kfake.Opt) *cluster {
	c := &cluster{t: t}
	listen := kfake.ListenFn(func(network, _ string) (net.Listener, error) {
		l, err := net.Listen(network, "127.0.0.1:0")
		p := &port{Listener: l, sockets: map[*socket]struct{}{}}
		c.ports = append(c.ports, p)
		return p, err
	})
	var err error
	c.Cluster, err = kfake.NewCluster(append(opts, kfake.NumBrokers(brokers), listen)...)
	require.NoError(t, err)
	t.Cleanup(func() {
		c.Close()
		c.cut()
	})
	c.createTopic(topic, brokers, nil)
	c.createTopic(single, 1, nil)
	return c
}

// createTopic deals the partitions out to the brokers in turn.
func (c *cluster) createTopic(name string, partitions int32, configs map[string]string) {
	require.NoError(c.t, c.CreateTopic(name, partitions, configs))
	for p := range partitions {
		require.NoError(c.t, c.MoveTopicPartition(name, p, p%brokers))
	}
}

func (c *cluster) set(condition condition) {
	for _, p := range c.ports {
		p.set(condition)
	}
}

func (c *cluster) cut() {
	for _, p := range c.ports {
		p.cut()
	}
}

func (c *cluster) sockets() (open, accepted int) {
	for _, p := range c.ports {
		o, a := p.count()
		open, accepted = open+o, accepted+a
	}
	return open, accepted
}

// refuse answers the next writes to a topic with code; -1 means all of them.
func (c *cluster) refuse(topic string, code *kerr.Error, writes int) *kfake.FaultHandle {
	return c.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Produce}, Topic: topic, Err: code, Count: writes})
}

// observe counts the requests of one kind from now on.
func (c *cluster) observe(key kmsg.Key) *kfake.FaultHandle {
	return c.Fault(kfake.Fault{Keys: []kmsg.Key{key}, Observe: true, Count: -1})
}

// hold makes a broker sit on its writes until release. arrived closes with the first.
func (c *cluster) hold(broker int32) (arrived <-chan struct{}, release func()) {
	first, released := make(chan struct{}), make(chan struct{})
	arrive := sync.OnceFunc(func() { close(first) })
	release = sync.OnceFunc(func() { close(released) })
	c.ControlKey(kmsg.Produce.Int16(), func(kmsg.Request) (kmsg.Response, error, bool) {
		select {
		case <-released:
		default:
			if c.CurrentNode() == broker {
				arrive()
				c.SleepControl(func() { <-released })
			}
		}
		return nil, nil, false
	})
	c.t.Cleanup(release)
	return first, release
}

// refuseLogins answers every login from now on as Kafka answers a wrong password.
// kfake itself would only close the socket.
func (c *cluster) refuseLogins() {
	c.ControlKey(kmsg.SASLAuthenticate.Int16(), func(req kmsg.Request) (kmsg.Response, error, bool) {
		c.KeepControl()
		resp := req.ResponseKind().(*kmsg.SASLAuthenticateResponse)
		resp.ErrorCode = kerr.SaslAuthenticationFailed.Code
		resp.ErrorMessage = kmsg.StringPtr("Authentication failed: Invalid username or password")
		return resp, nil, true
	})
}

// answer has the next write get what edit makes of a success, and stores nothing.
func (c *cluster) answer(edit func(*kmsg.ProduceResponseTopicPartition)) {
	c.ControlKey(kmsg.Produce.Int16(), func(req kmsg.Request) (kmsg.Response, error, bool) {
		resp := req.ResponseKind().(*kmsg.ProduceResponse)
		for _, asked := range req.(*kmsg.ProduceRequest).Topics {
			answered := kmsg.ProduceResponseTopic{Topic: asked.Topic, TopicID: asked.TopicID}
			for _, p := range asked.Partitions {
				result := kmsg.NewProduceResponseTopicPartition()
				result.Partition = p.Partition
				edit(&result)
				answered.Partitions = append(answered.Partitions, result)
			}
			resp.Topics = append(resp.Topics, answered)
		}
		return resp, nil, true
	})
}

// stored is how many records a topic has.
func (c *cluster) stored(topic string) (n int) {
	for _, p := range c.PartitionInfos(topic) {
		n += int(p.HighWatermark)
	}
	return n
}

// read returns a topic's records, each partition's in order.
func (c *cluster) read(topic string) (records []*kgo.Record) {
	c.t.Helper()
	want := c.stored(topic)
	client, err := kgo.NewClient(kgo.SeedBrokers(c.ListenAddrs()...), kgo.ConsumeTopics(topic), kgo.DisableClientMetrics(), kgo.DisableFetchSessions())
	require.NoError(c.t, err)
	defer client.Close()
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	for len(records) < want {
		fetches := client.PollFetches(ctx)
		require.NoError(c.t, fetches.Err())
		records = append(records, fetches.Records()...)
	}
	return records
}

func (c *cluster) values(topic string) (values []string) {
	c.t.Helper()
	for _, r := range c.read(topic) {
		values = append(values, string(r.Value))
	}
	return values
}

// requireOnceInOrder checks that a topic has the numbered records 0 to n-1, once
// each, and in order within each partition.
func (c *cluster) requireOnceInOrder(topic string, n int) {
	c.t.Helper()
	records := c.read(topic)
	require.Len(c.t, records, n)
	seen, next := make([]bool, n), map[int32]int{}
	for _, r := range records {
		var i int
		_, err := fmt.Sscan(string(r.Value), &i)
		require.NoError(c.t, err)
		require.False(c.t, seen[i], "record %d is there twice", i)
		require.GreaterOrEqual(c.t, i, next[r.Partition], "partition %d is out of order", r.Partition)
		seen[i], next[r.Partition] = true, i+1
	}
}
