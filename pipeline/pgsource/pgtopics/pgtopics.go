// Package pgtopics reads back the topics that package pgsource writes, with franz-go, so that a
// stream can delete the keys of rows that are gone, and so that topics can be verified.
//
// Its user needs Describe and Read on the topics. It joins no consumer group.
package pgtopics

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/pawl/pawl/classify"
	"github.com/pawl/pawl/pipeline/pgsource"
)

// A call rides out a change of leader. After that it fails, with an error that is retriable.
const retryPatience, retryPause = 30 * time.Second, 100 * time.Millisecond

// New returns the topics of the cluster that opts name, as with [kgo.SeedBrokers], and a function
// that closes its client. Call that once the stream has ended. New connects to nothing.
//
// A read holds two responses of up to 4 MiB, and three record batches without their compression.
// It does not tell the records of aborted transactions from others; pawl writes none.
func New(opts ...kgo.Opt) (topics pgsource.Topics, closeClient func(), err error) {
	client, err := kgo.NewClient(opts...)
	if err != nil {
		return topics, nil, fmt.Errorf("pgtopics: %w", err)
	}
	c := &cluster{client: client, decompressor: kgo.DefaultDecompressor()}
	return pgsource.Topics{Describe: c.describe, Read: c.read}, client.Close, nil
}

type cluster struct {
	client       *kgo.Client
	decompressor kgo.Decompressor
}

// errChanged ends a read at once, since its offsets no longer mean what they did.
var errChanged = errors.New("it was deleted or cut short meanwhile")

func unavailable(err error) error {
	return classify.WithVerdict(err, classify.Verdict{Category: classify.SourceRead, Disposition: classify.Retriable, Code: "topic_unreadable"})
}

