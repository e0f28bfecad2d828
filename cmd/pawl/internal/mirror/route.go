package mirror

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/pawl/pawl/cmd/pawl/internal/connect"
	"github.com/pawl/pawl/cmd/pawl/internal/exit"
	"github.com/pawl/pawl/group"
	"github.com/pawl/pawl/internal/fault"
)

// inputName stands for the input topic's name in --topic.
const inputName = "{topic}"

const routeUsage = "--brokers HOSTS (--from-topic TOPIC... | --from-pattern REGEXP) --topic TOPIC --group GROUP"

// route has the flags that identify a mirror: its clusters, its topics and its group.
type route struct {
	fromFlags, toFlags     connect.Flags
	named                  []string
	pattern, output, group string

	// These are set by open.
	matcher  *regexp.Regexp   // nil without a pattern
	from, to *connect.Cluster // the same one unless a --to-* flag is given
}

func (f *route) registerTopics(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.StringSliceVar(&f.named, "from-topic", nil, "`TOPIC` to read; repeat it for several")
	flags.StringVar(&f.pattern, "from-pattern", "", "read every topic whose whole name matches this `REGEXP`")
	flags.StringVar(&f.output, "topic", "", "`TOPIC` that the copies go to, in which "+inputName+" stands for the input's name")
	flags.StringVar(&f.group, "group", "", "consumer `GROUP` whose offsets are the checkpoint")
}

func (f *route) registerClusters(cmd *cobra.Command) {
	f.fromFlags.Register(cmd, "")
	f.toFlags.Register(cmd, "to-")
}

// open checks the flags, and reads the files that they name.
func (f *route) open() (err error) {
	if err := f.check(); err != nil {
		return err
	}
	f.from, err = f.fromFlags.Cluster()
	if f.to = f.from; err == nil && f.toFlags.Given() {
		f.to, err = f.toFlags.Cluster()
	}
	return err
}

func (f *route) check() error {
	switch {
	case len(f.named) == 0 && f.pattern == "":
		return exit.Usagef("--from-topic is required, or --from-pattern")
	case strings.ContainsAny(f.outputOf(""), "{}"):
		return exit.Usagef("--topic: the only placeholder is %s", inputName)
	}
	if f.pattern != "" {
		_, err := regexp.Compile(f.pattern) // alone, so that an error quotes it as it was typed
		if err == nil {
			f.matcher, err = regexp.Compile("^(?:" + f.pattern + ")$")
		}
		if err != nil {
			return exit.Usagef("--from-pattern: %w", err)
		}
	}
	for _, input := range f.named {
		if err := cmp.Or(connect.CheckTopic("--from-topic", input), connect.CheckTopic("--topic", f.outputOf(input))); err != nil {
			return err
		}
		if output := f.outputOf(input); !f.toFlags.Given() && f.isInput(output) {
			return exit.Usagef("an input and an output are the same topic, %q, which would be copied without end; for another cluster, add --to-brokers", output)
		}
	}
	if err := connect.CheckTopic("--topic", f.outputOf("a")); err != nil || f.group != "" {
		return err
	}
	return exit.Usagef("--group is required")
}

func (f *route) outputOf(input string) string {
	return strings.ReplaceAll(f.output, inputName, input)
}

func (f *route) outputsOf(inputs []string) (outputs []string) {
	for _, input := range inputs {
		outputs = append(outputs, f.outputOf(input))
	}
	return slices.Compact(slices.Sorted(slices.Values(outputs)))
}

func (f *route) isInput(topic string) bool {
	return slices.Contains(f.named, topic) || f.matcher != nil && f.matcher.MatchString(topic)
}

// inputs is the function for group.WithDiscovery.
func (f *options) inputs(ctx context.Context) ([]string, error) {
	inputs, err := f.findInputs(ctx)
	if f.started.Load() && (errors.Is(err, kerr.UnknownTopicOrPartition) || errors.Is(err, errNoMatch)) {
		return nil, fault.Unavailable("missing_topic", err)
	}
	if len(inputs) > 0 {
		f.started.Store(true)
	}
	return inputs, err
}

var errNoMatch = errors.New("no topic that matches --from-pattern can be copied")

func (f *options) findInputs(ctx context.Context) (inputs []string, _ error) {
	from, err := f.describe(ctx, f.from, f.named)
	if err != nil {
		return nil, err
	}
	to, err := f.describe(ctx, f.to, f.outputsOf(f.named))
	if err != nil {
		return nil, fmt.Errorf("the output: %w", err)
	}
	var leftOut []string
	for input, partitions := range from.Partitions {
		output := f.outputOf(input)
		room, exists := to.Partitions[output]
		switch {
		case !f.isInput(input):
		case from.ID == to.ID && f.isInput(output):
			return nil, fault.Fatal("mirror_loop", fmt.Errorf(
				"the input and the output are both in cluster %q, and topic %q is among both, so it would be copied into itself without end", to.ID, output))
		case !exists:
			leftOut = append(leftOut, fmt.Sprintf("%q for %q", output, input))
		case f.run.KeepPartitions && 0 < room && room < partitions:
			return nil, fault.Fatal("too_few_partitions", fmt.Errorf(
				"--keep-partitions: the input %q has %d partitions, and its output %q only %d; add partitions to the output", input, partitions, output, room))
		default:
			inputs = append(inputs, input)
		}
	}
	switch {
	case len(inputs) == 0 && len(leftOut) == 0:
		return nil, fault.Fatal("missing_topic", errNoMatch)
	case len(inputs) == 0:
		return nil, fault.Fatal("missing_topic", fmt.Errorf("%w; create the output %s", errNoMatch, listOf(leftOut)))
	case len(leftOut) > 0:
		return inputs, fault.Unavailable("missing_topic", fmt.Errorf("%w; create the output %s, or narrow --from-pattern", group.ErrTopicsLeftOut, listOf(leftOut)))
	}
	return inputs, nil
}

// listOf sorts names, and joins as many as a message can take.
func listOf(names []string) string {
	const most = 20
	if slices.Sort(names); len(names) > most {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:most], ", "), len(names)-most)
	}
	return strings.Join(names, ", ")
}

// describe checks the topics that must exist. With a pattern, it returns all the others too.
func (f *route) describe(ctx context.Context, cluster *connect.Cluster, required []string) (connect.Metadata, error) {
	metadata, err := cluster.Describe(ctx, required...)
	if err != nil || f.matcher == nil {
		return metadata, err
	}
	all, err := cluster.DescribeAll(ctx)
	maps.Copy(metadata.Partitions, all.Partitions)
	maps.Copy(metadata.TopicIDs, all.TopicIDs)
	return metadata, err
}
