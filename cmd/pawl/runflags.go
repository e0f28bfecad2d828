package main

import (
	"context"
	"log/slog"
	"time"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/pawl/pawl/pipeline"
	"github.com/pawl/pawl/producer"
	"github.com/pawl/pawl/producer/franz"
)

const (
	engineSarama = "sarama"
	engineFranz  = "franz"

	defaultMaxRecordBytes             = 1 << 20
	leastRecordLimit, mostRecordLimit = 1 << 10, 64 << 20
)

// runFlags are the flags of every command that runs a stream.
type runFlags struct {
	engine             string
	checkpointInterval time.Duration
	deliveryTimeout    time.Duration
	gracePeriod        time.Duration
	maxRestarts        int
	maxRecordBytes     int
	deadLetter         string
	maxDeadLetters     int
	listen             string
	stayUp             bool
}

func (f *runFlags) register(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringVar(&f.engine, "engine", engineSarama, "`NAME` of the Kafka client that sends: sarama or franz")
	flags.DurationVar(&f.checkpointInterval, "checkpoint-interval", time.Second, "least time between two checkpoints")
	flags.DurationVar(&f.deliveryTimeout, "delivery-timeout", 2*time.Minute, "how long a record may go unacknowledged before a restart")
	flags.DurationVar(&f.gracePeriod, "grace-period", 20*time.Second, "how long to drain and checkpoint after a signal")
	flags.IntVar(&f.maxRestarts, "max-restarts", 10, "restarts without progress before giving up")
	flags.IntVar(&f.maxRecordBytes, "max-record-bytes", defaultMaxRecordBytes, "largest record to send, with its key and headers")
	flags.StringVar(&f.deadLetter, "dead-letter", "", "keep bad records in this JSON Lines `FILE` and go on, instead of stopping")
	flags.IntVar(&f.maxDeadLetters, "max-dead-letters", 100, "dead letters in a row before giving up")
	flags.StringVar(&f.listen, "listen", "", "serve /status, /healthz and /metrics on `HOST:PORT`")
	flags.BoolVar(&f.stayUp, "stay-up", false, "after a terminal failure, keep running and report it until a signal comes")
}

// check refuses bad values. Call it before anything with an effect.
func (f *runFlags) check() error {
	switch {
	case f.engine != engineSarama && f.engine != engineFranz:
		return usagef("--engine must be %s or %s", engineSarama, engineFranz)
	case f.checkpointInterval < 0:
		return usagef("--checkpoint-interval must not be negative")
	case f.deliveryTimeout <= 0:
		return usagef("--delivery-timeout must be positive")
	case f.gracePeriod <= 0:
		return usagef("--grace-period must be positive")
	case f.maxRestarts < 0:
		return usagef("--max-restarts must not be negative")
	case f.maxRecordBytes < leastRecordLimit || f.maxRecordBytes > mostRecordLimit:
		return usagef("--max-record-bytes must be between %d and %d", leastRecordLimit, mostRecordLimit)
	case f.maxDeadLetters < 1:
		return usagef("--max-dead-letters must be at least 1")
	}
	return checkListenAddress(f.listen)
}

func (f *runFlags) pipelineOptions(logger *slog.Logger) []pipeline.Option {
	return []pipeline.Option{
		pipeline.WithLogger(logger),
		pipeline.WithCheckpointInterval(f.checkpointInterval),
		pipeline.WithGracePeriod(f.gracePeriod),
		pipeline.WithMaxRestarts(f.maxRestarts),
		pipeline.WithMaxDeadLetters(f.maxDeadLetters),
	}
}

// dialer returns the chosen engine's way to c.
func (f *runFlags) dialer(c *cluster) pipeline.Dialer {
	return func(ctx context.Context, opts ...producer.Option) (*producer.NonTransactionalSender, error) {
		opts = append(opts, producer.WithDeliveryTimeout(f.deliveryTimeout))
		if f.engine == engineFranz {
			return franz.Dial(ctx, c.brokers, append(c.kgoOptions(), kgo.ProducerBatchMaxBytes(int32(f.maxRecordBytes))), opts...)
		}
		config := c.saramaConfig()
		config.Producer.MaxMessageBytes = f.maxRecordBytes
		return producer.Dial(ctx, c.brokers, config, opts...)
	}
}
