package connect

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"regexp"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/cmd/pawl/internal/exit"
	"github.com/pawl/pawl/internal/fault"
	"github.com/pawl/pawl/internal/wait"
)

var topicPattern = regexp.MustCompile(`^[a-zA-Z0-9._-]{1,249}$`)

// CheckTopic refuses a flag whose value is not a topic's name.
func CheckTopic(flag, topic string) error {
	switch {
	case topic == "":
		return exit.Usagef("%s is required", flag)
	case !topicPattern.MatchString(topic) || topic == "." || topic == "..":
		return exit.Usagef("%s: %q is not a topic's name, which is up to 249 of a-z A-Z 0-9 . _ -", flag, topic)
	}
	return nil
}

const (
	lookupTimeout = 15 * time.Second
	// A topic that was just created can take a moment to reach every broker.
	newTopicWait, newTopicPoll = 3 * time.Second, 250 * time.Millisecond
)

// Metadata is what a cluster says about itself.
type Metadata struct {
	ID string
	// Partitions has the number of partitions of each topic.
	Partitions map[string]int
	// TopicIDs has each topic's id, which is empty before Kafka 2.8.
	TopicIDs map[string]string
	readOnly []string // the topics, of those asked for by name, that the user may not write to
}

// CheckWritable fails if the brokers say that the user may not write to a topic that was asked for by name.
func (m Metadata) CheckWritable() error {
	if len(m.readOnly) == 0 {
		return nil
	}
	err := fault.Wrap(pawl.CodeProduceDataFailed, kerr.TopicAuthorizationFailed)
	err.Topic = m.readOnly[0]
	return err
}

// isReadOnly believes a topic's authorized operations only if they include Describe, which the user
// must have to be told of it. Some brokers that speak Kafka's protocol leave them empty.
func isReadOnly(operations int32) bool {
	return operations&(1<<kmsg.ACLOperationDescribe) != 0 && operations&(1<<kmsg.ACLOperationWrite|1<<kmsg.ACLOperationAll) == 0
}

// Identify returns the cluster's id, after checking that the topics exist.
func (c *Cluster) Identify(ctx context.Context, topics ...string) (string, error) {
	metadata, err := c.Describe(ctx, topics...)
	return metadata.ID, err
}

// Describe looks up the given topics, and fails if one does not exist.
func (c *Cluster) Describe(ctx context.Context, topics ...string) (Metadata, error) {
	request := kmsg.NewPtrMetadataRequest()
	request.IncludeTopicAuthorizedOperations = true
	request.Topics = []kmsg.MetadataRequestTopic{} // nil would ask for all
	for _, topic := range topics {
		request.Topics = append(request.Topics, kmsg.MetadataRequestTopic{Topic: &topic})
	}
	return c.lookUp(ctx, request)
}

// DescribeAll looks up every topic that the user may see, except Kafka's own.
func (c *Cluster) DescribeAll(ctx context.Context) (Metadata, error) {
	return c.lookUp(ctx, kmsg.NewPtrMetadataRequest())
}

func (c *Cluster) lookUp(ctx context.Context, request *kmsg.MetadataRequest) (Metadata, error) {
	client, err := c.Client()
	if err != nil {
		return Metadata{}, err
	}
	defer client.Close()
	ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()

	for start := time.Now(); ; {
		reply, err := request.RequestWith(ctx, client)
		if err != nil {
			return Metadata{}, c.explain(ctx, fmt.Errorf("ask the cluster for its id: %w", err))
		}
		if reply.ClusterID == nil || *reply.ClusterID == "" {
			return Metadata{}, fault.Fatal("no_cluster_id", errors.New("the brokers report no cluster id, which a checkpoint needs to tell one cluster from another"))
		}
		metadata := Metadata{ID: *reply.ClusterID, Partitions: map[string]int{}, TopicIDs: map[string]string{}}
		for _, topic := range reply.Topics {
			if topic.Topic != nil && (request.Topics != nil || !topic.IsInternal) {
				metadata.Partitions[*topic.Topic] = len(topic.Partitions)
				if topic.TopicID != [16]byte{} {
					metadata.TopicIDs[*topic.Topic] = base64.RawURLEncoding.EncodeToString(topic.TopicID[:])
				}
				if isReadOnly(topic.AuthorizedOperations) {
					metadata.readOnly = append(metadata.readOnly, *topic.Topic)
				}
			}
		}
		if request.Topics != nil {
			err = topicError(reply.Topics)
		}
		if !errors.Is(err, kerr.UnknownTopicOrPartition) || time.Since(start) > newTopicWait {
			return metadata, err
		}
		if !wait.Sleep(ctx, newTopicPoll) {
			return Metadata{}, ctx.Err()
		}
	}
}

// topicError leaves passing trouble, such as a missing leader, to the sender.
func topicError(topics []kmsg.MetadataResponseTopic) error {
	for _, topic := range topics {
		switch err := kerr.ErrorForCode(topic.ErrorCode); {
		case err == nil || topic.Topic == nil:
		case errors.Is(err, kerr.UnknownTopicOrPartition):
			return fault.Fatal("missing_topic", fmt.Errorf("topic %q does not exist; create it or correct its name: %w", *topic.Topic, err))
		case !kerr.IsRetriable(err):
			return fmt.Errorf("topic %q: %w", *topic.Topic, err)
		}
	}
	return nil
}
