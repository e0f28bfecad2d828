//go:build unix

package kafkatest

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// Topic describes a topic to create.
type Topic struct {
	Name string
	// Partitions is 1 if zero.
	Partitions int32
	// Replicas, if set, places every partition on these brokers, led by the first.
	Replicas []int32
	// Configs are topic settings, such as max.message.bytes.
	Configs map[string]string
}

// Requestor sends requests to one broker, over Plaintext, once each.
func (c *Cluster) Requestor(broker int32) (kmsg.Requestor, error) {
	n, err := c.broker(broker)
	if err != nil {
		return nil, err
	}
	return n, nil
}

// Request implements kmsg.Requestor.
func (n *node) Request(ctx context.Context, req kmsg.Request) (kmsg.Response, error) {
	return n.client.SeedBrokers()[0].Request(ctx, req)
}

// answer turns a broker's error code into an error, permanent unless Kafka calls
// it retriable.
func answer(code int16, message *string) error {
	err := kerr.ErrorForCode(code)
	if err == nil || kerr.IsRetriable(err) {
		return err
	}
	if message != nil {
		err = fmt.Errorf("%w (%s)", err, *message)
	}
	return permanentError{err}
}

// metadataRequest asks for the named topics, or for all if none is named.
func metadataRequest(topics ...string) *kmsg.MetadataRequest {
	req := kmsg.NewPtrMetadataRequest()
	for _, topic := range topics {
		req.Topics = append(req.Topics, kmsg.MetadataRequestTopic{Topic: &topic})
	}
	return req
}

func (n *node) metadata(ctx context.Context, topics ...string) (*kmsg.MetadataResponse, error) {
	return metadataRequest(topics...).RequestWith(ctx, n)
}

// partitions returns a topic's partitions, in order, as this broker sees them.
func (n *node) partitions(ctx context.Context, topic string) ([]kmsg.MetadataResponseTopicPartition, error) {
	resp, err := n.metadata(ctx, topic)
	if err != nil {
		return nil, err
	}
	t := resp.Topics[0]
	slices.SortFunc(t.Partitions, func(a, b kmsg.MetadataResponseTopicPartition) int { return cmp.Compare(a.Partition, b.Partition) })
	return t.Partitions, answer(t.ErrorCode, nil)
}

func (n *node) partition(ctx context.Context, topic string, partition int32) (kmsg.MetadataResponseTopicPartition, error) {
	all, err := n.partitions(ctx, topic)
	if err == nil && (partition < 0 || int(partition) >= len(all)) {
		err = permanentError{fmt.Errorf("the topic has %d partitions", len(all))}
	}
	if err != nil {
		return kmsg.MetadataResponseTopicPartition{}, err
	}
	return all[partition], nil
}

// CreateTopic creates a topic, and waits until its leaders serve it.
func (c *Cluster) CreateTopic(ctx context.Context, t Topic) error {
	spec := kmsg.CreateTopicsRequestTopic{Topic: t.Name, NumPartitions: cmp.Or(t.Partitions, 1), ReplicationFactor: -1}
	if t.Replicas != nil {
		for p := range spec.NumPartitions {
			spec.ReplicaAssignment = append(spec.ReplicaAssignment, kmsg.CreateTopicsRequestTopicReplicaAssignment{Partition: p, Replicas: t.Replicas})
		}
		spec.NumPartitions = -1
	}
	for name, value := range t.Configs {
		spec.Configs = append(spec.Configs, kmsg.CreateTopicsRequestTopicConfig{Name: name, Value: &value})
	}
	req := kmsg.NewPtrCreateTopicsRequest()
	req.Topics = append(req.Topics, spec)

	attempts := 0
	err := c.anywhere(ctx, "create topic "+t.Name, func(ctx context.Context, n *node) error {
		attempts++
		resp, err := req.RequestWith(ctx, n)
		if err != nil {
			return err
		}
		err = answer(resp.Topics[0].ErrorCode, resp.Topics[0].ErrorMessage)
		if attempts > 1 && errors.Is(err, kerr.TopicAlreadyExists) {
			return nil // an earlier attempt landed
		}
		return err
	})
	if err != nil {
		return err
	}
	return c.everywhere(ctx, "wait for topic "+t.Name, func(ctx context.Context, n *node) error {
		_, err := n.endOffsets(ctx, t.Name)
		return err
	})
}

// DeleteTopic deletes a topic, if it exists.
func (c *Cluster) DeleteTopic(ctx context.Context, topic string) error {
	req := kmsg.NewPtrDeleteTopicsRequest()
	req.TopicNames, req.Topics = []string{topic}, []kmsg.DeleteTopicsRequestTopic{{Topic: &topic}}
	return c.everywhere(ctx, "delete topic "+topic, func(ctx context.Context, n *node) error {
		resp, err := req.RequestWith(ctx, n)
		if err != nil {
			return err
		}
		if err := answer(resp.Topics[0].ErrorCode, resp.Topics[0].ErrorMessage); err != nil && !errors.Is(err, kerr.UnknownTopicOrPartition) {
			return err
		}
		if _, err := n.partitions(ctx, topic); !errors.Is(err, kerr.UnknownTopicOrPartition) {
			return cmp.Or(err, errors.New("still listed"))
		}
		return nil
	})
}

