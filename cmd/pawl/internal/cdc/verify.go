package cdc

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/pawl/pawl/checkpoint"
	"github.com/pawl/pawl/cmd/pawl/internal/exit"
	"github.com/pawl/pawl/cmd/pawl/internal/logs"
	"github.com/pawl/pawl/cmd/pawl/internal/run"
	"github.com/pawl/pawl/cmd/pawl/internal/state"
	"github.com/pawl/pawl/pipeline/pgsource"
	"github.com/pawl/pawl/pipeline/pgsource/pgtopics"
)

type verifyFlags struct {
	flags
	repair   bool
	patience time.Duration
}

// NewVerifyCommand returns "pawl verify cdc".
func NewVerifyCommand() *cobra.Command {
	var f verifyFlags
	cmd := &cobra.Command{
		Use:   "cdc --postgres URL --topic-prefix PREFIX --brokers HOSTS",
		Short: "Check that each table's topic, replayed, gives the table",
		Long: `Check that each table's topic, replayed, gives the table.

Give it the flags of the stream. While that runs, the tables may be written; if it
is stopped, what it has yet to send counts as a difference. For each table it
counts the rows, and these keys:

  MISSING   the table has the row, and the topic lacks it
  STALE     the key's latest record differs from the row
  EXTRA     the topic has a row that the table lacks
  CHANGING  written during the comparison, and so not compared
  UNKNOWN   cannot be judged, as after retention; a note says why

Exit status: 0 no table differs; 2 usage; 3 a table differs or is out of sync, even
with --repair, or it could not check.`,
		Example: `  pawl verify cdc --postgres postgres://app@localhost/shop --topic-prefix shop --brokers localhost:9092 --repair`,
		Args:    cobra.NoArgs,
		RunE:    func(cmd *cobra.Command, _ []string) error { return f.verify(cmd) },
	}
	// The stream's other flags are taken too, so that its command line can be used as it is.
	f.registerRunning(cmd)
	set := cmd.Flags()
	set.VisitAll(func(flag *pflag.Flag) { flag.Hidden = true })
	f.register(cmd)
	set.BoolVar(&f.repair, "repair", false, "ask the stream to mend the topics that differ")
	set.DurationVar(&f.patience, "timeout", 5*time.Minute, "how long to wait for a stream that stores no checkpoint")
	f.connection.Register(cmd, "")
	return cmd
}

func (f *verifyFlags) verify(cmd *cobra.Command) error {
	switch err := f.sourceFlags.check(); {
	case err != nil:
		return err
	case f.embedded || !f.connection.Given():
		return exit.Usagef("say where the topics are: --brokers HOST:PORT; a stream with --embedded logs its broker's address")
	case f.patience <= 0:
		return exit.Usagef("--timeout must be positive")
	}
	ctx, logger := cmd.Context(), logs.New(cmd, cmd.ErrOrStderr())
	format, err := f.newFormat(logger)
	if err != nil {
		return err
	}
	cluster, err := f.connection.Cluster()
	if err != nil {
		return err
	}
	cluster.LogTo(logger)
	if _, err := cluster.Identify(ctx); err != nil { // it explains a wrong port or TLS setting
		return err
	}
	topics, closeTopics, err := pgtopics.New(cluster.ClientOptions()...)
	if err != nil {
		return err
	}
	defer closeTopics()
	store, closeStore, err := state.Connect(ctx, f.state)
	if err != nil {
		return err
	}
	defer closeStore() //nolint:errcheck // nothing was written

	comparisons, err := pgsource.Verify(ctx, f.config, format, topics, f.position(checkpoint.NewRegistry(store)), f.sourceOptions(logger)...)
	printComparisons(cmd.OutOrStdout(), comparisons)
	if err != nil {
		return err
	}
	return f.conclude(ctx, comparisons)
}

// position returns a function for the stream's checkpoint. It fails once it has been polled for too
// long without a change, since nothing else would end the wait for a stream that is stuck.
func (f *verifyFlags) position(registry *checkpoint.Registry) func(context.Context) (string, error) {
	const longestPoll = 5 * time.Second
	var last string
	var since, askedAt time.Time
	return func(ctx context.Context) (string, error) {
		info, err := registry.Get(ctx, f.stream)
		if err == nil {
			err = f.checkOwn(info)
		}
		if err != nil && !errors.Is(err, checkpoint.ErrNotFound) {
			return "", err
		}
		if info.Position != last || time.Since(askedAt) > longestPoll {
			last, since = info.Position, time.Now()
		}
		if askedAt = time.Now(); askedAt.Sub(since) > f.patience {
			return "", fmt.Errorf("stream %s has stored no checkpoint for %v; see to that, or give --state its store", f.stream, f.patience)
		}
		return info.Position, nil
	}
}

func differs(c pgsource.Comparison) bool { return c.Missing+c.Stale+c.Extra > 0 }

func printComparisons(w io.Writer, comparisons []pgsource.Comparison) {
	if len(comparisons) == 0 {
		return
	}
	var notes strings.Builder
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "TABLE\tROWS\tMISSING\tSTALE\tEXTRA\tCHANGING\tUNKNOWN\tRESULT")
	for _, c := range comparisons {
		name, result := c.Table.String(), "ok"
		switch {
		case c.OutOfSync != "":
			result = "out of sync"
			fmt.Fprintf(&notes, "%s is out of sync: %s\n", name, c.OutOfSync)
		case differs(c):
			result = "differs"
		case c.Unknown > 0 || len(c.Notes) > 0:
			result = "see below"
		}
		fmt.Fprintf(table, "%s\t%d\t%d\t%d\t%d\t%d\t%d\t%s\n", name, c.Rows, c.Missing, c.Stale, c.Extra, c.Changing, c.Unknown, result)
		for _, note := range c.Notes {
			fmt.Fprintf(&notes, "%s: %s\n", name, note)
		}
	}
	_ = table.Flush() // the exit status still tells
	fmt.Fprint(w, notes.String())
}

// conclude asks for the repairs, if they are wanted, and returns an error unless every table is right.
func (f *verifyFlags) conclude(ctx context.Context, comparisons []pgsource.Comparison) error {
	var differing []pgsource.TableName
	var outOfSync int64
	for _, c := range comparisons {
		if differs(c) {
			differing = append(differing, c.Table)
		}
		if c.OutOfSync != "" {
			outOfSync++
		}
	}
	var findings []string
	if len(differing) > 0 {
		next := "pass --repair to have the stream mend that"
		if f.repair {
			if err := pgsource.RequestRepair(ctx, f.config, differing, f.options()...); err != nil {
				return fmt.Errorf("--repair: %w", err)
			}
			next = "the stream has been asked to mend that, so verify again"
		}
		findings = append(findings, fmt.Sprintf("found differences in %s; %s", run.CountOf(int64(len(differing)), "table"), next))
	}
	if outOfSync > 0 {
		findings = append(findings, fmt.Sprintf("the stream reports %s out of sync", run.CountOf(outOfSync, "table")))
	}
	if len(findings) == 0 {
		return nil
	}
	return errors.New(strings.Join(findings, "; "))
}
