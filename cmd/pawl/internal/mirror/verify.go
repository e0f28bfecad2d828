package mirror

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/pawl/pawl/cmd/pawl/internal/connect"
	"github.com/pawl/pawl/cmd/pawl/internal/deadletters"
	"github.com/pawl/pawl/cmd/pawl/internal/exit"
	"github.com/pawl/pawl/cmd/pawl/internal/logs"
	"github.com/pawl/pawl/cmd/pawl/internal/run"
	"github.com/pawl/pawl/internal/offsetmeta"
)

// NewVerifyCommand returns the subcommand "pawl verify mirror".
func NewVerifyCommand() *cobra.Command {
	f := comparison{dead: map[[sha256.Size]byte]bool{}}
	cmd := &cobra.Command{
		Use:   "mirror " + routeUsage,
		Short: "Check that a mirror's output has every record that its group's offsets cover",
		Long: `Check that a mirror's output has every record that its group's offsets cover.

It only reads, and does not join the group, so it may run beside the mirror.
Give it those of the mirror's flags that are listed here. A copy must have the
key, value, headers and timestamp of its original.

It checks the records that the input still has. Use --last if the output keeps
records for less time, or if the mirror began with --start newest.

Exit status: 0 no record is missing; 2 usage; 3 records are missing, a topic that
matches the pattern is not being copied, or it could not check.`,
		Example: `  pawl verify mirror --brokers east:9092 --from-topic orders --to-brokers west:9092 --topic orders --group to-west --last 1h`,
		Args:    cobra.NoArgs,
		RunE:    func(cmd *cobra.Command, _ []string) error { return f.verify(cmd) },
	}
	f.registerTopics(cmd)
	flags := cmd.Flags()
	flags.BoolVar(&f.keepPartitions, "keep-partitions", false, "also check that each copy is in the partition with its original's number")
	flags.StringVar(&f.deadLetter, "dead-letter", "", "the mirror's dead-letter `FILE`, whose records are not expected in the output")
	flags.DurationVar(&f.last, "last", 0, "check only the records whose timestamps are at most this old (default: all)")
	flags.DurationVar(&f.patience, "timeout", 2*time.Minute, "how long to wait for a topic's next record")
	f.registerClusters(cmd)
	return cmd
}

func (c *comparison) verify(cmd *cobra.Command) error {
	switch err := c.open(); {
	case err != nil:
		return err
	case c.last < 0:
		return exit.Usagef("--last must not be negative")
	case c.patience <= 0:
		return exit.Usagef("--timeout must be positive")
	case c.last > 0:
		c.since = time.Now().Add(-c.last)
	}
	ctx, logger := cmd.Context(), logs.New(cmd, cmd.ErrOrStderr())
	c.from.LogTo(logger)
	c.to.LogTo(logger)
	topics, err := c.describe(ctx, c.from, c.named) // first, since it names a wrong port or login
	if err != nil {
		return err
	}
	// The offsets are read before the rest. Whatever they cover was in the output, or in the file, by then.
	offsets, err := c.committed(ctx, topics)
	if err != nil {
		return err
	}
	if err := deadletters.ReadExcused(c.deadLetter, c.excuse); err != nil {
		return err
	}
	var leftOut []string
	for topic := range topics.Partitions {
		if c.isInput(topic) && len(offsets[topic]) == 0 {
			leftOut = append(leftOut, strconv.Quote(topic))
		}
	}
	var notCopied, missing error
	if len(leftOut) > 0 {
		notCopied = fmt.Errorf("--from-pattern matches %s, of which group %q has copied nothing; check that the output exists and that the mirror is running",
			listOf(leftOut), c.group)
	}
	inputs := slices.Sorted(maps.Keys(offsets))
	for _, output := range c.outputsOf(inputs) {
		own := slices.DeleteFunc(slices.Clone(inputs), func(input string) bool { return c.outputOf(input) != output })
		result, err := c.audit(ctx, own, output, offsets, true)
		if errors.Is(err, errOtherTimestamps) {
			result, err = c.audit(ctx, own, output, offsets, false)
		}
		if err != nil {
			return errors.Join(missing, err)
		}
		missing = errors.Join(missing, result.print(cmd.OutOrStdout(), output))
	}
	if missing != nil {
		return fmt.Errorf("%w\nThe output's retention or compaction, --start newest, a reset or a dead-letter file not given here can cause that. "+
			"To copy all of the input again, mirror it under a new --group", errors.Join(missing, notCopied))
	}
	return notCopied
}

// committed returns the group's offsets for the inputs, after checking that they belong to these topics.
func (c *comparison) committed(ctx context.Context, topics connect.Metadata) (kadm.OffsetResponses, error) {
	client, err := c.from.Client()
	if err != nil {
		return nil, err
	}
	defer client.Close()
	fetchCtx, cancel := context.WithTimeout(ctx, c.patience)
	defer cancel()
	offsets, err := kadm.NewClient(client).FetchOffsets(fetchCtx, c.group)
	if err := cmp.Or(err, offsets.Error()); err != nil && !errors.Is(err, kerr.GroupIDNotFound) {
		return nil, fmt.Errorf("read the offsets of group %q: %w", c.group, err)
	}
	offsets.DeleteFunc(func(o kadm.OffsetResponse) bool { return o.At < 0 || !c.isInput(o.Topic) })
	for _, input := range c.named {
		if len(offsets[input]) == 0 {
			return nil, fmt.Errorf("group %q has no offsets for topic %q; give the mirror's own --group", c.group, input)
		}
	}
	if len(offsets) == 0 {
		return nil, fmt.Errorf("group %q has no offsets for a topic that matches --from-pattern; give the mirror's own --group", c.group)
	}
	clusterID, err := c.to.Identify(ctx, c.outputsOf(slices.Collect(maps.Keys(offsets)))...)
	if err != nil {
		return nil, err
	}
	for _, o := range offsets.Sorted() {
		switch bound, here := offsetmeta.Parse(o.Metadata), run.DestinationName(clusterID, c.outputOf(o.Topic)); {
		case bound.Format > offsetmeta.Format:
			return nil, fmt.Errorf("a newer pawl committed the offsets of topic %q: upgrade this one", o.Topic)
		case bound.Destination != "" && bound.Destination != here:
			return nil, fmt.Errorf("the offsets of group %q for topic %q are for destination %q, and this is %q", c.group, o.Topic, bound.Destination, here)
		case !offsetmeta.SameTopic(bound.TopicID, topics.TopicIDs[o.Topic]):
			return nil, fmt.Errorf("topic %q was deleted and created again, and the offsets of group %q belong to the old one", o.Topic, c.group)
		}
	}
	return offsets, nil
}

// print writes the findings for one output, and returns an error if records are missing.
func (r *findings) print(out io.Writer, output string) error {
	line := fmt.Sprintf("%s verified: %s, %d missing, %s", output, run.CountOf(r.Sent, "record"), r.Lost.Count, run.CountOf(r.Duplicates.Count, "duplicate"))
	if r.excused > 0 {
		line += fmt.Sprintf(", and %d more in the dead-letter file", r.excused)
	}
	if r.ahead > 0 {
		line += fmt.Sprintf("; not checked: %s that the group has yet to commit", run.CountOf(r.ahead, "offset"))
	}
	fmt.Fprintln(out, line)
	if r.Lost.Count == 0 {
		return nil
	}
	first := r.Lost.Examples[0]
	return fmt.Errorf("topic %q lacks %s behind the group's offsets, starting with %s %d",
		output, run.CountOf(r.Lost.Count, "record"), r.partitions[first.Partition], first.Position)
}