// Leader waits until a partition is led by a running broker, and returns its id.
func (c *Cluster) Leader(ctx context.Context, topic string, partition int32) (int32, error) {
	var leader int32
	err := c.anywhere(ctx, fmt.Sprintf("find the leader of %s/%d", topic, partition), func(ctx context.Context, n *node) error {
		p, err := n.partition(ctx, topic, partition)
		if err != nil {
			return err
		}
		if n, err = c.broker(p.Leader); err != nil {
			return kerr.LeaderNotAvailable
		}
		if s, _ := n.current(); s != running {
			return fmt.Errorf("broker %d leads, and is %s", n.id, s)
		}
		leader = n.id
		return nil
	})
	return leader, err
}

// MoveLeader makes one of a partition's replicas its leader, waiting for it to
// be in sync if need be.
func (c *Cluster) MoveLeader(ctx context.Context, topic string, partition, to int32) error {
	return c.everywhere(ctx, fmt.Sprintf("move %s/%d to broker %d", topic, partition, to), func(ctx context.Context, n *node) error {
		p, err := n.partition(ctx, topic, partition)
		if err != nil || p.Leader == to {
			return err
		}
		at := slices.Index(p.Replicas, to)
		if at < 0 {
			return permanentError{fmt.Errorf("its replicas are %v", p.Replicas)}
		}
		p.Replicas[0], p.Replicas[at] = to, p.Replicas[0]
		_, err = n.prefer(ctx, partition, map[string][]int32{topic: p.Replicas})
		return cmp.Or(err, fmt.Errorf("broker %d leads", p.Leader))
	})
}

// prefer reorders the replicas of one partition in each topic, calls elections for the first
// of them, and returns how many were won.
func (n *node) prefer(ctx context.Context, partition int32, replicas map[string][]int32) (won int, err error) {
	reorder, elect := kmsg.NewPtrAlterPartitionAssignmentsRequest(), kmsg.NewPtrElectLeadersRequest()
	for topic, order := range replicas {
		reorder.Topics = append(reorder.Topics, kmsg.AlterPartitionAssignmentsRequestTopic{
			Topic:      topic,
			Partitions: []kmsg.AlterPartitionAssignmentsRequestTopicPartition{{Partition: partition, Replicas: order}},
		})
		elect.Topics = append(elect.Topics, kmsg.ElectLeadersRequestTopic{Topic: topic, Partitions: []int32{partition}})
	}
	if _, err := reorder.RequestWith(ctx, n); err != nil {
		return 0, err
	}
	results, err := elect.RequestWith(ctx, n)
	if err != nil {
		return 0, err
	}
	for _, t := range results.Topics {
		if len(t.Partitions) == 1 && t.Partitions[0].ErrorCode == 0 {
			won++
		}
	}
	return won, nil
}

// RotateLeaders hands the partition with this number, in each of the topics, to its next replica.
// It takes two requests in all, and does not wait for the brokers to learn of the change.
// A partition whose next replica is out of sync stays as it is. It returns how many moved.
func (c *Cluster) RotateLeaders(ctx context.Context, partition int32, topics ...string) (moved int, err error) {
	err = c.anywhere(ctx, "rotate the leaders", func(ctx context.Context, n *node) error {
		wanted := map[string][]int32{}
		for _, topic := range topics {
			p, err := n.partition(ctx, topic, partition)
			if err != nil {
				return err
			}
			next := slices.Index(p.Replicas, p.Leader) + 1
			wanted[topic] = slices.Concat(p.Replicas[next:], p.Replicas[:next])
		}
		moved, err = n.prefer(ctx, partition, wanted)
		return err
	})
	return moved, err
}

// WaitISR waits until every partition of a topic has exactly this many in-sync replicas.
func (c *Cluster) WaitISR(ctx context.Context, topic string, size int) error {
	return c.everywhere(ctx, fmt.Sprintf("wait for %d in-sync replicas of %s", size, topic), func(ctx context.Context, n *node) error {
		partitions, err := n.partitions(ctx, topic)
		for _, p := range partitions {
			if len(p.ISR) != size {
				return fmt.Errorf("partition %d has %v", p.Partition, p.ISR)
			}
		}
		return err
	})
}

// WaitHealthy waits until every broker serves, and sees all the brokers, a leader
// for every partition and all replicas in sync. Every broker must be running.
func (c *Cluster) WaitHealthy(ctx context.Context) error {
	for _, n := range c.brokers {
		if s, _ := n.current(); s != running {
			return fmt.Errorf("kafkatest: wait until healthy: broker %d is %s", n.id, s)
		}
	}
	return c.everywhere(ctx, "wait until healthy", func(ctx context.Context, n *node) error {
		resp, err := n.metadata(ctx)
		if err != nil {
			return err
		}
		if len(resp.Brokers) < len(c.brokers) {
			return fmt.Errorf("sees %d brokers", len(resp.Brokers))
		}
		for _, t := range resp.Topics {
			for _, p := range t.Partitions {
				if p.Leader < 0 || len(p.ISR) < len(p.Replicas) {
					return fmt.Errorf("%s/%d has leader %d and in-sync replicas %v", *t.Topic, p.Partition, p.Leader, p.ISR)
				}
			}
		}
		return nil
	})
}
