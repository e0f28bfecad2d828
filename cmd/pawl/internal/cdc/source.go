package cdc

import (
	"fmt"
	"log/slog"
	"slices"

	"github.com/spf13/cobra"

	"github.com/pawl/pawl/cmd/pawl/internal/connector"
	"github.com/pawl/pawl/cmd/pawl/internal/exit"
	"github.com/pawl/pawl/pipeline/pgsource"
	"github.com/pawl/pawl/pipeline/pgsource/pgformat"
)

const snapshotInitial, snapshotNever = "initial", "never"

var quiet = slog.New(slog.DiscardHandler)

const formatDebezium, formatSchema, formatAvro, formatPlain = "debezium", "debezium-schema", "avro", "plain"

// sourceFlags say which tables a stream captures, and what their records are. "pawl cdc" and
// "pawl verify cdc" must make the same of them.
type sourceFlags struct {
	streamFlags

	tables, excluded, kept, manualRepair                                    nameList
	includeSchemas, excludeSchemas, includeTables, excludeTables            nameList
	snapshot, format, outbox                                                string
	wholePublication, truncates, skipTruncates, manualDeletes, placeholders bool

	registry connector.Registry

	given  func(flag string) bool
	filter *filter // nil if there is none
	avro   pgformat.Converter
}

func (f *sourceFlags) register(cmd *cobra.Command) {
	f.streamFlags.register(cmd)
	set := cmd.Flags()
	f.given = set.Changed
	set.Var(&f.tables, "tables", "capture only these `TABLES`, as TABLE or SCHEMA.TABLE (default: all, now and later)")
	set.Var(&f.includeSchemas, "include-schemas", "capture only the schemas that match these `PATTERNS`, with * and ?")
	set.Var(&f.excludeSchemas, "exclude-schemas", "leave out the schemas that match these `PATTERNS`")
	set.Var(&f.includeTables, "include-tables", "capture only the tables that match these `PATTERNS`, as SCHEMA.TABLE, or TABLE in any schema")
	set.Var(&f.excludeTables, "exclude-tables", "leave out the tables that match these `PATTERNS`")
	set.BoolVar(&f.wholePublication, "whole-publication", false, "capture all that is in a publication which pawl did not create")
	set.Var(&f.excluded, "exclude-columns", "leave out these `COLUMNS`, as TABLE.COLUMN or SCHEMA.TABLE.COLUMN")
	set.Var(&f.kept, "keep-columns", "send these `COLUMNS`, although they could be copies of excluded ones")
	set.StringVar(&f.snapshot, "snapshot", "", "`WHEN` to send the rows that exist at the start: initial (the default) or never")
	set.StringVar(&f.format, "format", "", "`FORMAT` of the records: debezium (the default), debezium-schema, avro or plain")
	set.StringVar(&f.registry.URL, "schema-registry", "", "`URL` of the schema registry, for Avro")
	set.StringVar(&f.registry.Properties, "schema-registry-properties", "", "`FILE` with the registry's credentials and TLS, in the keys of Confluent's client")
	set.StringVar(&f.outbox, "outbox", "", "route this `TABLE`'s inserts to outbox.event.AGGREGATETYPE; without --topic-prefix, capture nothing else")
	set.BoolVar(&f.truncates, "send-truncates", false, "also send an event without a key for each TRUNCATE, which a compacted topic refuses")
	set.BoolVar(&f.skipTruncates, "skip-truncates", false, "keep a truncated table's rows in its topic, instead of deleting them")
	set.Var(&f.manualRepair, "manual-repair", "report these `TABLES` as out of sync, instead of reading them again after a migration")
	set.BoolVar(&f.placeholders, "placeholders", false, "do not fetch what the log lacks: send a placeholder for an unchanged large value, and no generated column")
}

