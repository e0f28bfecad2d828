package client

import (
	"context"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

// rawFranz recycles its records in one shared promise, so it allocates nothing.
type rawFranz struct {
	results
	cfg     Config
	client  *kgo.Client
	records sync.Pool
	promise func(*kgo.Record, error)
}

func openFranz(cfg Config, tuned bool) (Client, error) {
	// Idempotence, acks=all and the Java client's key placement are its defaults.
	opts := append(cfg.franzOptions(), kgo.SeedBrokers(cfg.Brokers...))
	if tuned && !cfg.SlowReplies && cfg.BarrierRecords == 0 {
		// A nearby broker needs fewer records in flight, which costs less CPU for
		// each. The smaller buffer fills sooner than the default linger ends.
		opts = append(opts, kgo.MaxBufferedRecords(10_000), kgo.ProducerLinger(time.Millisecond))
	}
	client, err := kgo.NewClient(opts...)
	if err != nil {
		return nil, err
	}
	f := &rawFranz{cfg: cfg, client: client}
	f.records.New = func() any { return new(kgo.Record) }
	f.promise = func(r *kgo.Record, err error) {
		f.add(1, err)
		f.records.Put(r)
	}
	return f, nil
}

func (f *rawFranz) Send(ctx context.Context, key, value []byte) error {
	r := f.records.Get().(*kgo.Record)
	key, value = f.cfg.keep(r.Key, r.Value, key, value)
	*r = kgo.Record{Topic: f.cfg.Topic, Key: key, Value: value}
	if f.cfg.Headers {
		r.Headers = headers
	}
	f.client.Produce(ctx, r, f.promise)
	return nil
}

func (f *rawFranz) Flush(ctx context.Context) error {
	if err := f.client.Flush(ctx); err != nil {
		return err
	}
	return f.err()
}

func (f *rawFranz) Close(context.Context) error {
	f.client.Close()
	return f.err()
}
