package mirror

import (
	"github.com/spf13/cobra"

	"github.com/pawl/pawl/cmd/pawl/internal/connect"
	"github.com/pawl/pawl/cmd/pawl/internal/exit"
)

const routeUsage = "--brokers HOSTS (--from-topic TOPIC... | --from-pattern REGEXP) --topic TOPIC --group GROUP"

// route has the flags that identify a mirror: its clusters, its topics and its group.
type route struct {
	from, to connect.Flags
	topics   topicFlags
	group    string
}

func (f *route) registerTopics(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.StringSliceVar(&f.topics.named, "from-topic", nil, "`TOPIC` to read; repeat it for several")
	flags.StringVar(&f.topics.pattern, "from-pattern", "", "read every topic whose whole name matches this `REGEXP`")
	flags.StringVar(&f.topics.output, "topic", "", "`TOPIC` that the copies go to, in which "+inputName+" stands for the input's name")
	flags.StringVar(&f.group, "group", "", "consumer `GROUP` whose offsets are the checkpoint")
}

func (f *route) registerClusters(cmd *cobra.Command) {
	f.from.Register(cmd, "")
	f.to.Register(cmd, "to-")
}

func (f *route) check() error {
	if err := f.topics.check(!f.to.Given()); err != nil {
		return err
	}
	if f.group == "" {
		return exit.Usagef("--group is required")
	}
	return nil
}

// clusters returns the same one twice unless a --to-* flag is given.
func (f *route) clusters() (from, to *connect.Cluster, err error) {
	if from, err = f.from.Cluster(); err != nil || !f.to.Given() {
		return from, from, err
	}
	to, err = f.to.Cluster()
	return from, to, err
}
