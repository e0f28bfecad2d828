package run

import (
	"cmp"
	"context"
	"slices"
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

	defaultMaxRecordBytes             = 1 << 20
	leastRecordLimit, mostRecordLimit = 1 << 10, 64 << 20
	defaultMaxBufferedBytes           = 32 << 20
)

// SenderFlags are the flags that shape a sender.
type SenderFlags struct {
	// DefaultCompression, if set before Register, applies when neither --compression nor the
	// properties file names one.
	DefaultCompression string
	// TopicsLimitRecords, if set before Register, leaves the limit on a record's size to its topic by default.
	TopicsLimitRecords bool
	// KeepPartitions sends each record to the partition that it names.
	KeepPartitions bool
	// KeepKeylessOrder sends the records that have no key, and name the same partition, to one partition.
	KeepKeylessOrder bool
	// PlacedRecords sends each record to the partition that it names, or by its key if that is -1.
	PlacedRecords bool
	// Linger, unless it is zero, is how long a batch may fill. The sender's window grows with it.
	Linger time.Duration

	DeliveryTimeout time.Duration
	MaxRecordBytes  int

	engine, compression        string
	maxBufferedBytes           int
	noIdempotence, durableOnly bool
}

// Register adds the flags to cmd.
func (f *SenderFlags) Register(cmd *cobra.Command) {
	f.DefaultCompression = cmp.Or(f.DefaultCompression, "none")
	flags := cmd.Flags()
	flags.StringVar(&f.engine, "engine", engineFranz, "`NAME` of the Kafka client that sends: franz or sarama")
	flags.StringVar(&f.compression, "compression", "", "`CODEC` to compress with: "+connect.CodecNames+" (default "+f.DefaultCompression+")")
	flags.DurationVar(&f.DeliveryTimeout, "delivery-timeout", 2*time.Minute, "how long a record may go unacknowledged before a restart")
	recordLimit := defaultMaxRecordBytes
	if f.TopicsLimitRecords {
		recordLimit = mostRecordLimit
	}
	flags.IntVar(&f.MaxRecordBytes, "max-record-bytes", recordLimit, "largest record to send, with its key and headers, before compression; the topic's max.message.bytes applies too")
	flags.IntVar(&f.maxBufferedBytes, "max-buffered-bytes", defaultMaxBufferedBytes, "most bytes of records that may wait for acknowledgement")
	flags.BoolVar(&f.noIdempotence, "no-idempotence", false, "send without idempotence, for brokers that refuse it; retries can then duplicate and reorder records")
	flags.BoolVar(&f.durableOnly, "durable-topics-only", false, "stop, instead of warning, at a topic whose acknowledgements one broker's loss can undo")
}

// AllowRecordsOf raises the limit on a record's size, as far as it can go.
func (f *SenderFlags) AllowRecordsOf(bytes int) {
	f.MaxRecordBytes = max(f.MaxRecordBytes, min(bytes, mostRecordLimit))
}

// Check refuses bad values.
func (f *SenderFlags) Check() error {
	switch _, knownCodec := connect.Codecs[f.compression]; {
	case f.engine != engineSarama && f.engine != engineFranz:
		return exit.Usagef("--engine must be %s or %s", engineSarama, engineFranz)
	case f.compression != "" && !knownCodec:
		return exit.Usagef("--compression must be %s", connect.CodecNames)
	case f.DeliveryTimeout <= 0:
		return exit.Usagef("--delivery-timeout must be positive")
	case f.MaxRecordBytes < leastRecordLimit || f.MaxRecordBytes > mostRecordLimit:
		return exit.Usagef("--max-record-bytes must be between %d and %d", leastRecordLimit, mostRecordLimit)
	case f.maxBufferedBytes <= 0:
		return exit.Usagef("--max-buffered-bytes must be positive")
	}
	return nil
}

// Dialer returns the chosen engine's way to c.
func (f *SenderFlags) Dialer(c *connect.Cluster) pipeline.Dialer {
	codec := connect.Codecs[cmp.Or(f.compression, c.Compression, f.DefaultCompression)]
	linger := min(f.Linger, f.DeliveryTimeout/2)
	return func(ctx context.Context, opts ...producer.Option) (*producer.NonTransactionalSender, error) {
		opts = slices.Concat(opts, f.senderOptions(c))
		if f.engine == engineFranz {
			clientOpts := append(c.FranzOptions(), kgo.ProducerBatchMaxBytes(int32(f.MaxRecordBytes)), kgo.ProducerBatchCompression(codec.Franz))
			if linger > 0 {
				clientOpts = append(clientOpts, kgo.ProducerLinger(linger))
			}
			if f.KeepKeylessOrder || f.PlacedRecords {
				clientOpts = append(clientOpts, kgo.RecordPartitioner(kgo.BasicConsistentPartitioner(f.franzPartitioner)))
			}
			if f.KeepPartitions {
				clientOpts = append(clientOpts, kgo.RecordPartitioner(kgo.ManualPartitioner()))
			}
			return franz.Dial(ctx, c.Brokers, clientOpts, opts...)
		}
		config := c.SaramaConfig()
		config.Producer.MaxMessageBytes, config.Producer.Compression = f.MaxRecordBytes, codec.Sarama
		config.Producer.Flush.Frequency = cmp.Or(linger, config.Producer.Flush.Frequency)
		if f.KeepKeylessOrder || f.PlacedRecords {
			config.Producer.Partitioner = f.saramaPartitioner
		}
		if f.KeepPartitions {
			config.Producer.Partitioner = sarama.NewManualPartitioner
		}
		return producer.Dial(ctx, c.Brokers, config, opts...)
	}
}

func (f *SenderFlags) senderOptions(c *connect.Cluster) []producer.Option {
	opts := []producer.Option{producer.WithDeliveryTimeout(f.DeliveryTimeout), producer.WithMaxBufferedBytes(f.maxBufferedBytes)}
	opts = append(opts, producer.WithSettingNames("--max-record-bytes", "--no-idempotence"))
	if f.noIdempotence {
		opts = append(opts, producer.WithoutIdempotence())
	}
	if f.durableOnly {
		opts = append(opts, producer.WithDurableTopicsOnly())
	}
	if c.Embedded {
		// Whoever asks for --embedded knows that it has one replica.
		opts = append(opts, producer.WithWeakTopicHandler(func(producer.WeakTopic) {}))
	}
	return opts
}
