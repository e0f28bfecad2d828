package saramaclient

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"net"
	"sync"

	"github.com/IBM/sarama"
	"github.com/rcrowley/go-metrics"

	"github.com/pawl/pawl/internal/delivery/core"
)

// sarama takes no encoded batches. Encoding each record a second time would cost as much as all the rest.
// So sarama is given a Produce request without topics, and the connection beneath it adds them. sarama still
// logs in again when a session ends, numbers the request, sits out a quota's pause and reads the response.
// Should a request ever go out as sarama wrote it, the response would lack every batch, and acknowledge none.

// produceVersion is the newest that a version of Kafka has, up to the last whose topics have the plain encoding.
func produceVersion(kafka sarama.KafkaVersion) int16 {
	version := int16(3)
	for _, since := range []sarama.KafkaVersion{sarama.V1_0_0_0, sarama.V1_0_0_0, sarama.V2_0_0_0, sarama.V2_1_0_0, sarama.V2_4_0_0} {
		if kafka.IsAtLeast(since) {
			version++
		}
	}
	return version
}

// firstWithClientPause is the first version of Produce that leaves a quota's pause to the client.
const firstWithClientPause = 6

func (c *client) Produce(r *core.Request) (core.Response, error) {
	leader, err := c.leader(r.Broker)
	if err != nil {
		return core.Response{}, err
	}
	empty := &sarama.ProduceRequest{
		RequiredAcks: sarama.WaitForAll, Version: produceVersion(c.cfg.Version),
		Timeout: int32(c.cfg.Producer.Timeout.Milliseconds()), //nolint:gosec // below the read timeout
	}
	var response *sarama.ProduceResponse
	answered := make(chan error, 1)
	leader.turn.Lock()
	leader.next = r
	err = leader.AsyncProduce(empty, func(got *sarama.ProduceResponse, err error) {
		response = got
		answered <- err
	})
	leader.next = nil
	if leader.turn.Unlock(); err == nil {
		err = <-answered
	}
	if err != nil {
		c.forget(r.Broker, leader)
		return core.Response{}, fmt.Errorf("broker %s: %w", leader.Addr(), err)
	}
	results := make([]core.Result, len(r.Batches))
	for i, b := range r.Batches {
		if block := response.GetBlock(b.Topic, b.Partition); block != nil {
			results[i] = core.Result{Answered: true, Code: int16(block.Err), Offset: block.Offset}
		}
	}
	return core.Response{Results: results, Throttle: response.ThrottleTime, Waited: response.Version < firstWithClientPause}, nil
}

// leader is sarama's broker for one connection that carries records, and the dialer of that connection.
type leader struct {
	*sarama.Broker
	client *client
	turn   sync.Mutex    // held while sarama writes a Produce request
	next   *core.Request // what that request stands for
}

func (c *client) leader(id int32) (*leader, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if open := c.leaders[id]; open != nil {
		return open, nil
	}
	b := c.known[id]
	if b == nil {
		return nil, fmt.Errorf("broker %d: %w", id, sarama.ErrBrokerNotAvailable)
	}
	// Only a broker from a response knows its id, for its metrics. But none is opened twice.
	l, cfg := &leader{Broker: b, client: c}, *c.cfg
	c.leaders[id], c.known[id], cfg.Net.Proxy.Dialer = l, sarama.NewBroker(b.Addr()), l
	return l, l.Open(&cfg)
}

func (c *client) forget(id int32, b *leader) {
	_ = b.Close()
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.leaders[id] == b {
		delete(c.leaders, id)
	}
}

func (l *leader) Dial(network, address string) (net.Conn, error) {
	conn, err := l.client.cfg.Net.Proxy.Dialer.Dial(network, address)
	if err != nil {
		return nil, err
	}
	return filling{conn, l}, nil
}

// filling is a connection that fills in the topics of a Produce request.
type filling struct {
	net.Conn
	leader *leader
}

var requests = sync.Pool{New: func() any { return new([]byte) }}

// Write returns how many bytes the whole request took, since sarama uses that number only for its metrics.
func (c filling) Write(p []byte) (n int, err error) {
	const sizeField, produceKey, noTopics = 4, "\x00\x00", "\x00\x00\x00\x00"
	head, empty := bytes.CutSuffix(p, []byte(noTopics))
	if !empty || len(head) < sizeField || !bytes.HasPrefix(head[sizeField:], []byte(produceKey)) {
		return c.Conn.Write(p)
	}
	whole, _ := requests.Get().(*[]byte)
	defer requests.Put(whole)
	if *whole, err = c.leader.client.appendTopics(append((*whole)[:0], head...), c.leader.next.Batches); err != nil {
		return 0, err
	}
	binary.BigEndian.PutUint32(*whole, uint32(len(*whole)-sizeField)) //nolint:gosec // a length
	return c.Conn.Write(*whole)
}

//nolint:gosec // lengths, and numbers that are signed on the wire
func (c *client) appendTopics(buf []byte, batches []*core.Batch) ([]byte, error) {
	order, topics, records := binary.BigEndian, core.ByTopic(batches), 0
	buf = order.AppendUint32(buf, uint32(len(topics)))
	for _, batches := range topics {
		name := batches[0].Topic
		buf = order.AppendUint32(append(order.AppendUint16(buf, uint16(len(name))), name...), uint32(len(batches)))
		for _, b := range batches {
			compressed, err := c.compress(b.Data.Bytes())
			if err != nil {
				return nil, err
			}
			encoded := b.Data.Encode(b.Producer, int8(c.cfg.Producer.Compression), compressed)
			buf = append(order.AppendUint32(order.AppendUint32(buf, uint32(b.Partition)), uint32(len(encoded))), encoded...)
			records += b.Data.Count
			c.histogram("batch-size").Update(int64(len(encoded)))
			c.histogram("compression-ratio").Update(int64(100 * b.Data.Size() / len(encoded)))
		}
	}
	c.histogram(recordsPerRequest).Update(int64(records))
	metrics.GetOrRegisterMeter(sendRate, c.cfg.MetricRegistry).Mark(int64(records))
	return buf, nil
}

// sarama's encoder would have kept these metrics, and would have removed them with its broker.
const sendRate, recordsPerRequest = "record-send-rate", "records-per-request"

func (c *client) histogram(name string) metrics.Histogram {
	const reservoir, bias = 1028, 0.015 // as in sarama
	h, _ := c.cfg.MetricRegistry.GetOrRegister(name, func() metrics.Histogram {
		return metrics.NewHistogram(metrics.NewExpDecaySample(reservoir, bias))
	}).(metrics.Histogram)
	return h
}
