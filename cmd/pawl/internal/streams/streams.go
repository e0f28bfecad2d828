// Package streams is the subcommand "pawl streams".
package streams

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/pawl/pawl/checkpoint"
	"github.com/pawl/pawl/cmd/pawl/internal/exit"
	"github.com/pawl/pawl/cmd/pawl/internal/logs"
	"github.com/pawl/pawl/cmd/pawl/internal/state"
)

// streamsFlags are the flags that every "pawl streams" command takes.
type streamsFlags struct {
	state string
	json  bool
	keys  bool
}

// streamsCall is one run of a "pawl streams" command.
type streamsCall struct {
	registry *checkpoint.Registry
	out      streamsPrinter
	logger   *slog.Logger
	id       string // the argument, if the command takes one
}

// NewCommand returns the subcommand.
func NewCommand() *cobra.Command {
	flags := new(streamsFlags)
	cmd := &cobra.Command{
		Use:   "streams",
		Short: "List, inspect, add, reset and remove checkpointed streams",
		Long: `List, inspect, add, reset and remove checkpointed streams.

All of these are safe beside a running relay. Resetting or removing a stream
fences its writer, which then stops with an error.`,
		Args: cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			return exit.Usagef("name a command: list, show, add, reset or remove")
		},
	}
	cmd.PersistentFlags().StringVar(&flags.state, "state", state.Default(), "where checkpoints are kept: a `folder` or a postgres:// URL")
	cmd.PersistentFlags().BoolVar(&flags.json, "json", false, "print JSON")
	cmd.PersistentFlags().BoolVar(&flags.keys, "show-keys", false, "print the whole position of a PostgreSQL stream, which can hold a row's key")
	cmd.AddCommand(flags.listCommand(), flags.showCommand(), flags.addCommand(), flags.resetCommand(), flags.removeCommand())
	return cmd
}

// run opens the store around action.
func (f *streamsFlags) run(action func(context.Context, streamsCall) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		store, closeStore, err := state.Connect(cmd.Context(), f.state)
		if err != nil {
			return err
		}
		call := streamsCall{registry: checkpoint.NewRegistry(store), out: streamsPrinter{cmd.OutOrStdout(), f.json, f.keys}, logger: logs.New(cmd, cmd.ErrOrStderr())}
		if len(args) > 0 {
			call.id = args[0]
		}
		err = errors.Join(action(cmd.Context(), call), closeStore())
		switch {
		case errors.Is(err, checkpoint.ErrInvalid):
			return exit.Usagef("%w", err)
		case errors.Is(err, checkpoint.ErrNotFound) && !state.IsDatabaseURL(f.state):
			return fmt.Errorf("%w (--state %s)", err, f.state)
		}
		return err
	}
}

func (c streamsCall) show(ctx context.Context) error {
	info, err := c.registry.Get(ctx, c.id)
	if err != nil {
		return err
	}
	return c.out.one(c.out.shown(info))
}

func (f *streamsFlags) listCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "list",
		Short: "List every stream with its source, position, epoch and age",
		Long: `List every stream with its source, position, epoch and age.

The age is the time since the position was stored. The table shortens long
positions; "show" and --json print them whole, except that a PostgreSQL stream's
needs --show-keys. If a stream cannot be read, the others are still listed, and
the exit status is 3.

With --json a stream has id, kind, source, destination, position, epoch,
updated_at and age_seconds. One that cannot be read has id and error.`,
		Args: cobra.NoArgs,
		RunE: f.run(func(ctx context.Context, c streamsCall) error {
			infos, err := c.registry.List(ctx)
			if err != nil {
				return err
			}
			if _, err := os.Stat(f.state); state.IsFolder(f.state) && errors.Is(err, fs.ErrNotExist) {
				folder, _ := filepath.Abs(f.state)
				c.logger.Warn("the state folder does not exist; give --state, or run from the relay's working folder", "folder", folder)
			}
			errs := []error{c.out.list(infos)}
			for _, info := range infos {
				errs = append(errs, info.Err)
			}
			return errors.Join(errs...)
		}),
	}
}

func (f *streamsFlags) showCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "show ID",
		Short: "Print all that is stored about one stream",
		Args:  cobra.ExactArgs(1),
		RunE:  f.run(func(ctx context.Context, c streamsCall) error { return c.show(ctx) }),
	}
}

func (f *streamsFlags) addCommand() *cobra.Command {
	var stream checkpoint.Stream
	var position string
	cmd := &cobra.Command{
		Use:   "add ID --source SOURCE --destination DESTINATION",
		Short: "Register a stream before its first run",
		Long: `Register a stream before its first run.

A relay adds its own stream, so this is for reserving an id or for starting at a
position. Whoever opens the stream must name the same kind, source and
destination.

` + destinationHelp,
		Args: cobra.ExactArgs(1),
		RunE: f.run(func(ctx context.Context, c streamsCall) (err error) {
			if stream.Kind == "" || stream.Source == "" || stream.Destination == "" {
				return exit.Usagef("add needs a --source and a --destination, and --kind may not be empty")
			}
			stream.ID = c.id
			if stream.Source, err = sourceIdentity(stream.Kind, stream.Source); err != nil {
				return err
			}
			if err := c.registry.Add(ctx, stream, position); err != nil {
				return err
			}
			return c.show(ctx)
		}),
	}
	cmd.Flags().StringVar(&stream.Kind, "kind", "file", "the `kind` of source")
	cmd.Flags().StringVar(&stream.Source, "source", "", "the source's `identity`; for a file, its path")
	cmd.Flags().StringVar(&stream.Destination, "destination", "", "the destination's `identity`")
	cmd.Flags().StringVar(&position, "position", "", "the `position` to start from (default: the beginning)")
	return cmd
}

func (f *streamsFlags) removeCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "remove ID",
		Short: "Forget a stream, even a damaged one, and fence its writer",
		Args:  cobra.ExactArgs(1),
		RunE: f.run(func(ctx context.Context, c streamsCall) error {
			if err := c.registry.Remove(ctx, c.id); err != nil {
				return err
			}
			return c.out.removed(c.id)
		}),
	}
}

const destinationHelp = `For "pawl relay", the kind is file, the source is the file's path, and the
destination is kafka:CLUSTER_ID/TOPIC. "pawl streams show" prints them for a
stream that a relay has opened.`

// sourceIdentity turns --source into the identity under which the source
// opens its stream. A file's is its absolute path.
func sourceIdentity(kind, source string) (string, error) {
	if kind != "file" || source == "" {
		return source, nil
	}
	return filepath.Abs(source)
}