// retry repeats try for as long as its error may pass, up to retryPatience.
func retry(ctx context.Context, try func() error) error {
	for began := time.Now(); ; {
		err := try()
		switch disposition := classify.Classify(err).Disposition; {
		case err == nil || disposition == classify.Fatal || errors.Is(err, errChanged) || errors.Is(err, kgo.ErrClientClosed):
			return err
		case time.Since(began) <= retryPatience:
		case disposition == classify.Unknown: // such as a bare EOF
			return unavailable(err)
		default:
			return err
		}
		select {
		case <-time.After(retryPause):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// kafkaError returns nil for the code 0. What Kafka calls retriable stays so: a partition that one
// broker does not know is no reason to stop a stream.
func kafkaError(topic string, code int16) error {
	switch err := kerr.ErrorForCode(code); {
	case err == nil:
		return nil
	case errors.Is(err, kerr.TopicAuthorizationFailed):
		return fmt.Errorf("read topic %s back: grant this user Read on it: %w", topic, err)
	case kerr.IsRetriable(err):
		return unavailable(fmt.Errorf("read topic %s back: %w", topic, err))
	default:
		return fmt.Errorf("read topic %s back: %w", topic, err)
	}
}

// metadata leaves out the topics that do not exist. It asks a broker each time, since the client's
// cache would hide a topic that was made again.
func (c *cluster) metadata(ctx context.Context, names ...string) (map[string]kmsg.MetadataResponseTopic, error) {
	found := map[string]kmsg.MetadataResponseTopic{}
	if len(names) == 0 { // which would ask for all
		return found, nil
	}
	request := kmsg.NewPtrMetadataRequest()
	for _, name := range names {
		request.Topics = append(request.Topics, kmsg.MetadataRequestTopic{Topic: &name})
	}
	reply, err := request.RequestWith(ctx, c.client)
	if err != nil {
		return nil, fmt.Errorf("describe the topics: %w", err)
	}
	for _, topic := range reply.Topics {
		if topic.Topic == nil || topic.ErrorCode == kerr.UnknownTopicOrPartition.Code || topic.ErrorCode == kerr.InvalidTopicException.Code {
			continue
		}
		if topic.ErrorCode == kerr.TopicAuthorizationFailed.Code { // which any right on it would have prevented
			return nil, fmt.Errorf("topic %s: %w", *topic.Topic, kerr.TopicAuthorizationFailed)
		}
		if err := kafkaError(*topic.Topic, topic.ErrorCode); err != nil {
			return nil, err
		}
		found[*topic.Topic] = topic
	}
	return found, nil
}

func (c *cluster) describe(ctx context.Context, names []string, offsets bool) (topics map[string]pgsource.Topic, err error) {
	err = retry(ctx, func() error {
		found, err := c.metadata(ctx, names...)
		if err != nil {
			return err
		}
		topics = make(map[string]pgsource.Topic, len(found))
		for name, topic := range found {
			topics[name] = pgsource.Topic{ID: topic.TopicID, Partitions: len(topic.Partitions)}
		}
		if !offsets || len(topics) == 0 {
			return nil
		}
		return c.addDetails(ctx, topics)
	})
	if err != nil {
		return nil, err
	}
	return topics, nil
}

func (c *cluster) addDetails(ctx context.Context, topics map[string]pgsource.Topic) error {
	const earliest, latest = -2, -1
	starts, err := c.listOffsets(ctx, topics, earliest) // first, so that no start is past its end
	if err != nil {
		return err
	}
	ends, err := c.listOffsets(ctx, topics, latest)
	if err != nil {
		return err
	}
	policies, err := c.cleanupPolicies(ctx, topics)
	if err != nil {
		return err
	}
	for name, topic := range topics {
		policy, known := policies[name]
		topic.Start, topic.End = starts[name], ends[name]
		topic.Compacted, topic.Expires = strings.Contains(policy, "compact"), !known || strings.Contains(policy, "delete")
		topics[name] = topic
	}
	return nil
}

func (c *cluster) listOffsets(ctx context.Context, topics map[string]pgsource.Topic, timestamp int64) (map[string][]int64, error) {
	request, offsets := kmsg.NewPtrListOffsetsRequest(), map[string][]int64{}
	for name, topic := range topics {
		asked := kmsg.ListOffsetsRequestTopic{Topic: name}
		for p := range topic.Partitions {
			partition := kmsg.NewListOffsetsRequestTopicPartition()
			partition.Partition, partition.Timestamp = int32(p), timestamp
			asked.Partitions = append(asked.Partitions, partition)
		}
		request.Topics, offsets[name] = append(request.Topics, asked), slices.Repeat([]int64{-1}, topic.Partitions)
	}
	reply, err := request.RequestWith(ctx, c.client)
	if kafka, ok := errors.AsType[*kerr.Error](err); ok && kafka.Retriable {
		return nil, unavailable(fmt.Errorf("list the topics' offsets: %w", err))
	} else if err != nil {
		return nil, fmt.Errorf("list the topics' offsets: %w", err)
	}
	for _, topic := range reply.Topics {
		for _, p := range topic.Partitions {
			if err := kafkaError(topic.Topic, p.ErrorCode); err != nil {
				return nil, err
			}
			if list := offsets[topic.Topic]; p.Partition >= 0 && int(p.Partition) < len(list) {
				list[p.Partition] = p.Offset
			}
		}
	}
	for name, list := range offsets {
		if slices.Contains(list, -1) {
			return nil, kafkaError(name, kerr.OffsetNotAvailable.Code)
		}
	}
	return offsets, nil
}

// cleanupPolicies leaves out the topics whose settings this user may not read.
func (c *cluster) cleanupPolicies(ctx context.Context, topics map[string]pgsource.Topic) (map[string]string, error) {
	const setting = "cleanup.policy"
	request := kmsg.NewPtrDescribeConfigsRequest()
	for name := range topics {
		request.Resources = append(request.Resources,
			kmsg.DescribeConfigsRequestResource{ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: name, ConfigNames: []string{setting}})
	}
	reply, err := request.RequestWith(ctx, c.client)
	if err != nil {
		return nil, fmt.Errorf("read the topics' settings: %w", err)
	}
	policies := map[string]string{}
	for _, resource := range reply.Resources {
		if kerr.IsRetriable(kerr.ErrorForCode(resource.ErrorCode)) {
			return nil, kafkaError(resource.ResourceName, resource.ErrorCode)
		}
		for _, config := range resource.Configs {
			if config.Name == setting && config.Value != nil {
				policies[resource.ResourceName] = *config.Value
			}
		}
	}
	return policies, nil
}
