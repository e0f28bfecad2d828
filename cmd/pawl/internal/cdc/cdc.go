// Package cdc is the subcommand that sends a PostgreSQL database's changes to Kafka.
package cdc

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"path/filepath"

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
	"github.com/pawl/pawl/pipeline/pgsource/pgformat"
)

const snapshotInitial, snapshotNever = "initial", "never"

var formats = map[string]func(prefix string) pgsource.Encoder{
	"debezium": pgformat.Debezium, "debezium-schema": pgformat.DebeziumWithSchema, "plain": pgformat.Plain,
}

type flags struct {
	streamFlags
	connection connect.Flags
	run        run.Flags

	tables, excluded                  nameList
	snapshot, format, outbox          string
	createTopics, truncates, embedded bool
}

// NewCommand returns "pawl cdc".
func NewCommand() *cobra.Command {
	f := flags{run: run.Flags{RestartForever: true}}
	cmd := &cobra.Command{
		Use:   "cdc --postgres URL --topic-prefix PREFIX (--brokers HOSTS | --embedded)",
		Short: "Send a PostgreSQL database's rows and changes to Kafka, as Debezium's events",
		Long: `Send a PostgreSQL database's rows and changes to Kafka, as Debezium's events.

Each table goes to the topic PREFIX.SCHEMA.TABLE: a snapshot of its rows, and
every change in commit order. The server needs wal_level = logical.

The stream's replication slot makes the server keep its log until pawl has read
it. When you no longer want the stream, run "pawl cdc drop".

Exit status: 0 stopped by a signal; 2 usage; 3 terminal failure.`,
		Example: `  pawl cdc --postgres postgres://app@localhost/shop --topic-prefix shop --brokers localhost:9092 --create-topics
  pawl cdc --postgres postgres://app@localhost/shop --outbox outbox --brokers localhost:9092`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := f.check(); err != nil {
				return err
			}
			return f.capture(cmd)
		},
	}
	f.register(cmd)
	set := cmd.Flags()
	set.Var(&f.tables, "tables", "capture only these `TABLES`, as TABLE or SCHEMA.TABLE (default: all, now and later)")
	set.Var(&f.excluded, "exclude-columns", "leave out these `COLUMNS`, as TABLE.COLUMN or SCHEMA.TABLE.COLUMN")
	set.StringVar(&f.snapshot, "snapshot", snapshotInitial, "`WHEN` to send the rows that exist at the start: initial or never")
	set.StringVar(&f.format, "format", "debezium", "`FORMAT` of the records: debezium, debezium-schema or plain")
	set.StringVar(&f.outbox, "outbox", "", "route this `TABLE`'s inserts to outbox.event.AGGREGATETYPE; without --topic-prefix, capture nothing else")
	set.BoolVar(&f.truncates, "send-truncates", false, "send an event for each TRUNCATE, instead of logging it")
	set.BoolVar(&f.createTopics, "create-topics", false, "create missing topics, with the cluster's defaults")
	set.BoolVar(&f.embedded, "embedded", false, "send to a broker inside this process, kept in the state folder")
	f.run.Register(cmd)
	f.connection.Register(cmd, "")
	cmd.AddCommand(newDropCommand(), newSnapshotCommand())
	return cmd
}

func (f *flags) check() error {
	switch {
	case f.prefix == "" && (f.outbox == "" || len(f.tables) > 0):
		return exit.Usagef("--topic-prefix is required, unless only an --outbox is captured")
	case f.embedded && f.connection.Given():
		return exit.Usagef("--embedded goes with none of --brokers, --tls* and --sasl*")
	case !f.embedded && !f.connection.Given():
		return exit.Usagef("say where to send: --brokers HOST:PORT, or --embedded to try it without Kafka")
	case f.embedded && !state.IsFolder(f.state):
		return exit.Usagef("--embedded keeps its broker in the state folder, so --state must be a folder")
	case f.snapshot != snapshotInitial && f.snapshot != snapshotNever:
		return exit.Usagef("--snapshot must be %s or %s", snapshotInitial, snapshotNever)
	case formats[f.format] == nil:
		return exit.Usagef("--format must be debezium, debezium-schema or plain")
	}
	if f.prefix == "" && f.slot == "" {
		f.slot = slotFor("outbox")
	}
	if err := f.resolve(); err != nil {
		return err
	}
	return f.run.Check()
}

