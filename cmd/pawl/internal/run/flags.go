package run

import (
	"context"
	"math"
	"time"

	"github.com/IBM/sarama"
	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/pawl/pawl/cmd/pawl/internal/connect"
	"github.com/pawl/pawl/cmd/pawl/internal/exit"
	"github.com/pawl/pawl/pipeline"
	"github.com/pawl/pawl/producer"
	"github.com/pawl/pawl/producer/franz"
)

const (
	engineSarama = "sarama"
	engineFranz  = "franz"

	defaultRestarts, unlimitedRestarts = 10, -1

	defaultMaxRecordBytes             = 1 << 20
	leastRecordLimit, mostRecordLimit = 1 << 10, 64 << 20
)

// Flags are the flags of every command that runs a stream.
type Flags struct {
	// RestartForever, if set before Register, makes -1 the default of --max-restarts.
	RestartForever bool
	// KeepPartitions sends each record to the partition that it names.
	KeepPartitions bool

	engine             string
	checkpointInterval time.Duration
	DeliveryTimeout    time.Duration
	gracePeriod        time.Duration
	maxRestarts        int
	MaxRecordBytes     int
	DeadLetter         string
	maxDeadLetters     int
	listen             string
	stayUp             bool
}

// Register adds the flags to cmd.
func (f *Flags) Register(cmd *cobra.Command) {
	flags := cmd.Flags()
	restarts := defaultRestarts
	if f.RestartForever {
		restarts = unlimitedRestarts
	}
	flags.StringVar(&f.engine, "engine", engineSarama, "`NAME` of the Kafka client that sends: sarama or franz")
	flags.DurationVar(&f.checkpointInterval, "checkpoint-interval", time.Second, "least time between two checkpoints")
	flags.DurationVar(&f.DeliveryTimeout, "delivery-timeout", 2*time.Minute, "how long a record may go unacknowledged before a restart")
	flags.DurationVar(&f.gracePeriod, "grace-period", 20*time.Second, "how long to drain and checkpoint after a signal")
	flags.IntVar(&f.maxRestarts, "max-restarts", restarts, "restarts without progress before giving up, or -1 for no limit")
	flags.IntVar(&f.MaxRecordBytes, "max-record-bytes", defaultMaxRecordBytes, "largest record to send, with its key and headers")
	flags.StringVar(&f.DeadLetter, "dead-letter", "", "keep bad records in this JSON Lines `FILE` and go on, instead of stopping")
	flags.IntVar(&f.maxDeadLetters, "max-dead-letters", 100, "dead letters in a row before giving up")
	flags.StringVar(&f.listen, "listen", "", "serve /status, /healthz and /metrics on `HOST:PORT`")
	flags.BoolVar(&f.stayUp, "stay-up", false, "after a terminal failure, keep running and report it until a signal comes")
}

// Check refuses bad values. Call it before anything with an effect.
func (f *Flags) Check() error {
	switch {
	case f.engine != engineSarama && f.engine != engineFranz:
		return exit.Usagef("--engine must be %s or %s", engineSarama, engineFranz)
	case f.checkpointInterval < 0:
		return exit.Usagef("--checkpoint-interval must not be negative")
	case f.DeliveryTimeout <= 0:
		return exit.Usagef("--delivery-timeout must be positive")
	case f.gracePeriod <= 0:
		return exit.Usagef("--grace-period must be positive")
	case f.maxRestarts < unlimitedRestarts:
		return exit.Usagef("--max-restarts must be a count, or -1 for no limit")
	case f.MaxRecordBytes < leastRecordLimit || f.MaxRecordBytes > mostRecordLimit:
		return exit.Usagef("--max-record-bytes must be between %d and %d", leastRecordLimit, mostRecordLimit)
	case f.maxDeadLetters < 1:
		return exit.Usagef("--max-dead-letters must be at least 1")
	}
	return checkListenAddress(f.listen)
}

// PipelineOptions returns what the flags ask of a pipeline.
func (r *Run) PipelineOptions() []pipeline.Option {
	f := r.flags
	restarts := f.maxRestarts
	if restarts == unlimitedRestarts {
		restarts = math.MaxInt
	}
	return []pipeline.Option{
		pipeline.WithLogger(r.Logger),
		pipeline.WithCheckpointInterval(f.checkpointInterval),
		pipeline.WithGracePeriod(f.gracePeriod),
		pipeline.WithMaxRestarts(restarts),
		pipeline.WithMaxDeadLetters(f.maxDeadLetters),
	}
}

// dialer returns the chosen engine's way to c.
func (f *Flags) dialer(c *connect.Cluster) pipeline.Dialer {
	return func(ctx context.Context, opts ...producer.Option) (*producer.NonTransactionalSender, error) {
		opts = append(opts, producer.WithDeliveryTimeout(f.DeliveryTimeout))
		if f.engine == engineFranz {
			clientOpts := append(c.FranzOptions(), kgo.ProducerBatchMaxBytes(int32(f.MaxRecordBytes)))
			if f.KeepPartitions {
				clientOpts = append(clientOpts, kgo.RecordPartitioner(kgo.ManualPartitioner()))
			}
			return franz.Dial(ctx, c.Brokers, clientOpts, opts...)
		}
		config := c.SaramaConfig()
		config.Producer.MaxMessageBytes = f.MaxRecordBytes
		if f.KeepPartitions {
			config.Producer.Partitioner = sarama.NewManualPartitioner
		}
		return producer.Dial(ctx, c.Brokers, config, opts...)
	}
}
