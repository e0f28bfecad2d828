package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"sync/atomic"
	"time"

	"github.com/IBM/sarama"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/pawl/pawl/group"
	"github.com/pawl/pawl/pipeline"
	"github.com/pawl/pawl/pipeline/deadletter"
	"github.com/pawl/pawl/producer"
	"github.com/pawl/pawl/producer/franz"
)

var compression = map[string]kgo.CompressionCodec{"none": kgo.NoCompression(), "zstd": kgo.ZstdCompression(), "lz4": kgo.Lz4Compression()}

// runProgram is this command as a contestant's process. Its arguments are PROGRAM BROKER INPUT OUTPUT CODEC.
func runProgram(ctx context.Context, args []string) error {
	programs := map[string]func(ctx context.Context, broker, input, output string, codec kgo.Opt) error{
		"loop": franzLoop, "mirror": libraryMirror, "replay": libraryReplay,
	}
	if len(args) != 5 || programs[args[0]] == nil {
		return errors.New("it takes only flags")
	}
	codec, known := compression[args[4]]
	if !known {
		return errors.New("-compression takes none, zstd and lz4")
	}
	return programs[args[0]](ctx, args[1], args[2], args[3], kgo.ProducerBatchCompression(codec))
}

// franzLoop is at least once, as the mirror is. It produces the fetched records themselves, waits for
// them only once a second, before it commits, and fetches and buffers in large amounts.
func franzLoop(ctx context.Context, broker, input, output string, codec kgo.Opt) error {
	client, err := kgo.NewClient(kgo.SeedBrokers(broker), codec,
		kgo.ConsumerGroup(output), kgo.ConsumeTopics(input), kgo.DisableAutoCommit(), kgo.FetchIsolationLevel(kgo.ReadCommitted()),
		kgo.FetchMaxBytes(16<<20), kgo.FetchMaxWait(100*time.Millisecond), kgo.MaxBufferedRecords(100_000), kgo.ProducerLinger(5*time.Millisecond))
	if err != nil {
		return err
	}
	defer client.Close()
	var failure atomic.Pointer[error]
	promise := func(_ *kgo.Record, err error) {
		if err != nil {
			failure.Store(new(err))
		}
	}
	draining := context.WithoutCancel(ctx)
	commit := func() error {
		if err := client.Flush(draining); err != nil {
			return err
		}
		if err := failure.Load(); err != nil {
			return *err
		}
		return client.CommitUncommittedOffsets(draining)
	}
	for committed := time.Now(); ; {
		fetches := client.PollFetches(ctx)
		for r := range fetches.RecordsAll() {
			r.Topic = output
			client.Produce(draining, r, promise)
		}
		if ctx.Err() != nil {
			return commit()
		}
		if err := fetches.Err(); err != nil {
			return err
		}
		if time.Since(committed) >= time.Second {
			if err := commit(); err != nil {
				return err
			}
			committed = time.Now()
		}
	}
}

func dialer(broker string, codec kgo.Opt) pipeline.Dialer {
	return func(ctx context.Context, opts ...producer.Option) (*producer.NonTransactionalSender, error) {
		return franz.Dial(ctx, []string{broker}, []kgo.Opt{codec}, opts...)
	}
}

func libraryMirror(ctx context.Context, broker, input, output string, codec kgo.Opt) error {
	source, err := group.NewSource([]string{broker}, output, []string{input}, func(_ context.Context, m *sarama.ConsumerMessage) ([]producer.Record, error) {
		return []producer.Record{group.Copy(m, output)}, nil
	})
	if err != nil {
		return err
	}
	if err = pipeline.Run(ctx, pipeline.Stream{ID: "mirror", Source: source, Dial: dialer(broker, codec)}); errors.Is(err, context.Canceled) {
		return nil
	}
	return err
}

// libraryReplay sends a dead-letter file's records, and keeps no checkpoint.
func libraryReplay(ctx context.Context, broker, path, output string, codec kgo.Opt) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	sender, err := dialer(broker, codec)(ctx)
	if err != nil {
		return err
	}
	for letter, err := range deadletter.Read(file) {
		if letter.Record.Topic = output; err == nil {
			err = sender.Send(ctx, letter.Record)
		}
		if err != nil {
			return errors.Join(fmt.Errorf("line %d: %w", letter.Line, err), sender.Close(ctx))
		}
	}
	return sender.Close(ctx)
}
