package cdc

import (
	"fmt"
	"log/slog"
	"slices"

	"github.com/spf13/cobra"

	"github.com/pawl/pawl/cmd/pawl/internal/exit"
	"github.com/pawl/pawl/pipeline/pgsource"
	"github.com/pawl/pawl/pipeline/pgsource/pgformat"
)

const snapshotInitial, snapshotNever = "initial", "never"

var quiet = slog.New(slog.DiscardHandler)

var formats = map[string]func(prefix string) pgsource.Format{
	"debezium": pgformat.DebeziumFormat, "debezium-schema": pgformat.DebeziumWithSchemaFormat, "plain": pgformat.PlainFormat,
}

// sourceFlags say which tables a stream captures, and what their records are. "pawl cdc" and
// "pawl verify cdc" must make the same of them.
type sourceFlags struct {
	streamFlags

	tables, excluded, kept, manualRepair                         nameList
	includeSchemas, excludeSchemas, includeTables, excludeTables nameList
	snapshot, format, outbox                                     string
	wholePublication, truncates, skipTruncates, placeholders     bool

	filter *filter // nil if there is none
}

func (f *sourceFlags) register(cmd *cobra.Command) {
	f.streamFlags.register(cmd)
	set := cmd.Flags()
	set.Var(&f.tables, "tables", "capture only these `TABLES`, as TABLE or SCHEMA.TABLE (default: all, now and later)")
	set.Var(&f.includeSchemas, "include-schemas", "capture only the schemas that match these `PATTERNS`, with * and ?")
	set.Var(&f.excludeSchemas, "exclude-schemas", "leave out the schemas that match these `PATTERNS`")
	set.Var(&f.includeTables, "include-tables", "capture only the tables that match these `PATTERNS`, as SCHEMA.TABLE, or TABLE in any schema")
	set.Var(&f.excludeTables, "exclude-tables", "leave out the tables that match these `PATTERNS`")
	set.BoolVar(&f.wholePublication, "whole-publication", false, "capture all that is in a publication which pawl did not create")
	set.Var(&f.excluded, "exclude-columns", "leave out these `COLUMNS`, as TABLE.COLUMN or SCHEMA.TABLE.COLUMN")
	set.Var(&f.kept, "keep-columns", "send these `COLUMNS`, although they could be copies of excluded ones")
	set.StringVar(&f.snapshot, "snapshot", snapshotInitial, "`WHEN` to send the rows that exist at the start: initial or never")
	set.StringVar(&f.format, "format", "debezium", "`FORMAT` of the records: debezium, debezium-schema or plain")
	set.StringVar(&f.outbox, "outbox", "", "route this `TABLE`'s inserts to outbox.event.AGGREGATETYPE; without --topic-prefix, capture nothing else")
	set.BoolVar(&f.truncates, "send-truncates", false, "also send an event without a key for each TRUNCATE, which a compacted topic refuses")
	set.BoolVar(&f.skipTruncates, "skip-truncates", false, "keep a truncated table's rows in its topic, instead of deleting them")
	set.Var(&f.manualRepair, "manual-repair", "report these `TABLES` as out of sync, instead of reading them again after a migration")
	set.BoolVar(&f.placeholders, "placeholders", false, "do not fetch what the log lacks: send a placeholder for an unchanged large value, and no generated column")
}

// check refuses bad values, and fills in the defaults.
func (f *sourceFlags) check() (err error) {
	switch {
	case f.prefix == "" && (f.outbox == "" || len(f.tables) > 0):
		return exit.Usagef("--topic-prefix is required, unless only an --outbox is captured")
	case f.snapshot != snapshotInitial && f.snapshot != snapshotNever:
		return exit.Usagef("--snapshot must be %s or %s", snapshotInitial, snapshotNever)
	case formats[f.format] == nil:
		return exit.Usagef("--format must be debezium, debezium-schema or plain")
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

// newFormat returns a format for one user, since its functions keep state.
func (f *sourceFlags) newFormat(logger *slog.Logger) (pgsource.Format, error) {
	var tables *pgsource.Format
	if f.prefix != "" {
		tables = new(formats[f.format](f.prefix))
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
	add(f.filter != nil, pgsource.WithTableFilter(f.filter.admits))
	add(f.wholePublication, pgsource.WithWholePublication())
	add(f.snapshot == snapshotNever, pgsource.WithoutSnapshot())
	add(f.truncates, pgsource.WithTruncates())
	add(f.skipTruncates, pgsource.WithoutTruncateDeletes())
	add(len(f.manualRepair) > 0, pgsource.WithManualRepair(f.manualRepair...))
	add(f.placeholders, pgsource.WithPlaceholders())
	return options
}
