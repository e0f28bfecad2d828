package saramaclient

import (
	"fmt"
	"sync"
	"time"

	"github.com/IBM/sarama"

	"github.com/pawl/pawl/internal/delivery/batch"
	"github.com/pawl/pawl/internal/delivery/core"
)

// produceVersion is the newest that a version of Kafka has, up to the last whose additions matter here.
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
	p := &c.cfg.Producer
	request := &sarama.ProduceRequest{
		RequiredAcks: sarama.WaitForAll, Timeout: int32(p.Timeout.Milliseconds()), Version: produceVersion(c.cfg.Version), //nolint:gosec // below the read timeout
	}
	leader.turns <- struct{}{}
	s, _ := scratches.Get().(*scratch)
	s.reset(r)
	for _, b := range r.Batches {
		request.AddBatch(b.Topic, b.Partition, &sarama.RecordBatch{
			Version: 2, Codec: p.Compression, CompressionLevel: p.CompressionLevel, PartitionLeaderEpoch: -1,
			ProducerID: b.Producer.ID, ProducerEpoch: b.Producer.Epoch, FirstSequence: b.Producer.Sequence,
			FirstTimestamp: time.UnixMilli(b.Data.First), MaxTimestamp: time.UnixMilli(b.Data.Max),
			LastOffsetDelta: int32(b.Data.Count - 1), Records: s.view(b.Data), //nolint:gosec // a count
		})
	}
	var response *sarama.ProduceResponse
	answered := make(chan error, 1)
	err = leader.AsyncProduce(request, func(got *sarama.ProduceResponse, err error) {
		response = got
		answered <- err
	})
	scratches.Put(s) // it has encoded the request
	if <-leader.turns; err == nil {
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

// leader is the connection for a broker's records.
type leader struct {
	*sarama.Broker
	turns chan struct{} // sarama writes one request at a time, so only that and the next need a scratch
}

func (c *client) leader(id int32) (*leader, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if open := c.leaders[id]; open != nil {
		return open, nil
	}
	address, known := c.known[id]
	if !known {
		return nil, fmt.Errorf("broker %d: %w", id, sarama.ErrBrokerNotAvailable)
	}
	b := c.unused[id]
	if b == nil {
		b = sarama.NewBroker(address)
	}
	delete(c.unused, id)
	c.leaders[id] = &leader{b, make(chan struct{}, 2)}
	return c.leaders[id], b.Open(c.cfg)
}

func (c *client) forget(id int32, b *leader) {
	_ = b.Close()
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.leaders[id] == b {
		delete(c.leaders, id)
	}
}

// scratch is sarama's view of a request's records. sarama takes no encoded bytes, so these point into them.
type scratch struct {
	records  []sarama.Record
	pointers []*sarama.Record // to those
	used     int

	headers        []sarama.RecordHeader
	headerPointers []*sarama.RecordHeader
}

var scratches = sync.Pool{New: func() any { return new(scratch) }}

func (s *scratch) reset(r *core.Request) {
	count := 0
	for _, b := range r.Batches {
		count += b.Data.Count
	}
	if s.used, s.headers, s.headerPointers = 0, s.headers[:0], s.headerPointers[:0]; count > len(s.records) {
		s.records, s.pointers = make([]sarama.Record, count+count/4), make([]*sarama.Record, count+count/4)
		for i := range s.records {
			s.pointers[i] = &s.records[i]
		}
	}
}

func (s *scratch) view(b *batch.Records) []*sarama.Record {
	first := s.used
	for i, r := range b.All() {
		view := &s.records[first+i]
		var headers []byte
		view.Key, view.Value, headers = r.Fields()
		view.OffsetDelta, view.TimestampDelta = int64(i), time.Duration(r.Timestamp-b.First)*time.Millisecond
		from := len(s.headerPointers)
		for key, value := range batch.Headers(headers) {
			s.headers = append(s.headers, sarama.RecordHeader{Key: key, Value: value}) // earlier pointers keep the old array
			s.headerPointers = append(s.headerPointers, &s.headers[len(s.headers)-1])
		}
		view.Headers = s.headerPointers[from:]
	}
	s.used += b.Count
	return s.pointers[first:s.used]
}
