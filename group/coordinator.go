package group

import (
	"cmp"
	"context"
	"fmt"
	"sync"

	"github.com/IBM/sarama"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/pawl/pawl/internal/offsetmeta"
)

// coordinator sends the requests that go to the group's coordinator. It has a client of its own,
// so that they never queue behind a partition's leader.
type coordinator struct {
	*settings
	connCtx context.Context

	mu     sync.Mutex  // held over a request
	client *kgo.Client // nil before the first request, and after one that got no answer
}

func (c *coordinator) send(ctx context.Context, request kmsg.Request) (_ kmsg.Response, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.client == nil {
		if c.client, err = c.newClient(c.connCtx); err != nil {
			return nil, err
		}
	}
	response, err := c.client.Request(ctx, request)
	if err != nil { // franz-go would go on asking a coordinator that is frozen
		c.client.Close()
		c.client = nil
	}
	return response, err
}

func (c *coordinator) close() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.client != nil {
		c.client.Close()
	}
}

// instanceID is nil unless the member is static.
func (s *settings) instanceID() *string {
	if id := s.cfg.Consumer.Group.InstanceId; id != "" {
		return &id
	}
	return nil
}

// commit returns nil only if the broker has confirmed every offset.
func (c *coordinator) commit(ctx context.Context, as membership, offsets []offset, details func(offset) storedOffset) error {
	if len(offsets) == 0 {
		return nil
	}
	request := kmsg.NewPtrOffsetCommitRequest()
	request.Group, request.MemberID, request.Generation, request.InstanceID = c.group, as.memberID, as.generation, c.instanceID()
	for topic, offsets := range byTopic(offsets) {
		t := kmsg.OffsetCommitRequestTopic{Topic: topic}
		for _, o := range offsets {
			stored := details(o)
			t.Partitions = append(t.Partitions, kmsg.OffsetCommitRequestTopicPartition{
				Partition: o.number, Offset: o.next, LeaderEpoch: stored.epoch, Metadata: new(stored.String()),
			})
		}
		request.Topics = append(request.Topics, t)
	}
	response, err := ask[*kmsg.OffsetCommitResponse](ctx, c.send, request)
	if err != nil {
		return err
	}
	return commitError(response, offsets)
}

// commitError returns why one of offsets was not committed. It prefers a permanent error to a
// transient one, since retrying the transient one would only delay the failure.
func commitError(response *kmsg.OffsetCommitResponse, offsets []offset) (first error) {
	answers := map[partition]error{}
	for _, t := range response.Topics {
		for _, p := range t.Partitions {
			answers[partition{t.Topic, p.Partition}] = codeError(p.ErrorCode)
		}
	}
	for _, o := range offsets {
		err, answered := answers[o.partition]
		if answered && err == nil {
			continue
		}
		if err = fmt.Errorf("offset %d of %s: %w", o.next, o.partition, cmp.Or(err, sarama.ErrIncompleteResponse)); !isTransient(err) {
			return err
		}
		first = cmp.Or(first, err)
	}
	return first
}

// storedOffset is a partition's committed offset, with its metadata.
type storedOffset struct {
	next  int64
	epoch int32 // of the record before next
	offsetmeta.Binding
}

// fetch returns the committed offsets of those partitions that have one. With nil, it asks for every topic's.
func (c *coordinator) fetch(ctx context.Context, topics layout) (map[partition]storedOffset, error) {
	request, unanswered := &kmsg.OffsetFetchRequest{Group: c.group}, 0
	for name, topic := range topics {
		request.Topics = append(request.Topics, kmsg.OffsetFetchRequestTopic{Topic: name, Partitions: topic.numbers()})
		unanswered += len(topic.leaders)
	}
	response, err := ask[*kmsg.OffsetFetchResponse](ctx, c.send, request)
	stored, err := map[partition]storedOffset{}, cmp.Or(err, codeError(response.ErrorCode))
	for _, t := range response.Topics {
		for _, p := range t.Partitions {
			unanswered--
			if err = cmp.Or(err, codeError(p.ErrorCode)); p.Offset >= 0 {
				stored[partition{t.Topic, p.Partition}] = storedOffset{p.Offset, p.LeaderEpoch, offsetmeta.Parse(*cmp.Or(p.Metadata, new("")))}
			}
		}
	}
	if err == nil && topics != nil && unanswered != 0 {
		err = sarama.ErrIncompleteResponse
	}
	return stored, err
}