// check refuses bad values, and fills in the defaults.
func (f *sourceFlags) check() (err error) {
	if !slices.Contains([]string{"", formatDebezium, formatSchema, formatAvro, formatPlain}, f.format) {
		return exit.Usagef("--format must be debezium, debezium-schema, avro or plain")
	}
	switch {
	case f.connectorPath != "":
		if err := f.applyConnector(); err != nil {
			return err
		}
	case f.format == formatAvro:
		if f.avro, err = f.registry.Converter(); err != nil {
			return exit.Usagef("%w", err)
		}
	}
	switch {
	case f.registry != (connector.Registry{}) && f.format != formatAvro && (f.connector == nil || !f.connector.Avro):
		return exit.Usagef("--schema-registry and --schema-registry-properties need --format avro")
	case f.prefix == "" && (f.outbox == "" || len(f.tables) > 0):
		return exit.Usagef("--topic-prefix is required, unless only an --outbox is captured")
	case f.snapshot != "" && f.snapshot != snapshotInitial && f.snapshot != snapshotNever:
		return exit.Usagef("--snapshot must be %s or %s", snapshotInitial, snapshotNever)
	}
	if f.filter, err = f.newFilter(); err != nil {
		return err
	}
	if f.prefix == "" && f.slot == "" {
		f.slot = slotFor("outbox")
	}
	if err := f.resolve(); err != nil {
		return err
	}
	format, err := f.newFormat(quiet)
	if err == nil {
		_, err = pgsource.New(f.config, format.Encode, f.sourceOptions(quiet)...) // which reads the names, and connects to nothing
	}
	if err != nil {
		return exit.Usagef("%w", err)
	}
	return nil
}

func (f *sourceFlags) formatConfig(logger *slog.Logger) pgformat.Config {
	config := pgformat.Config{Prefix: f.prefix}
	switch {
	case f.connector != nil:
		config = f.connector.Config
	case f.format == formatSchema:
		config.Key, config.Value = pgformat.JSON(true), pgformat.JSON(true)
	case f.format == formatAvro:
		config.Key, config.Value, config.SchemaNames, config.FieldNames = f.avro, f.avro, pgformat.NamesAvro, pgformat.NamesAvro
	}
	config.Logger = logger
	return config
}

// newFormat returns a format for one user, since its functions keep state.
func (f *sourceFlags) newFormat(logger *slog.Logger) (pgsource.Format, error) {
	var tables *pgsource.Format
	switch {
	case f.prefix == "":
	case f.format == formatPlain:
		tables = new(pgformat.PlainFormat(f.prefix))
	default:
		format, err := pgformat.New(f.formatConfig(logger))
		if tables = &format; err != nil {
			return format, err
		}
	}
	if f.outbox == "" {
		return *tables, nil
	}
	format, err := pgformat.OutboxFormat(f.outbox, tables, logger)
	if err != nil {
		return format, fmt.Errorf("--outbox: %w", err)
	}
	return format, nil
}

func (f *sourceFlags) sourceOptions(logger *slog.Logger) []pgsource.Option {
	tables := slices.Clone(f.tables)
	if f.outbox != "" && (f.prefix == "" || len(tables) > 0) {
		tables = append(tables, f.outbox)
	}
	options := append(f.options(), pgsource.WithLogger(logger), pgsource.WithTables(tables...),
		pgsource.WithoutColumns(f.excluded...), pgsource.WithKeptColumns(f.kept...))
	add := func(wanted bool, option pgsource.Option) {
		if wanted {
			options = append(options, option)
		}
	}
	add(f.filter != nil || f.connector != nil, pgsource.WithTableFilter(f.admits))
	add(f.wholePublication, pgsource.WithWholePublication())
	add(f.snapshot == snapshotNever, pgsource.WithoutSnapshot())
	add(f.truncates, pgsource.WithTruncates())
	add(f.manualDeletes, pgsource.WithManualDeletes())
	add(f.skipTruncates, pgsource.WithoutTruncateDeletes())
	add(len(f.manualRepair) > 0, pgsource.WithManualRepair(f.manualRepair...))
	add(f.placeholders, pgsource.WithPlaceholders())
	if f.connector != nil {
		options = append(options, f.connector.Options...)
	}
	return options
}
