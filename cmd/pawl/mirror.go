package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/IBM/sarama"
	"github.com/spf13/cobra"

	"github.com/pawl/pawl/group"
	"github.com/pawl/pawl/internal/fault"
	"github.com/pawl/pawl/pipeline"
	"github.com/pawl/pawl/producer"
)

const (
	mirrorStream = "mirror"

	// A member hears of a rebalance with its next heartbeat, and the group waits for it.
	heartbeatsPerSession = 10
	leastGroupTimeout    = time.Second
	mostGroupTimeout     = 24 * time.Hour
)

var edges = map[string]group.Edge{"oldest": group.Oldest, "newest": group.Newest}

type mirrorFlags struct {
	from, to connectionFlags
	run      runFlags

	fromTopic, topic, group          string
	start, reset                     string
	sessionTimeout, rebalanceTimeout time.Duration
}

func newMirrorCommand() *cobra.Command {
	var f mirrorFlags
	cmd := &cobra.Command{
		Use:   "mirror --brokers HOSTS --from-topic TOPIC --topic TOPIC --group GROUP",
		Short: "Copy one topic to another, as a member of a consumer group",
		Long: `Copy one topic to another, within a cluster or across two.

Keys, values, headers, timestamps and tombstones are kept. The group's offsets
never pass a record whose copy Kafka has not acknowledged. After a crash, the
records since the last commit are copied again. To scale out, run more copies
with the same --group, up to one for each partition of the input.

--brokers and the --tls* and --sasl* flags lead to the input, and also to the
output unless --to-brokers is given. The --to-* flags inherit nothing.

Exit status: 0 stopped by a signal, after draining and committing; 2 usage;
3 terminal failure.`,
		Example: `  pawl mirror --brokers localhost:9092 --from-topic orders --topic orders-copy --group copy
  pawl mirror --brokers east:9092 --from-topic orders --to-brokers west:9092 --topic orders --group to-west`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := f.check(); err != nil {
				return err
			}
			return f.mirror(cmd)
		},
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.StringVar(&f.fromTopic, "from-topic", "", "`TOPIC` to read")
	flags.StringVar(&f.topic, "topic", "", "`TOPIC` to send to")
	flags.StringVar(&f.group, "group", "", "consumer `GROUP` whose offsets are the checkpoint")
	flags.StringVar(&f.start, "start", "oldest", "`END` at which a new group starts: oldest or newest")
	flags.StringVar(&f.reset, "reset", "", "move an offset that is out of range to this `END`, instead of stopping: oldest or newest")
	flags.DurationVar(&f.sessionTimeout, "session-timeout", 10*time.Second, "how long the group waits for a silent member")
	flags.DurationVar(&f.rebalanceTimeout, "rebalance-timeout", time.Minute, "how long the group waits for a member to drain and commit")
	f.run.register(cmd)
	f.from.register(cmd, "")
	f.to.register(cmd, "to-")
	return cmd
}

func (f *mirrorFlags) check() error {
	if err := checkTopic("--from-topic", f.fromTopic); err != nil {
		return err
	}
	if err := checkTopic("--topic", f.topic); err != nil {
		return err
	}
	switch {
	case f.group == "":
		return usagef("--group is required")
	case f.fromTopic == f.topic && !f.to.given():
		return usagef("--from-topic and --topic are the same topic, which would be copied without end; for another cluster, add --to-brokers")
	case edges[f.start] == 0:
		return usagef("--start must be oldest or newest")
	case f.reset != "" && edges[f.reset] == 0:
		return usagef("--reset must be oldest or newest")
	case f.sessionTimeout < leastGroupTimeout || f.sessionTimeout > mostGroupTimeout:
		return usagef("--session-timeout must be between %v and %v", leastGroupTimeout, mostGroupTimeout)
	case f.rebalanceTimeout < leastGroupTimeout || f.rebalanceTimeout > mostGroupTimeout:
		return usagef("--rebalance-timeout must be between %v and %v", leastGroupTimeout, mostGroupTimeout)
	}
	return f.run.check()
}

func (f *mirrorFlags) mirror(cmd *cobra.Command) error {
	from, err := f.from.cluster()
	if err != nil {
		return err
	}
	to := from
	if f.to.given() {
		if to, err = f.to.cluster(); err != nil {
			return err
		}
	}
	r := f.run.start(cmd)
	defer r.stop()

	source, err := group.NewSource(from.brokers, f.group, []string{f.fromTopic}, f.copy, f.groupOptions(from, r.console.logger)...)
	if err != nil {
		return err
	}
	read, checked := source.Read, false
	source.Read = func(ctx context.Context, position string, out *pipeline.Output) error {
		if !checked { // here, so that an outage at the start is retried like any other
			if err := f.checkInput(ctx, from, to); err != nil {
				return err
			}
			checked = true
		}
		return read(ctx, position, out)
	}
	_, err = r.supervise(job{id: mirrorStream, source: source, cluster: to, topic: f.topic, endless: true})
	if errors.Is(err, sarama.ErrOffsetOutOfRange) {
		return fmt.Errorf("%w\nTo go on with the records that Kafka still has, add --reset oldest", err)
	}
	return err
}

func (f *mirrorFlags) copy(_ context.Context, m *sarama.ConsumerMessage) ([]producer.Record, error) {
	return []producer.Record{group.Copy(m, f.topic)}, nil
}

func (f *mirrorFlags) groupOptions(from *cluster, logger *slog.Logger) []group.Option {
	config := from.saramaConfig()
	config.Consumer.Group.Session.Timeout = f.sessionTimeout
	config.Consumer.Group.Heartbeat.Interval = min(f.sessionTimeout, f.rebalanceTimeout) / heartbeatsPerSession
	config.Consumer.Group.Rebalance.Timeout = f.rebalanceTimeout
	options := []group.Option{
		group.WithConfig(config),
		group.WithLogger(logger.With("stream", mirrorStream)),
		group.WithStart(edges[f.start]),
		group.WithOutageTimeout(f.run.deliveryTimeout),
	}
	if f.reset != "" {
		options = append(options, group.WithReset(edges[f.reset]))
	}
	return options
}

// checkInput refuses an input that is missing, or is the output by another address.
func (f *mirrorFlags) checkInput(ctx context.Context, from, to *cluster) error {
	fromID, err := from.identify(ctx, f.fromTopic)
	if err != nil || f.fromTopic != f.topic {
		return err
	}
	toID, err := to.identify(ctx)
	if err == nil && toID == fromID {
		return fault.Fatal("mirror_loop", fmt.Errorf(
			"--brokers and --to-brokers are both cluster %q, so topic %q would be copied into itself without end", toID, f.topic))
	}
	return err
}
