package saramaengine

import (
	"context"

	"github.com/IBM/sarama"
	"github.com/rcrowley/go-metrics"

	"github.com/pawl/pawl/internal/delivery/topics"
)

// describer reads topics' settings on a connection of its own. sarama has one for each
// broker, and a broker that ignores the request, or hangs up, would hold up records there.
type describer struct {
	client *client
	broker *sarama.Broker // nil until the first lookup, and after a failure
	turn   int
}

// describe is a topics.Describer. Its connection ends with the engine's life. It tries
// twice, since a broker closes a connection that is idle.
func (d *describer) describe(_ context.Context, names []string) (map[string]topics.Description, error) {
	reused := d.broker != nil
	described, err := d.ask(names)
	if err != nil && reused {
		return d.ask(names)
	}
	return described, err
}

func (d *describer) ask(names []string) (described map[string]topics.Description, err error) {
	cfg := d.client.Config()
	if d.broker == nil {
		brokers := d.client.Brokers()
		if len(brokers) == 0 {
			return nil, sarama.ErrOutOfBrokers
		}
		d.turn++
		d.broker = openAside(brokers[d.turn%len(brokers)].Addr(), cfg)
	}
	defer func() {
		if err != nil {
			d.close()
		}
	}()
	metadata, err := d.broker.GetMetadata(sarama.NewMetadataRequest(cfg.Version, names))
	if err != nil {
		return nil, err
	}
	request := &sarama.DescribeConfigsRequest{}
	if cfg.Version.IsAtLeast(sarama.V1_1_0_0) {
		request.Version = 1 // the oldest that Kafka 4 serves
	}
	described = map[string]topics.Description{}
	for _, t := range metadata.Topics {
		if t.Err != sarama.ErrNoError {
			described[t.Name] = topics.Description{Err: t.Err}
			continue
		}
		description := topics.Description{Err: sarama.ErrIncompleteResponse} // until its settings come
		for _, p := range t.Partitions {
			description.AddPartition(len(p.Replicas))
		}
		described[t.Name] = description
		request.Resources = append(request.Resources,
			&sarama.ConfigResource{Type: sarama.TopicResource, Name: t.Name, ConfigNames: topics.ConfigNames()})
	}
	if len(request.Resources) == 0 {
		return described, nil
	}
	response, err := d.broker.DescribeConfigs(request)
	if err != nil {
		return nil, err
	}
	for _, r := range response.Resources {
		description := described[r.Name]
		description.Configs, description.Err = map[string]string{}, nil
		if r.ErrorCode != 0 {
			description.Err = sarama.KError(r.ErrorCode)
		}
		for _, c := range r.Configs {
			description.Configs[c.Name] = c.Value
		}
		described[r.Name] = description
	}
	return described, nil
}

func (d *describer) close() {
	if d.broker != nil {
		_ = d.broker.Close()
		d.broker = nil
	}
}

// openAside opens a connection that the client does not know. It has a registry of its own,
// because closing a broker unregisters the metrics that all brokers share.
func openAside(address string, cfg *sarama.Config) *sarama.Broker {
	own := *cfg
	own.MetricRegistry = metrics.NewRegistry()
	b := sarama.NewBroker(address)
	_ = b.Open(&own) // the config is valid, and the broker is new
	return b
}
