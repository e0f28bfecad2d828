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
	"sync/atomic"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/pawl/pawl/cmd/pawl/internal/connect"
	"github.com/pawl/pawl/cmd/pawl/internal/exit"
	"github.com/pawl/pawl/group"
	"github.com/pawl/pawl/internal/fault"
)

// inputName stands for the input topic's name in --topic.
const inputName = "{topic}"

// topicFlags say which topics are copied, and where to.
type topicFlags struct {
	named   []string
	pattern string
	output  string

	matcher *regexp.Regexp // set by check if there is a pattern
}

// check refuses bad values. sameCluster says that the flags name only one cluster.
func (f *topicFlags) check(sameCluster bool) error {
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
		if output := f.outputOf(input); sameCluster && f.isInput(output) {
			return exit.Usagef("an input and an output are the same topic, %q, which would be copied without end; for another cluster, add --to-brokers", output)
		}
	}
	return connect.CheckTopic("--topic", f.outputOf("a"))
}

func (f *topicFlags) outputOf(input string) string {
	return strings.ReplaceAll(f.output, inputName, input)
}

// namedOutputs returns the outputs of the inputs that are given by name.
func (f *topicFlags) namedOutputs() (outputs []string) {
	for _, input := range f.named {
		outputs = append(outputs, f.outputOf(input))
	}
	slices.Sort(outputs)
	return slices.Compact(outputs)
}

func (f *topicFlags) isInput(topic string) bool {
	return slices.Contains(f.named, topic) || f.matcher != nil && f.matcher.MatchString(topic)
}

// router finds the inputs that can be copied.
type router struct {
	topics         *topicFlags
	from, to       *connect.Cluster
	keepPartitions bool
	// started is set after the first good answer. From then on a missing topic is no mistake
	// in the flags, and brokers that are starting up may not know it yet.
	started atomic.Bool
}

// inputs is the function for group.WithDiscovery.
func (r *router) inputs(ctx context.Context) ([]string, error) {
	inputs, err := r.find(ctx)
	if r.started.Load() && (errors.Is(err, kerr.UnknownTopicOrPartition) || errors.Is(err, errNoMatch)) {
		return nil, fault.Unavailable("missing_topic", err)
	}
	if len(inputs) > 0 {
		r.started.Store(true)
	}
	return inputs, err
}

var errNoMatch = errors.New("no topic that matches --from-pattern can be copied")

func (r *router) find(ctx context.Context) (inputs []string, _ error) {
	from, err := r.describe(ctx, r.from, r.topics.named)
	if err != nil {
		return nil, err
	}
	to, err := r.describe(ctx, r.to, r.topics.namedOutputs())
	if err != nil {
		return nil, fmt.Errorf("the output: %w", err)
	}
	var leftOut []string
	for input, partitions := range from.Partitions {
		output := r.topics.outputOf(input)
		room, exists := to.Partitions[output]
		switch {
		case !r.topics.isInput(input):
		case from.ID == to.ID && r.topics.isInput(output):
			return nil, fault.Fatal("mirror_loop", fmt.Errorf(
				"the input and the output are both in cluster %q, and topic %q is among both, so it would be copied into itself without end", to.ID, output))
		case !exists:
			leftOut = append(leftOut, fmt.Sprintf("%q for %q", output, input))
		case r.keepPartitions && 0 < room && room < partitions:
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
func (r *router) describe(ctx context.Context, cluster *connect.Cluster, required []string) (connect.Metadata, error) {
	metadata, err := cluster.Describe(ctx, required...)
	if err != nil || r.topics.matcher == nil {
		return metadata, err
	}
	all, err := cluster.DescribeAll(ctx)
	maps.Copy(metadata.Partitions, all.Partitions)
	return metadata, err
}
