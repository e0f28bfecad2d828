// Package cdc has the subcommands that send a PostgreSQL database's changes to Kafka, and verify them.
package cdc

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"sync"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/cmd/pawl/internal/connect"
	"github.com/pawl/pawl/cmd/pawl/internal/embedded"
	"github.com/pawl/pawl/cmd/pawl/internal/exit"
	"github.com/pawl/pawl/cmd/pawl/internal/run"
	"github.com/pawl/pawl/cmd/pawl/internal/state"
	"github.com/pawl/pawl/internal/fault"
	"github.com/pawl/pawl/pipeline"
	"github.com/pawl/pawl/pipeline/pgsource"
	"github.com/pawl/pawl/pipeline/pgsource/pgtopics"
)

type flags struct {
	sourceFlags
	creation   creationFlags
	connection connect.Flags
	run        run.Flags
	embedded   bool
	checkOnly  bool
}

// NewCommand returns "pawl cdc".
func NewCommand() *cobra.Command {
	var f flags
	cmd := &cobra.Command{
		Use:   "cdc --postgres URL --topic-prefix PREFIX (--brokers HOSTS | --embedded)",
		Short: "Send a PostgreSQL database's rows and changes to Kafka, as Debezium's events",
		Long: `Send a PostgreSQL database's rows and changes to Kafka, as Debezium's events.

Each table goes to the topic PREFIX.SCHEMA.TABLE: a snapshot of its rows, and
every change in commit order. The server needs wal_level = logical.

Each key's latest record is the table's row, also after a TRUNCATE or a
migration. For that pawl reads its topics back, so its Kafka user needs Read on
them. A table for which it cannot be so is reported as out of sync.
"pawl verify cdc" compares the topics with the tables.

The stream's replication slot makes the server keep its log until pawl has read
it. When you no longer want the stream, run "pawl cdc drop".

Exit status: 0 stopped by a signal, or done with snapshot.mode=initial_only; 2 usage; 3 terminal failure.`,
		Example: `  pawl cdc --postgres postgres://app@localhost/shop --topic-prefix shop --brokers localhost:9092 --create-topics
  pawl cdc --postgres postgres://app@localhost/shop --outbox outbox --brokers localhost:9092
  pawl cdc --connector-config shop.json --brokers localhost:9092`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := f.check(); err != nil {
				return err
			}
			if f.checkOnly {
				return f.report(cmd.Context(), cmd.OutOrStdout())
			}
			return f.capture(cmd)
		},
	}
	f.register(cmd)
	cmd.Flags().BoolVar(&f.checkOnly, "check", false, "print what would become of each table, and change nothing")
	f.registerRunning(cmd)
	f.connection.Register(cmd, "")
	cmd.AddCommand(newDropCommand(), newSnapshotCommand(), newAcceptCommand())
	return cmd
}

// registerRunning adds the flags that only a running stream needs.
func (f *flags) registerRunning(cmd *cobra.Command) {
	f.creation.register(cmd)
	cmd.Flags().BoolVar(&f.embedded, "embedded", false, "send to a broker inside this process, kept in the state folder")
	f.run.RestartForever = true
	f.run.Register(cmd)
}

func (f *flags) check() error {
	switch err := f.sourceFlags.check(); {
	case err != nil || f.checkOnly:
		return err
	case f.embedded && f.connection.Given():
		return exit.Usagef("--embedded goes with none of --brokers, --tls* and --sasl*")
	case !f.embedded && !f.connection.Given():
		return exit.Usagef("say where to send: --brokers HOST:PORT, or --embedded to try it without Kafka")
	case f.embedded && !state.IsFolder(f.state):
		return exit.Usagef("--embedded keeps its broker in the state folder, so --state must be a folder")
	}
	if f.connector != nil && !f.given("max-record-bytes") {
		f.run.AllowRecordsOf(f.connector.MaxRecordBytes)
	}
	f.run.PlacedRecords = f.connector != nil && f.connector.Places
	if f.connector != nil && f.connector.Creation != nil {
		f.creation.create, f.creation.ofFile = f.creation.create || !f.given("create-topics"), f.connector.Creation
	}
	f.creation.create = f.creation.create || f.embedded
	return cmp.Or(f.creation.check(), f.run.Check())
}

