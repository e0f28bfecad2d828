package franz

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/pawl/pawl/internal/delivery/batch"
	"github.com/pawl/pawl/internal/delivery/core"
	"github.com/pawl/pawl/internal/delivery/transport"
	"github.com/pawl/pawl/internal/fault"
)

// client is a transport.Client.
type client struct {
	life context.Context
	kgo  *kgo.Client
	// appendTimeout is the broker's time for a write. patience bounds a whole request, since franz-go
	// dials a frozen broker twice for each, and for one request after another.
	appendTimeout, patience time.Duration

	compressor kgo.Compressor // or nil
	flags      []kgo.CompressFlag
	written    []kgo.HookProduceBatchWritten
	brokers    sync.Map // each one's kgo.BrokerMetadata by id, for those hooks
}

func newClient(life context.Context, k *kgo.Client) *client {
	c := &client{
		life: life, kgo: k, appendTimeout: setting[time.Duration](k, kgo.ProduceRequestTimeout),
		compressor: setting[kgo.Compressor](k, kgo.WithCompressor), written: hooks[kgo.HookProduceBatchWritten](k),
	}
	c.patience = c.appendTimeout + 2*setting[time.Duration](k, kgo.RequestTimeoutOverhead)
	return c
}

func (*client) Error(code int16) error { return kerr.ErrorForCode(code) }
func (c *client) Close()               { c.kgo.Close() }

// ask sends a request to a broker, or to any if it is the client.
func ask[T any](c *client, to kmsg.Requestor, request func(context.Context, kmsg.Requestor) (T, error)) (T, error) {
	ctx, cancel := context.WithTimeout(c.life, c.patience)
	defer cancel()
	response, err := request(ctx, to)
	if errors.Is(err, context.DeadlineExceeded) && ctx.Err() != nil {
		err = fault.Unavailable("request_timeout", fmt.Errorf("no answer within %v", c.patience))
	}
	return response, err
}

func (c *client) Reach() error {
	if err := c.kgo.Ping(c.life); err != nil || c.compressor == nil {
		return err
	}
	request := kmsg.NewPtrApiVersionsRequest()
	request.ClientSoftwareName, request.ClientSoftwareVersion = "pawl", "1"
	versions, err := ask(c, c.kgo, request.RequestWith)
	if err != nil {
		return err
	}
	old := func(k kmsg.ApiVersionsResponseApiKey) bool {
		return k.ApiKey == kmsg.Produce.Int16() && k.MaxVersion < firstWithZstd
	}
	if slices.ContainsFunc(versions.ApiKeys, old) || !allows(c.kgo, kmsg.Produce, firstWithZstd) {
		c.flags = []kgo.CompressFlag{kgo.CompressDisableZstd}
	}
	return nil
}

func (c *client) ProducerID() (batch.Producer, error) {
	response, err := ask(c, c.kgo, kmsg.NewPtrInitProducerIDRequest().RequestWith)
	if err != nil {
		return batch.Producer{}, err
	}
	return batch.Producer{ID: response.ProducerID, Epoch: response.ProducerEpoch}, kerr.ErrorForCode(response.ErrorCode)
}

func (c *client) Metadata(names []string, create bool) (map[string]transport.Topic, error) {
	request := kmsg.NewPtrMetadataRequest()
	request.AllowAutoTopicCreation = create
	for _, name := range names {
		request.Topics = append(request.Topics, kmsg.MetadataRequestTopic{Topic: &name})
	}
	response, err := ask(c, c.kgo, request.RequestWith)
	if err != nil {
		return nil, err
	}
	for _, b := range response.Brokers {
		c.brokers.Store(b.NodeID, kgo.BrokerMetadata{NodeID: b.NodeID, Host: b.Host, Port: b.Port, Rack: b.Rack})
	}
	described := map[string]transport.Topic{}
	for _, t := range response.Topics {
		if t.Topic != nil {
			topic := transport.Topic{Name: *t.Topic, ID: t.TopicID, Code: t.ErrorCode}
			for _, p := range t.Partitions {
				topic.AddPartition(len(t.Partitions), p.Partition, p.Leader, p.ErrorCode, len(p.Replicas))
			}
			described[topic.Name] = topic
		}
	}
	return described, nil
}

