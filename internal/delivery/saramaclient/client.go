package saramaclient

import (
	"context"
	"fmt"
	"maps"
	"math/rand/v2"
	"net"
	"slices"
	"strings"
	"sync"

	"github.com/IBM/sarama"
	"github.com/rcrowley/go-metrics"

	"github.com/pawl/pawl/classify"
	"github.com/pawl/pawl/internal/connections/dialer"
	"github.com/pawl/pawl/internal/delivery/batch"
	"github.com/pawl/pawl/internal/delivery/transport"
)

// client is a transport.Client.
type client struct {
	life context.Context
	cfg  *sarama.Config
	// Each kind of question has a connection of its own, so that a broker which ignores it holds up no other.
	metadata, configs questions
	encoders          sync.Pool

	mu      sync.Mutex
	seeds   []string
	known   map[int32]*sarama.Broker // from the last metadata, and not opened
	leaders map[int32]*leader        // open, for records
}

// Open returns a transport without the parts that know R.
func Open[R any](brokers []string, theirs *sarama.Config, env transport.Env) (*transport.Transport[R], error) {
	cfg, err := adjust(theirs, env)
	if err != nil {
		return nil, err
	}
	c := &client{life: env.Life, cfg: cfg, seeds: slices.Clone(brokers), leaders: map[int32]*leader{}}
	d := dialer.Tether(env.Life, cfg)
	d.Gate = env.Gate
	return &transport.Transport[R]{Client: c, Limits: limits(cfg, env), Dialer: d}, nil
}

func (*client) Error(code int16) error { return sarama.KError(code) }

// questions is a connection to whichever broker answers.
type questions struct {
	mu     sync.Mutex
	broker *sarama.Broker // or nil
}

// ask puts a question to q's broker, and then to each other one until there is an answer.
func ask[T any](c *client, q *questions, question func(*sarama.Broker) (T, error)) (answer T, err error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	failed := ""
	if q.broker != nil {
		if answer, err = question(q.broker); err == nil {
			return answer, nil
		}
		failed = q.broker.Addr()
		q.close()
	}
	// Closing a broker unregisters the metrics that all brokers share, so these have a registry of their own.
	cfg := *c.cfg
	cfg.MetricRegistry = metrics.NewRegistry()
	for _, address := range c.addresses(failed) {
		q.broker = sarama.NewBroker(address)
		_ = q.broker.Open(&cfg) // the config is valid, and the broker is new
		if answer, err = question(q.broker); err == nil {
			return answer, nil
		}
		q.close()
		if err = fmt.Errorf("broker %s: %w", address, err); classify.Classify(err).Category == classify.Auth {
			break
		}
	}
	return answer, err
}

func (q *questions) close() {
	if q.broker != nil {
		_ = q.broker.Close()
		q.broker = nil
	}
}

// addresses returns those of the known brokers and the seeds in a random order, but with last at the end.
func (c *client) addresses(last string) []string {
	c.mu.Lock()
	defer c.mu.Unlock()
	all := slices.Clone(c.seeds)
	for _, b := range c.known {
		all = append(all, b.Addr())
	}
	all = slices.Compact(slices.Sorted(slices.Values(all)))
	rand.Shuffle(len(all), func(i, j int) { all[i], all[j] = all[j], all[i] })
	if i := slices.Index(all, last); i >= 0 {
		all = append(slices.Delete(all, i, i+1), last)
	}
	return all
}

func (c *client) Reach() error {
	if c.cfg.Net.ResolveCanonicalBootstrapServers {
		if err := c.resolveSeeds(); err != nil {
			return err
		}
	}
	_, err := c.Metadata([]string{}, false)
	return err
}