func (f *flags) capture(cmd *cobra.Command) (err error) {
	topics := &topics{create: f.createTopics || f.embedded, known: map[string]bool{}}
	if !f.embedded {
		if topics.cluster, err = f.connection.Cluster(); err != nil {
			return err
		}
	}
	r := f.run.Start(cmd)
	defer r.Stop()
	topics.logger = r.Logger.With("stream", f.stream)

	job := run.Job{ID: f.stream, Topic: f.prefix + ".*", Endless: true}
	if f.prefix == "" {
		job.Topic = "outbox.event.*"
	}
	if job.Source, err = f.newSource(topics, topics.logger); err != nil {
		return exit.Usagef("%w", err)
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
		topics.cluster, topics.configs = broker.Cluster, embeddedTopicConfigs(f.run.MaxRecordBytes)
		topics.logger.Info("the embedded broker is listening", "address", broker.Cluster.Brokers[0])
	}
	job.Store, job.Destination = store, r.Destination(topics.cluster, "")
	if !f.embedded && f.prefix != "" {
		job.Destination.Check = func(ctx context.Context) error { return f.checkWritable(ctx, topics.cluster) }
	}

	if _, err = r.Supervise(job); errors.Is(err, pgsource.ErrGap) {
		return fmt.Errorf("%w\n%s", err, f.gapAdvice())
	}
	return err
}

// checkWritable keeps a process that could not deliver from taking the stream from one that can.
func (f *flags) checkWritable(ctx context.Context, cluster *connect.Cluster) error {
	tables, err := pgsource.Tables(ctx, f.config, append(f.options(), pgsource.WithTables(f.tables...))...)
	if err != nil {
		return fault.WithCode(pawl.CodeSourceFailed, err)
	}
	all, err := cluster.DescribeAll(ctx)
	if err != nil {
		return err
	}
	var existing []string // the source's start sees to the others
	for _, table := range tables {
		if topic := pgformat.Topic(f.prefix, table); all.Partitions[topic] > 0 {
			existing = append(existing, topic)
		}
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
	return fmt.Sprintf("To start again with a new snapshot, which cannot tell of rows deleted meanwhile, %s: pawl cdc drop %s", steps, f.arguments())
}

func (f *flags) newSource(topics *topics, logger *slog.Logger) (_ pipeline.Source, err error) {
	var encode pgsource.Encoder
	if f.prefix != "" {
		encode = formats[f.format](f.prefix)
	}
	var outbox *pgformat.Outbox
	tables := f.tables
	if f.outbox != "" {
		if outbox, err = pgformat.NewOutbox(f.outbox, encode, logger); err != nil {
			return pipeline.Source{}, fmt.Errorf("--outbox: %w", err)
		}
		if encode = outbox.Encode; f.prefix == "" || len(tables) > 0 {
			tables = append(tables, f.outbox)
		}
	}
	options := append(f.options(), pgsource.WithLogger(logger), pgsource.WithTables(tables...), pgsource.WithoutColumns(f.excluded...),
		pgsource.WithStartHook(func(ctx context.Context, tables []*pgsource.Table) error {
			names, err := f.topicsOf(tables, outbox)
			if err != nil {
				return err
			}
			return topics.ensure(ctx, names...)
		}))
	if f.snapshot == snapshotNever {
		options = append(options, pgsource.WithoutSnapshot())
	}
	if f.truncates {
		options = append(options, pgsource.WithTruncates())
	}
	return pgsource.New(f.config, topics.guard(encode), options...)
}

// topicsOf returns the topics of the tables, and checks the outbox among them.
func (f *flags) topicsOf(tables []*pgsource.Table, outbox *pgformat.Outbox) (names []string, err error) {
	for _, t := range tables {
		routed := false
		if outbox != nil {
			if routed, err = outbox.Routes(t); err != nil {
				return nil, err
			}
		}
		if !routed {
			names = append(names, pgformat.Topic(f.prefix, t.TableName))
		}
	}
	if outbox != nil && len(names) == len(tables) {
		return nil, noOutboxError(f.outbox)
	}
	return names, nil
}
