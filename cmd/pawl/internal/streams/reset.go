package streams

import (
	"cmp"
	"context"
	"fmt"
	"regexp"

	"github.com/spf13/cobra"

	"github.com/pawl/pawl/checkpoint"
	"github.com/pawl/pawl/cmd/pawl/internal/exit"
	"github.com/pawl/pawl/internal/tail"
	"github.com/pawl/pawl/pipeline/filesource"
)

// resetFlags are the flags of "pawl streams reset".
type resetFlags struct {
	rebind        checkpoint.Stream // the identities that are to change
	position      string
	line          int64
	lineGiven     bool
	keepPosition  bool
	dryRun, force bool
}

func (f *streamsFlags) resetCommand() *cobra.Command {
	var r resetFlags
	cmd := &cobra.Command{
		Use:   "reset ID",
		Short: "Move a stream back to the beginning, or to a position, and fence its writer",
		Long: `Move a stream back to the beginning, or to a position, and fence its writer.

Records before the position will not be sent. --kind, --source and --destination
bind the stream to another source or destination in the same step. The command
prints what it has replaced, so that you can put that back. A file that is
reset to its beginning or to a line leaves out the rotated files beside it.

` + destinationHelp,
		Example: `  pawl streams reset orders
  pawl streams reset orders --line 51 --dry-run
  pawl streams reset orders --source /new/place/orders.jsonl --keep-position`,
		Args:   cobra.ExactArgs(1),
		PreRun: func(cmd *cobra.Command, _ []string) { r.lineGiven = cmd.Flags().Changed("line") },
		RunE:   f.run(r.reset),
	}
	flags := cmd.Flags()
	flags.StringVar(&r.position, "position", "", "the `position` to resume from (default: the beginning)")
	flags.Int64Var(&r.line, "line", 0, "for a file: the `number` of the first line to send, from 1")
	flags.BoolVar(&r.keepPosition, "keep-position", false, "stay at the stored position")
	flags.StringVar(&r.rebind.Kind, "kind", "", "a new `kind` of source")
	flags.StringVar(&r.rebind.Source, "source", "", "a new source `identity`; for a file, its path")
	flags.StringVar(&r.rebind.Destination, "destination", "", "a new destination `identity`")
	flags.BoolVar(&r.dryRun, "dry-run", false, "show what would change, and change nothing")
	flags.BoolVar(&r.force, "force", false, "store a position or destination that does not suit the stream's kind")
	cmd.MarkFlagsMutuallyExclusive("position", "line", "keep-position")
	return cmd
}

func (r *resetFlags) reset(ctx context.Context, c streamsCall) error {
	before, err := c.registry.Get(ctx, c.id)
	if err != nil {
		return err
	}
	after, err := r.plan(ctx, before)
	if err != nil {
		return err
	}
	if !r.dryRun {
		if err := c.registry.Reset(ctx, after.Stream, after.Position); err != nil {
			return err
		}
		if after, err = c.registry.Get(ctx, c.id); err != nil {
			return err
		}
	}
	return c.out.reset(before, after, r.dryRun)
}

// plan returns what the flags make of a stream.
func (r *resetFlags) plan(ctx context.Context, before checkpoint.Info) (after checkpoint.Info, err error) {
	after = before
	s := &after.Stream
	s.Kind, s.Destination = cmp.Or(r.rebind.Kind, s.Kind), cmp.Or(r.rebind.Destination, s.Destination)
	source, err := sourceIdentity(s.Kind, r.rebind.Source)
	if err != nil {
		return after, err
	}
	s.Source = cmp.Or(source, s.Source)

	switch {
	case r.keepPosition:
		// A running writer may get further before it is fenced, which costs duplicates and loses nothing.
	case !r.lineGiven:
		after.Position = r.position
	case s.Kind != filesource.Kind:
		return after, exit.Usagef("--line is for a stream of the kind %s, and this one's is %q", filesource.Kind, s.Kind)
	case r.line < 1:
		return after, exit.Usagef("--line counts from 1")
	default:
		if after.Position, err = tail.Before(ctx, s.Source, r.line); err != nil {
			return after, exit.Usagef("--line: %w", err)
		}
	}
	if !r.force {
		err = cmp.Or(checkDestination(before, r.rebind.Destination), checkPosition(before, after))
	}
	return after, err
}

// commandDestination is the form in which this command's streams name their destination.
var commandDestination = regexp.MustCompile(`^kafka:[^/]+/[^/\s]+$`)

// checkDestination refuses a destination under which no subcommand would open the stream. A program
// names its destinations as it likes, so only a stream that has the command's form must keep it.
func checkDestination(before checkpoint.Info, destination string) error {
	if destination == "" || !commandDestination.MatchString(before.Stream.Destination) || commandDestination.MatchString(destination) {
		return nil
	}
	return exit.Usagef("--destination must have the form kafka:CLUSTER_ID/TOPIC, like the stream's %s; nothing was changed (--force stores it anyway)",
		printableText(before.Stream.Destination))
}

// checkPosition refuses a position that the stream's source could not read. A program may give its
// own source any kind, so the kind counts only if the stream is known to be one of pawl's.
func checkPosition(before, after checkpoint.Info) error {
	if after.Position == "" || after.Position == before.Position && after.Stream.Kind == before.Stream.Kind {
		return nil
	}
	fromCommand := commandDestination.MatchString(before.Stream.Destination)
	var problem string
	switch after.Stream.Kind {
	case filesource.Kind:
		if (fromCommand || isFilePosition(before.Position)) && !isFilePosition(after.Position) {
			problem = "that is not a file's position, such as a pawl-position header holds; to go by a line's number, give --line"
		}
	case "postgres", "dead_letters":
		if fromCommand {
			problem = fmt.Sprintf("a stream of the kind %s takes only a position that it has stored itself", after.Stream.Kind)
		}
	}
	if problem == "" {
		return nil
	}
	return exit.Usagef("%s; nothing was changed (--force stores it anyway)", problem)
}

func isFilePosition(position string) bool {
	_, err := tail.ShortPosition(position)
	return position != "" && err == nil
}