// resolveSeeds replaces each seed with the names of its addresses, which Kerberos needs behind an alias.
func (c *client) resolveSeeds() error {
	var canonical []string
	for _, seed := range c.addresses("") {
		host, port, _ := net.SplitHostPort(seed) // Dial has checked it
		ips, err := net.DefaultResolver.LookupHost(c.life, host)
		if err != nil {
			return err
		}
		for _, ip := range ips {
			names, err := net.DefaultResolver.LookupAddr(c.life, ip)
			if err != nil {
				return err
			}
			canonical = append(canonical, net.JoinHostPort(strings.TrimSuffix(names[0], "."), port))
		}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.seeds = canonical
	return nil
}

func (c *client) ProducerID() (batch.Producer, error) {
	response, err := ask(c, &c.metadata, func(b *sarama.Broker) (*sarama.InitProducerIDResponse, error) {
		return b.InitProducerID(&sarama.InitProducerIDRequest{ProducerID: -1, ProducerEpoch: -1})
	})
	if err != nil {
		return batch.Producer{}, err
	}
	if response.Err != sarama.ErrNoError {
		return batch.Producer{}, response.Err
	}
	return batch.Producer{ID: response.ProducerID, Epoch: response.ProducerEpoch}, nil
}

func (c *client) Metadata(names []string, create bool) (map[string]transport.Topic, error) {
	response, err := ask(c, &c.metadata, func(b *sarama.Broker) (*sarama.MetadataResponse, error) {
		request := sarama.NewMetadataRequest(c.cfg.Version, names)
		request.Topics, request.AllowAutoTopicCreation = names, create // it takes an empty list for all topics
		response, err := b.GetMetadata(request)
		if err == nil && len(response.Brokers) == 0 {
			err = sarama.ErrBrokerNotAvailable // it is starting
		}
		return response, err
	})
	if err != nil {
		return nil, err
	}
	c.mu.Lock()
	c.known = map[int32]*sarama.Broker{}
	for _, b := range response.Brokers {
		c.known[b.ID()] = b
	}
	c.mu.Unlock()
	described := map[string]transport.Topic{}
	for _, t := range response.Topics {
		topic := transport.Topic{Name: t.Name, ID: t.Uuid, Code: int16(t.Err)}
		for _, p := range t.Partitions {
			topic.AddPartition(len(t.Partitions), p.ID, p.Leader, int16(p.Err), len(p.Replicas))
		}
		described[t.Name] = topic
	}
	return described, nil
}

func (c *client) Configs(topics, names []string) (map[string]transport.Configs, error) {
	request := &sarama.DescribeConfigsRequest{}
	if c.cfg.Version.IsAtLeast(sarama.V1_1_0_0) {
		request.Version = 1 // the oldest that Kafka 4 serves
	}
	for _, name := range topics {
		request.Resources = append(request.Resources, &sarama.ConfigResource{Type: sarama.TopicResource, Name: name, ConfigNames: names})
	}
	response, err := ask(c, &c.configs, func(b *sarama.Broker) (*sarama.DescribeConfigsResponse, error) { return b.DescribeConfigs(request) })
	if err != nil {
		return nil, err
	}
	described := map[string]transport.Configs{}
	for _, r := range response.Resources {
		d := transport.Configs{Values: map[string]string{}}
		if r.ErrorCode != 0 {
			d.Err = sarama.KError(r.ErrorCode)
		}
		for _, config := range r.Configs {
			d.Values[config.Name] = config.Value
		}
		described[r.Name] = d
	}
	return described, nil
}

// Close also ends the wait of a request that sits out a quota's pause.
func (c *client) Close() {
	c.mu.Lock()
	leaders := slices.Collect(maps.Values(c.leaders))
	c.mu.Unlock()
	for _, b := range leaders {
		_ = b.Close()
	}
	c.cfg.MetricRegistry.Unregister(sendRate)
	c.cfg.MetricRegistry.Unregister(recordsPerRequest)
	for _, q := range []*questions{&c.metadata, &c.configs} {
		q.mu.Lock()
		q.close()
		q.mu.Unlock()
	}
}
