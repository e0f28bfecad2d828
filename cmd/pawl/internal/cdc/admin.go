package cdc

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/spf13/cobra"

	"github.com/pawl/pawl/checkpoint"
	"github.com/pawl/pawl/cmd/pawl/internal/exit"
	"github.com/pawl/pawl/cmd/pawl/internal/state"
	"github.com/pawl/pawl/pipeline/pgsource"
)

func newDropCommand() *cobra.Command {
	var f streamFlags
	cmd := &cobra.Command{
		Use:   "drop --postgres URL (--topic-prefix PREFIX | --slot NAME)",
		Short: "Retire a stream: drop its slot and publication, and remove its checkpoint",
		Long: `Retire a stream: drop its slot and publication, and remove its checkpoint.

Changes that the stream has not yet sent are given up. The topics stay, and so
does a publication that pawl did not create. A stream is refused while any of its
processes runs, even one that is waiting to restart or standing by.`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := f.resolve(); err != nil {
				return err
			}
			return f.drop(cmd)
		},
	}
	f.register(cmd)
	return cmd
}

// drop removes the checkpoint last: while that exists, a missing slot stops the stream.
func (f *streamFlags) drop(cmd *cobra.Command) error {
	ctx := cmd.Context()
	store, closeStore, err := state.Open(ctx, f.state)
	if err != nil {
		return err
	}
	defer closeStore() //nolint:errcheck // the removal was durable when it returned
	registry := checkpoint.NewRegistry(store)
	info, err := registry.Get(ctx, f.stream)
	stored := !errors.Is(err, checkpoint.ErrNotFound)
	switch {
	case stored && err != nil && !errors.Is(err, checkpoint.ErrCorrupt):
		return err
	case err == nil && f.checkOwn(info) != nil:
		return fmt.Errorf("%w; nothing was dropped", f.checkOwn(info))
	}
	dropped, err := pgsource.Drop(ctx, f.config, f.options()...)
	if err == nil && stored {
		err = registry.Remove(ctx, f.stream)
	}
	if err == nil && !stored && dropped == (pgsource.Dropped{}) {
		return fmt.Errorf("there is no slot %s, no publication of pawl's for it, and no checkpoint %s", f.slot, f.stream)
	}
	outcome := map[bool]string{true: "dropped", false: "none dropped"}
	fmt.Fprintf(cmd.OutOrStdout(), "slot %s: %s\npublication: %s\ncheckpoint %s: %s\n",
		f.slot, outcome[dropped.Slot], outcome[dropped.Publication], f.stream, outcome[stored && err == nil])
	return err
}

func newSnapshotCommand() *cobra.Command {
	return newRequestCommand("snapshot", "Ask a stream to send the rows of some tables again", "", "for a snapshot of", pgsource.RequestSnapshot)
}

func newAcceptCommand() *cobra.Command {
	return newRequestCommand("accept", "Accept that the topics of some tables are out of sync", `
The stream stops reporting the tables, so /readyz and the alert recover. Their
topics are not mended.
`, "to accept the state of", pgsource.Accept)
}

// newRequestCommand returns a command that asks something of the running stream.
func newRequestCommand(name, short, more, asked string, request func(context.Context, *pgx.ConnConfig, []string, ...pgsource.Option) error) *cobra.Command {
	var f streamFlags
	cmd := &cobra.Command{
		Use:   name + " TABLE... --postgres URL (--topic-prefix PREFIX | --slot NAME)",
		Short: short,
		Long: short + ".\n" + more + `
The request travels through the database's log, so a stream that is stopped
takes it up when it next runs.`,
		RunE: func(cmd *cobra.Command, tables []string) error {
			if len(tables) == 0 {
				return exit.Usagef("name at least one TABLE")
			}
			if err := f.resolve(); err != nil {
				return err
			}
			if err := request(cmd.Context(), f.config, tables, f.options()...); err != nil {
				return err
			}
			fmt.Fprintf(cmd.OutOrStdout(), "asked the stream on slot %s %s %s\n", f.slot, asked, strings.Join(tables, ", "))
			return nil
		},
	}
	f.register(cmd)
	return cmd
}
