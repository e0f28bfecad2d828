package franz

import (
	"context"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/pawl/pawl/internal/delivery/topics"
)

// OnNewClient starts reading topics' settings through client.
func (w *watcher) OnNewClient(client *kgo.Client) {
	w.settings.Destination.ClientError = kerr.ErrorForCode
	w.settings.WatchTopics(w.life, func(ctx context.Context, names []string) (map[string]topics.Description, error) {
		ctx, cancel := context.WithTimeout(ctx, w.settings.RequestTimeout())
		defer cancel()
		return describe(ctx, client, names)
	})
}

// OnClientClosed comes after the engine's life has ended.
func (w *watcher) OnClientClosed(*kgo.Client) { w.settings.Destination.Topics.Wait() }

func describe(ctx context.Context, client *kgo.Client, names []string) (map[string]topics.Description, error) {
	lookup := kmsg.NewPtrMetadataRequest()
	lookup.AllowAutoTopicCreation = false
	for _, name := range names {
		lookup.Topics = append(lookup.Topics, kmsg.MetadataRequestTopic{Topic: &name})
	}
	metadata, err := lookup.RequestWith(ctx, client)
	if err != nil {
		return nil, err
	}
	described, request := map[string]topics.Description{}, kmsg.NewPtrDescribeConfigsRequest()
	for _, t := range metadata.Topics {
		if t.Topic == nil {
			continue
		}
		if t.ErrorCode != 0 {
			described[*t.Topic] = topics.Description{Err: kerr.ErrorForCode(t.ErrorCode)}
			continue
		}
		description := topics.Description{Err: kerr.UnknownServerError} // until its settings come
		for _, p := range t.Partitions {
			description.AddPartition(len(p.Replicas))
		}
		described[*t.Topic] = description
		request.Resources = append(request.Resources, kmsg.DescribeConfigsRequestResource{
			ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: *t.Topic, ConfigNames: topics.ConfigNames(),
		})
	}
	if len(request.Resources) == 0 {
		return described, nil
	}
	response, err := request.RequestWith(ctx, client)
	if err != nil {
		return nil, err
	}
	for _, r := range response.Resources {
		description := described[r.ResourceName]
		description.Configs, description.Err = map[string]string{}, kerr.ErrorForCode(r.ErrorCode)
		for _, c := range r.Configs {
			if c.Value != nil {
				description.Configs[c.Name] = *c.Value
			}
		}
		described[r.ResourceName] = description
	}
	return described, nil
}
