package group

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/IBM/sarama"

	"github.com/pawl/pawl/internal/offsetmeta"
)

// coordinator reads and writes the group's offsets. sarama's own Commit reports no
// error, so it sends the requests itself. It has a client of its own, so that a
// commit never queues behind a fetch, and can be interrupted without harm to the consumer.
type coordinator struct {
	source  *source
	connCtx context.Context

	mu     sync.Mutex // held over a request
	client *client    // nil before the first request, and after one that failed
}

// request runs one request, and returns as soon as ctx ends.
func (c *coordinator) request(ctx context.Context, send func(*sarama.Broker) error) (err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if err := errors.Join(ctx.Err(), c.connCtx.Err()); err != nil {
		return err
	}
	if c.client == nil {
		if c.client, err = c.source.newClient(c.connCtx); err != nil {
			return err
		}
	}
	stopWatching := context.AfterFunc(ctx, c.client.disconnect)
	broker, err := c.client.Coordinator(c.source.group)
	if err == nil {
		err = send(broker)
	}
	err = c.client.withCause(err)
	if !stopWatching() || err != nil {
		c.closeClient() // the next request looks the coordinator up again
	}
	return err
}

func (c *coordinator) close() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.closeClient()
}

func (c *coordinator) closeClient() {
	if c.client != nil {
		c.client.close()
		c.client = nil
	}
}

// commit returns nil only if the broker has confirmed every offset.
func (c *coordinator) commit(ctx context.Context, as membership, offsets []offset, metadata func(partition) offsetmeta.Binding) error {
	if len(offsets) == 0 {
		return nil
	}
	request := sarama.NewOffsetCommitRequest(c.source.cfg, c.source.group)
	request.ConsumerID, request.ConsumerGroupGeneration = as.memberID, as.generation
	if id := c.source.cfg.Consumer.Group.InstanceId; id != "" {
		request.GroupInstanceId = &id
	}
	for _, o := range offsets {
		request.AddBlockWithLeaderEpoch(o.topic, o.number, o.next, noEpoch, 0, metadata(o.partition).String())
	}
	return c.request(ctx, func(b *sarama.Broker) error {
		response, err := b.CommitOffset(request)
		if err != nil {
			return err
		}
		return commitError(response, offsets)
	})
}

// heartbeat returns nil if the member is still in this generation.
func (c *coordinator) heartbeat(ctx context.Context, as membership) error {
	request := &sarama.HeartbeatRequest{Version: 1, GroupId: c.source.group, MemberId: as.memberID, GenerationId: as.generation}
	if id := c.source.cfg.Consumer.Group.InstanceId; id != "" {
		request.Version, request.GroupInstanceId = 3, &id
	}
	return c.request(ctx, func(b *sarama.Broker) error {
		response, err := b.Heartbeat(request)
		if err == nil && response.Err != sarama.ErrNoError {
			return response.Err
		}
		return err
	})
}

const noEpoch = -1

// commitError returns why one of offsets was not committed. It prefers a permanent error to a
// transient one, since retrying the transient one would only delay the failure.
func commitError(response *sarama.OffsetCommitResponse, offsets []offset) (first error) {
	for _, o := range offsets {
		code, answered := response.Errors[o.topic][o.number]
		if answered && code == sarama.ErrNoError {
			continue
		}
		err := error(code)
		if !answered {
			err = sarama.ErrIncompleteResponse
		}
		if err = fmt.Errorf("offset %d of %s: %w", o.next, o.partition, err); !isTransient(err) {
			return err
		}
		if first == nil {
			first = err
		}
	}
	return first
}

// fetch returns the committed offsets of those partitions that have one.
func (c *coordinator) fetch(ctx context.Context, partitions map[string][]int32) (map[partition]storedOffset, error) {
	committed := map[partition]storedOffset{}
	return committed, c.request(ctx, func(b *sarama.Broker) error {
		response, err := b.FetchOffset(sarama.NewOffsetFetchRequest(c.source.cfg.Version, c.source.group, partitions))
		if err != nil {
			return err
		}
		if code := response.GroupError(); code != sarama.ErrNoError {
			return code
		}
		for topic, numbers := range partitions {
			for _, number := range numbers {
				switch block := response.GetBlock(topic, number); {
				case block == nil:
					return sarama.ErrIncompleteResponse
				case block.Err != sarama.ErrNoError:
					return block.Err
				case block.Offset >= 0:
					committed[partition{topic, number}] = storedOffset{block.Offset, offsetmeta.Parse(block.Metadata)}
				}
			}
		}
		return nil
	})
}