func (f *flags) capture(cmd *cobra.Command) (err error) {
	topics := &topics{creationFlags: f.creation, keepAll: f.truncates || f.embedded, known: map[string]bool{}}
	if !f.embedded {
		if topics.cluster, err = f.connection.Cluster(); err != nil {
			return err
		}
	}
	r := f.run.Start(cmd)
	defer r.Stop()
	topics.logger = r.Logger.With("stream", f.stream)
	f.logConnector(topics.logger)

	job := run.Job{ID: f.stream, Topic: f.prefix + ".*", Endless: f.connector == nil || !f.connector.SnapshotOnly}
	if f.prefix == "" {
		job.Topic = "outbox.event.*"
	}
	store, closeStore, err := state.Open(r.Context, f.state)
	if err != nil {
		return err
	}
	defer closeStore() //nolint:errcheck // every checkpoint was durable when it was stored
	if f.embedded {
		broker, err := embedded.Start(filepath.Join(f.state, "broker"), "", f.run.MaxRecordBytes, r.Logger)
		if err != nil {
			return fmt.Errorf("--embedded: %w", err)
		}
		defer broker.Close()
		topics.cluster = broker.Cluster
		topics.allowRecordsOf(f.run.MaxRecordBytes)
		topics.logger.Info("the embedded broker is listening", "address", broker.Cluster.Brokers[0])
	}
	readBack, closeTopics, err := pgtopics.New(topics.cluster.ClientOptions()...)
	if err != nil {
		return err
	}
	defer closeTopics()
	topics.reader = readBack
	if job.Source, err = f.newSource(topics); err != nil {
		return err
	}
	job.Store, job.Destination = store, r.Destination(topics.cluster, "")
	job.Destination.Check = func(ctx context.Context) error { return f.checkTables(ctx, topics.cluster) }

	if _, err = r.Supervise(job); errors.Is(err, pgsource.ErrGap) {
		return fmt.Errorf("%w\n%s", err, f.gapAdvice())
	}
	if err == nil && !job.Endless { // the checkpoint stays, so that another start sends nothing
		_, err = pgsource.Drop(r.Context, f.config, f.options()...)
	}
	return err
}

func (f *flags) newSource(topics *topics) (pipeline.Source, error) {
	format, err := f.newFormat(topics.logger)
	if err != nil {
		return pipeline.Source{}, err
	}
	format.Encode = topics.guard(format.Encode)
	warnOnce := sync.OnceFunc(func() {
		if f.filter != nil && len(f.filter.unmatched()) > 0 {
			topics.logger.Warn("these patterns match no table now; check their spelling", "patterns", f.filter.unmatched())
		}
	})
	hook := pgsource.WithTableHook(func(ctx context.Context, tables []*pgsource.Table) error {
		warnOnce()
		return topics.ensureFor(ctx, tables, format.Route)
	})
	return pgsource.NewWithRepair(f.config, format, topics.reader, append(f.sourceOptions(topics.logger), hook)...)
}

// checkTables keeps a process that could not deliver from taking the stream from one that can.
func (f *flags) checkTables(ctx context.Context, cluster *connect.Cluster) error {
	format, err := f.newFormat(quiet)
	if err != nil {
		return err
	}
	found, err := pgsource.Inspect(ctx, f.config, pgsource.Format{}, f.sourceOptions(quiet)...)
	if err == nil && f.connector != nil {
		err = f.startConnector(ctx, found)
	}
	if err != nil {
		return fault.WithCode(pawl.CodeSourceFailed, err)
	}
	all, err := cluster.DescribeAll(ctx)
	if err != nil {
		return err
	}
	var existing []string // the source's start sees to the others
	hasOutbox := false
	for _, table := range found.Tables {
		route, _ := format.Route(table) // and it reports a table that the format refuses
		if hasOutbox = hasOutbox || route.Events; all.Partitions[route.Topic] > 0 {
			existing = append(existing, route.Topic)
		}
	}
	if f.outbox != "" && !hasOutbox {
		return fault.WithCode(pawl.CodeSourceFailed, noOutboxError(f.outbox))
	}
	metadata, err := cluster.Describe(ctx, existing...)
	if errors.Is(err, kerr.UnknownTopicOrPartition) {
		err = nil // another broker has answered, which has yet to hear of it
	}
	return cmp.Or(err, metadata.CheckWritable())
}

// gapAdvice says how to go on after a gap. Only a snapshot sends what was written in it.
func (f *flags) gapAdvice() string {
	steps := "first run"
	if f.snapshot == snapshotNever {
		steps = "leave out --snapshot never, and first run"
	}
	return fmt.Sprintf("To start again with a new snapshot, which also deletes from the topics the rows that are gone, %s: pawl cdc drop %s", steps, f.arguments())
}
