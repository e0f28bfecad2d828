package cdc

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/pawl/pawl/cmd/pawl/internal/connect"
	"github.com/pawl/pawl/internal/fault"
	"github.com/pawl/pawl/internal/wait"
	"github.com/pawl/pawl/pipeline/pgsource"
	"github.com/pawl/pawl/producer"
)

const (
	topicsTimeout  = time.Minute
	topicsPerBatch = 100 // a controller limits the partitions that one request may create
	// A broker that has just started, or has not heard of a new topic, does not know it for a moment.
	missingPatience, missingPoll = 2 * time.Second, 50 * time.Millisecond
)

// topics sees to it that each topic exists before a record is sent to it. The source
// calls it from one goroutine at a time.
type topics struct {
	cluster *connect.Cluster
	create  bool
	configs map[string]*string
	logger  *slog.Logger
	known   map[string]bool
}

func embeddedTopicConfigs(maxRecordBytes int) map[string]*string {
	const batchOverheadBytes = 64 << 10
	return map[string]*string{"max.message.bytes": new(strconv.Itoa(maxRecordBytes + batchOverheadBytes))}
}

// guard covers the topics that were not known at the start: a new table's, or an outbox's.
func (t *topics) guard(encode pgsource.Encoder) pgsource.Encoder {
	// These outlive a call, so that no change costs a closure.
	var (
		callCtx  context.Context
		callSend func(producer.Record) error
		last     string
	)
	checked := func(r producer.Record) error {
		if r.Topic != last {
			if !t.known[r.Topic] {
				if err := t.ensure(callCtx, r.Topic); err != nil {
					return err
				}
			}
			last = r.Topic
		}
		return callSend(r)
	}
	return func(ctx context.Context, c *pgsource.Change, send func(producer.Record) error) error {
		callCtx, callSend = ctx, send
		return encode(ctx, c, checked)
	}
}

// ensure leaves out illegal names: the sender refuses their records as bad ones.
func (t *topics) ensure(ctx context.Context, names ...string) error {
	names = slices.DeleteFunc(names, func(name string) bool { return t.known[name] || connect.CheckTopic("", name) != nil })
	if len(names) == 0 {
		return nil
	}
	client, err := t.cluster.Client()
	if err != nil {
		return err
	}
	defer client.Close()
	slices.Sort(names)
	for batch := range slices.Chunk(slices.Compact(names), topicsPerBatch) {
		if err := t.ensureBatch(ctx, client, kadm.NewClient(client), batch); err != nil {
			return fault.JudgeEOF(nil, err)
		}
		for _, name := range batch {
			t.known[name] = true
		}
	}
	return nil
}

func (t *topics) ensureBatch(ctx context.Context, client kmsg.Requestor, admin *kadm.Client, names []string) error {
	ctx, cancel := context.WithTimeout(ctx, topicsTimeout)
	defer cancel()
	for began, created := time.Now(), false; ; {
		missing, err := findMissing(ctx, client, names)
		switch {
		case err != nil || len(missing) == 0:
			return err
		case t.create && !created:
			if created, err = true, t.createAll(ctx, admin, missing); err != nil {
				return err
			}
			continue
		case !t.create && time.Since(began) > missingPatience:
			return fault.Fatal("missing_topic", fmt.Errorf("topic %s does not exist%s; create it, or pass --create-topics", missing[0], andMore(missing)))
		}
		if !wait.Sleep(ctx, missingPoll) {
			return fault.Unavailable("missing_topic", fmt.Errorf("topic %s has not reached the brokers: %w", missing[0], ctx.Err()))
		}
	}
}

func andMore(missing []string) string {
	if len(missing) == 1 {
		return ""
	}
	return fmt.Sprintf(", nor do at least %d more", len(missing)-1)
}

func findMissing(ctx context.Context, client kmsg.Requestor, names []string) (missing []string, _ error) {
	request := kmsg.NewPtrMetadataRequest()
	for _, name := range names {
		request.Topics = append(request.Topics, kmsg.MetadataRequestTopic{Topic: &name})
	}
	reply, err := request.RequestWith(ctx, client)
	if err != nil {
		return nil, fmt.Errorf("look for the topics: %w", err)
	}
	for _, topic := range reply.Topics {
		switch err := kerr.ErrorForCode(topic.ErrorCode); {
		case err == nil || topic.Topic == nil:
		case errors.Is(err, kerr.UnknownTopicOrPartition):
			missing = append(missing, *topic.Topic)
		case !kerr.IsRetriable(err):
			return nil, fmt.Errorf("topic %s: %w", *topic.Topic, err)
		}
	}
	slices.Sort(missing)
	return missing, nil
}

func (t *topics) createAll(ctx context.Context, admin *kadm.Client, names []string) error {
	replies, err := admin.CreateTopics(ctx, -1, -1, t.configs, names...)
	if err != nil {
		return fmt.Errorf("create the topics: %w", err)
	}
	for _, reply := range replies.Sorted() {
		switch {
		case errors.Is(reply.Err, kerr.InvalidReplicationFactor): // too few brokers are up for the default
			return fault.Unavailable("too_few_brokers", fmt.Errorf("create topic %s: %s", reply.Topic, reply.ErrMessage))
		case reply.Err != nil && !errors.Is(reply.Err, kerr.TopicAlreadyExists):
			return fmt.Errorf("create topic %s: %w %s", reply.Topic, reply.Err, reply.ErrMessage)
		}
	}
	t.logger.Info("created topics", "count", len(names), "first", names[0])
	return nil
}