func (c *client) Configs(topics, names []string) (map[string]transport.Configs, error) {
	request := kmsg.NewPtrDescribeConfigsRequest()
	for _, name := range topics {
		request.Resources = append(request.Resources, kmsg.DescribeConfigsRequestResource{
			ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: name, ConfigNames: names,
		})
	}
	response, err := ask(c, c.kgo, request.RequestWith)
	if err != nil {
		return nil, err
	}
	described := map[string]transport.Configs{}
	for _, r := range response.Resources {
		d := transport.Configs{Values: map[string]string{}, Err: kerr.ErrorForCode(r.ErrorCode)}
		for _, config := range r.Configs {
			if config.Value != nil {
				d.Values[config.Name] = *config.Value
			}
		}
		described[r.ResourceName] = d
	}
	return described, nil
}

// Produce relies on franz-go sending a request to a given broker once, unless no byte of it was written.
func (c *client) Produce(r *core.Request) (core.Response, error) {
	request := kmsg.NewPtrProduceRequest()
	request.Acks, request.TimeoutMillis = -1, int32(c.appendTimeout.Milliseconds()) //nolint:gosec // franz-go bounds it
	type place struct {
		topic     string
		id        [16]byte
		partition int32
	}
	index, listed, metrics := make(map[place]int, len(r.Batches)), map[string]int{}, make([]kgo.ProduceBatchMetrics, len(r.Batches))
	for i, b := range r.Batches {
		encoded, err := c.encode(b, &metrics[i])
		if err != nil {
			return core.Response{}, err
		}
		at, ok := listed[b.Topic]
		if !ok {
			at, listed[b.Topic] = len(request.Topics), len(request.Topics)
			request.Topics = append(request.Topics, kmsg.ProduceRequestTopic{Topic: b.Topic, TopicID: b.TopicID})
		}
		t := &request.Topics[at]
		t.Partitions = append(t.Partitions, kmsg.ProduceRequestTopicPartition{Partition: b.Partition, Records: encoded})
		// A response names its topics by id or by name, according to its version.
		index[place{id: b.TopicID, partition: b.Partition}], index[place{topic: b.Topic, partition: b.Partition}] = i, i
	}
	response, err := ask(c, c.kgo.Broker(int(r.Broker)), request.RequestWith)
	if err != nil {
		return core.Response{}, fmt.Errorf("broker %d: %w", r.Broker, err)
	}
	results := make([]core.Result, len(r.Batches))
	for _, t := range response.Topics {
		for _, p := range t.Partitions {
			if i, ok := index[place{t.Topic, t.TopicID, p.Partition}]; ok {
				if results[i] = (core.Result{Answered: true, Code: p.ErrorCode, Offset: p.BaseOffset}); p.ErrorCode == 0 && c.written != nil {
					err = errors.Join(err, c.reportWritten(r.Broker, r.Batches[i], metrics[i]))
				}
			}
		}
	}
	pause, ours := response.Throttle()
	return core.Response{Results: results, Throttle: time.Duration(pause) * time.Millisecond, Waited: !ours}, err
}

var compressed = sync.Pool{New: func() any { return new(bytes.Buffer) }}

func (c *client) encode(b *core.Batch, metrics *kgo.ProduceBatchMetrics) (encoded []byte, err error) {
	records := b.Data.Bytes()
	*metrics = kgo.ProduceBatchMetrics{NumRecords: b.Data.Count, UncompressedBytes: len(records), CompressedBytes: len(records)}
	if c.compressor != nil {
		defer compressorCode.Catch(&err)
		buffer, _ := compressed.Get().(*bytes.Buffer)
		defer compressed.Put(buffer)
		buffer.Reset()
		if smaller, codec := c.compressor.Compress(buffer, records, c.flags...); codec > 0 && len(smaller) < len(records) {
			metrics.CompressedBytes, metrics.CompressionType = len(smaller), uint8(codec)
			return b.Data.Encode(b.Producer, int8(codec), smaller), nil
		}
	}
	return b.Data.Encode(b.Producer, 0, nil), nil
}

func (c *client) reportWritten(broker int32, b *core.Batch, metrics kgo.ProduceBatchMetrics) (err error) {
	defer hookCode.Catch(&err)
	known, _ := c.brokers.Load(broker)
	meta, _ := known.(kgo.BrokerMetadata)
	for _, hook := range c.written {
		hook.OnProduceBatchWritten(meta, b.Topic, b.Partition, metrics)
	}
	return nil
}
