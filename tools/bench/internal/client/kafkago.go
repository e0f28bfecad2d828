package client

import (
	"context"
	"sync"
	"time"

	"github.com/segmentio/kafka-go"
)

const (
	// One WriteMessages call takes this much, which makes one batch per partition.
	gatherRecords, gatherBytes = 12_000, 8 << 20
	// An async writer has no bound of its own.
	callsInFlight = 4
)

// kafkaGo gathers records for an async writer. A call to WriteMessages costs
// too much to make for each record, and the writer has no flush: it would sit
// out its BatchTimeout at every checkpoint.
type kafkaGo struct {
	results
	cfg       Config
	writer    *kafka.Writer
	transport *kafka.Transport
	copies    sync.Pool

	sending  sync.Mutex // guards gathered, and keeps the calls in order
	gathered []kafka.Message

	mu       sync.Mutex // guards pending
	answered *sync.Cond
	pending  int
}

type kafkaGoCopy struct{ key, value []byte }

func openKafkaGo(cfg Config) Client {
	gather := max(min(gatherRecords, gatherBytes/cfg.ValueBytes), 1)
	if cfg.BarrierRecords > 0 {
		gather = min(gather, cfg.BarrierRecords)
	}
	k := &kafkaGo{cfg: cfg, transport: &kafka.Transport{}, gathered: make([]kafka.Message, 0, gather)}
	k.answered = sync.NewCond(&k.mu)
	k.copies.New = func() any { return new(kafkaGoCopy) }
	k.writer = &kafka.Writer{
		Addr:         kafka.TCP(cfg.Brokers...),
		Topic:        cfg.Topic,
		Transport:    k.transport,
		Balancer:     kafka.Murmur2Balancer{},
		RequiredAcks: kafka.RequireAll,
		Async:        true,
		Completion:   k.complete,
		// Every batch allocates this many messages, so it is just enough for a
		// partition's share of a call.
		BatchSize:    gather/Partitions*5/4 + 32,
		BatchTimeout: time.Microsecond,
	}
	return k
}

func (k *kafkaGo) Send(ctx context.Context, key, value []byte) error {
	c := k.copies.Get().(*kafkaGoCopy)
	c.key, c.value = k.cfg.keep(c.key, c.value, key, value)
	k.sending.Lock()
	defer k.sending.Unlock()
	k.gathered = append(k.gathered, kafka.Message{Key: c.key, Value: c.value, WriterData: c})
	if len(k.gathered) < cap(k.gathered) {
		return nil
	}
	return k.write(ctx)
}

// write hands over what has been gathered. The caller holds sending.
func (k *kafkaGo) write(ctx context.Context) error {
	messages := k.gathered
	k.gathered = k.gathered[:0] // the writer copies the structs
	k.mu.Lock()
	for k.pending > (callsInFlight-1)*cap(messages) {
		k.answered.Wait()
	}
	k.pending += len(messages)
	k.mu.Unlock()
	err := k.writer.WriteMessages(ctx, messages...)
	if err != nil {
		k.complete(messages, err)
	}
	return err
}

func (k *kafkaGo) complete(messages []kafka.Message, err error) {
	k.add(len(messages), err)
	for i := range messages {
		k.copies.Put(messages[i].WriterData)
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	k.pending -= len(messages)
	k.answered.Broadcast()
}

func (k *kafkaGo) Flush(ctx context.Context) error {
	k.sending.Lock()
	defer k.sending.Unlock()
	if err := k.write(ctx); err != nil {
		return err
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	for k.pending > 0 {
		k.answered.Wait()
	}
	return k.err()
}

func (k *kafkaGo) Close(context.Context) error {
	defer k.transport.CloseIdleConnections()
	if err := k.writer.Close(); err != nil {
		return err
	}
	return k.err()
}
