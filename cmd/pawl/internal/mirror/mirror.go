// Package mirror has the subcommands "pawl mirror" and "pawl verify mirror".
package mirror

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/IBM/sarama"
	"github.com/spf13/cobra"

	"github.com/pawl/pawl/cmd/pawl/internal/exit"
	"github.com/pawl/pawl/cmd/pawl/internal/run"
	"github.com/pawl/pawl/group"
)

const (
	mirrorStream = "mirror"

	// A member hears of a rebalance with its next heartbeat, and the group waits for it.
	heartbeatsPerSession = 10
	leastGroupTimeout    = time.Second
	mostGroupTimeout     = 24 * time.Hour

	// linger makes the batches of a backlog large enough to compress quickly, and on several cores.
	linger = 15 * time.Millisecond
)

var edges = map[string]group.Edge{"oldest": group.Oldest, "newest": group.Newest}

type options struct {
	route
	run run.Flags

	discoveryInterval                time.Duration
	start, reset                     string
	sessionTimeout, rebalanceTimeout time.Duration

	// started is set once inputs have been found. From then on a missing topic is no mistake
	// in the flags, and brokers that are starting up may not know it yet.
	started atomic.Bool
}

// NewCommand returns the subcommand.
func NewCommand() *cobra.Command {
	var f options
	cmd := &cobra.Command{
		Use:   "mirror " + routeUsage,
		Short: "Copy topics to others, as a member of a consumer group",
		Long: `Copy topics to others, within a cluster or across two.

Keys, values, headers, timestamps and tombstones are kept. The group's offsets
never pass a record whose copy Kafka has not acknowledged. After a crash, the
records since the last commit are copied again. To scale out, run more copies
with the same --group, up to one for each partition of the input. A group
belongs to one destination, and refuses another.

--brokers and the --tls* and --sasl* flags lead to the input, and also to the
output unless --to-brokers is given. The --to-* flags inherit nothing.

Exit status: 0 stopped by a signal, after draining and committing; 2 usage;
3 terminal failure.`,
		Example: `  pawl mirror --brokers localhost:9092 --from-topic orders --topic orders-copy --group copy
  pawl mirror --brokers east:9092 --from-topic orders --to-brokers west:9092 --topic orders --group to-west
  pawl mirror --brokers east:9092 --from-pattern 'shop\..*' --to-brokers west:9092 --topic 'east.{topic}' --group shop`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return f.mirror(cmd) },
	}
	flags := cmd.Flags()
	f.registerTopics(cmd)
	flags.DurationVar(&f.discoveryInterval, "discovery-interval", 30*time.Second, "time between two looks for new topics")
	flags.BoolVar(&f.run.KeepPartitions, "keep-partitions", false, "send each record to the partition with the number of the one that it came from")
	flags.StringVar(&f.start, "start", "oldest", "`END` at which a new group starts: oldest or newest")
	flags.StringVar(&f.reset, "reset", "", "move an offset that is out of range, or of a deleted topic, to this `END`, instead of stopping: oldest or newest")
	flags.DurationVar(&f.sessionTimeout, "session-timeout", 10*time.Second, "how long the group waits for a silent member")
	flags.DurationVar(&f.rebalanceTimeout, "rebalance-timeout", time.Minute, "how long the group waits for a member to drain and commit")
	f.run.DefaultCompression = "zstd" // a record may have fitted the input only because it was compressed
	f.run.TopicsLimitRecords, f.run.KeepKeylessOrder, f.run.RestartForever = true, true, true
	f.run.Linger = linger
	f.run.Register(cmd)
	flags.Lookup("standby").Hidden = true // the group does the same for a mirror
	f.registerClusters(cmd)
	return cmd
}

func (f *options) checkSettings() error {
	switch {
	case f.discoveryInterval <= 0:
		return exit.Usagef("--discovery-interval must be positive")
	case edges[f.start] == 0:
		return exit.Usagef("--start must be oldest or newest")
	case f.reset != "" && edges[f.reset] == 0:
		return exit.Usagef("--reset must be oldest or newest")
	case f.sessionTimeout < leastGroupTimeout || f.sessionTimeout > mostGroupTimeout:
		return exit.Usagef("--session-timeout must be between %v and %v", leastGroupTimeout, mostGroupTimeout)
	case f.rebalanceTimeout < leastGroupTimeout || f.rebalanceTimeout > mostGroupTimeout:
		return exit.Usagef("--rebalance-timeout must be between %v and %v", leastGroupTimeout, mostGroupTimeout)
	}
	return f.run.Check()
}

func (f *options) mirror(cmd *cobra.Command) error {
	if err := cmp.Or(f.checkSettings(), f.open()); err != nil {
		return err
	}
	r := f.run.Start(cmd)
	defer r.Stop()

	r.Use(f.from)
	// The sender may not know yet of partitions that were added to the output. If they really
	// are missing, the next attempt says so before it reads.
	r.RestartAfter = sarama.ErrInvalidPartition
	target := r.Destination(f.to, "", f.outputsOf(f.named)...)
	config := f.from.SaramaConfig()
	config.Consumer.Group.Session.Timeout = f.sessionTimeout
	config.Consumer.Group.Heartbeat.Interval = min(f.sessionTimeout, f.rebalanceTimeout) / heartbeatsPerSession
	config.Consumer.Group.Rebalance.Timeout = f.rebalanceTimeout
	opts := []group.Option{
		group.WithConfig(config),
		group.WithCredentials(f.from.Secure),
		group.WithLogger(r.Logger.With("stream", mirrorStream)),
		group.WithStart(edges[f.start]),
		group.WithOutageTimeout(f.run.DeliveryTimeout),
		group.WithDiscovery(f.discoveryInterval, f.inputs),
		group.WithDestination(func(ctx context.Context, topic string) (string, error) { return target.NameOf(ctx, f.outputOf(topic)) }),
	}
	if f.reset != "" {
		opts = append(opts, group.WithReset(edges[f.reset]))
	}
	source, err := group.NewMirror(f.from.Brokers, f.group, nil, f.outputOf, opts...)
	if err != nil {
		return err
	}
	_, err = r.Supervise(run.Job{ID: mirrorStream, Source: source, Destination: target, Topic: f.output, Endless: true})
	switch {
	case errors.Is(err, sarama.ErrOffsetOutOfRange), errors.Is(err, group.ErrTopicRecreated):
		return fmt.Errorf("%w\nTo go on with the records that Kafka still has, add --reset oldest", err)
	case errors.Is(err, group.ErrOtherDestination):
		return fmt.Errorf("%w\nTo copy the input to this destination as well, give another --group", err)
	}
	return err
}
