// Package deadletters is the subcommand "pawl dead-letters".
package deadletters

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"text/tabwriter"
	"time"
	"unicode"

	"github.com/spf13/cobra"

	"github.com/pawl/pawl/cmd/pawl/internal/exit"
	"github.com/pawl/pawl/cmd/pawl/internal/logs"
)

// NewCommand returns the subcommand.
func NewCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "dead-letters",
		Short: "List dead letters, or send them again",
		Args:  cobra.NoArgs,
		RunE:  func(*cobra.Command, []string) error { return exit.Usagef("name a command: list or replay") },
	}
	cmd.AddCommand(newListCommand(), newReplayCommand())
	return cmd
}

func newListCommand() *cobra.Command {
	var in input
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "list (FILE | --from-topic TOPIC --brokers HOSTS)",
		Short: "Show where each dead letter came from, and what was wrong with it",
		Args:  in.takeArguments,
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			in.logger = logs.New(cmd, cmd.ErrOrStderr())
			if in.topic != "" {
				if in.cluster, err = in.connection.Cluster(); err != nil {
					return err
				}
				in.cluster.LogTo(in.logger)
			}
			if asJSON {
				lines := json.NewEncoder(cmd.OutOrStdout())
				return in.list(cmd.Context(), func(e entry) error { return lines.Encode(e.Letter) })
			}
			table := tabwriter.NewWriter(cmd.OutOrStdout(), 0, 0, 2, ' ', 0)
			fmt.Fprintln(table, "LETTER\tTIME\tSTREAM\tFROM\tTOPIC\tBYTES\tERROR")
			err = in.list(cmd.Context(), func(e entry) error {
				_, err := fmt.Fprintf(table, "%v\t%s\t%s\t%s\t%s\t%d\t%s\n", e.place, e.Time.UTC().Format(time.RFC3339),
					cell(e.Stream), cell(e.At), cell(e.Record.Topic), len(e.Record.Key)+len(e.Record.Value), cell(e.Error))
				return err
			})
			return errors.Join(err, table.Flush())
		},
	}
	cmd.Flags().SortFlags = false
	cmd.Flags().BoolVar(&asJSON, "json", false, "print the letters whole, with their records, as the lines of a dead-letter file")
	in.register(cmd)
	return cmd
}

// list is read from the start, with a warning in place of each record that is no letter.
func (in *input) list(ctx context.Context, fn func(entry) error) error {
	return in.read(ctx, "", func(e entry) error {
		switch {
		case in.leavesOut(e):
		case e.foreign == nil:
			return fn(e)
		default:
			in.logger.Warn("passed over a record", "at", e.place.String(), "error", e.foreign.Error())
		}
		return nil
	})
}

// cell keeps a text from breaking the table or controlling the terminal.
func cell(text string) string {
	return cmp.Or(strings.Map(func(r rune) rune {
		if !unicode.IsPrint(r) {
			return '?'
		}
		return r
	}, text), "-")
}
