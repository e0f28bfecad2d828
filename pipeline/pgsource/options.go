package pgsource

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"log/slog"
	"regexp"

	"github.com/pawl/pawl/pipeline/pgsource/internal/sqlname"
)

// Option adjusts a source.
type Option func(*settings)

type settings struct {
	slot, publication string

	tables                                            []sqlname.Name
	tableFilter                                       func(TableName) bool
	wholePublication, partitionsAsTables, unpublished bool

	excluded, kept []sqlname.Name
	columnFilter   func(TableName, string) bool
	masked         func(TableName, string) bool
	onlyColumns    func(TableName, string) bool

	noSnapshot, snapshotOnly, truncates, archive, manualDeletes, placeholders bool
	manual                                                                    []sqlname.Name

	onTables func(context.Context, []*Table) error
	logger   *slog.Logger
	err      error
}

const (
	maxNameBytes = 63
	// insertsSuffix names the second publication, for tables that have no replica identity.
	insertsSuffix = "_inserts"
	maxSlotBytes  = maxNameBytes - len(insertsSuffix)
)

var slotPattern = regexp.MustCompile(`^[a-z0-9_]+$`)

func newSettings(opts []Option) (*settings, error) {
	s := &settings{slot: "pawl", logger: slog.Default()}
	for _, opt := range opts {
		opt(s)
	}
	s.publication = cmp.Or(s.publication, s.slot)
	switch {
	case s.err != nil:
		return nil, s.err
	case !slotPattern.MatchString(s.slot) || len(s.slot) > maxSlotBytes:
		return nil, fmt.Errorf("%q is not a slot's name, which is up to %d of a-z 0-9 _", s.slot, maxSlotBytes)
	case len(s.publication) > maxSlotBytes:
		return nil, fmt.Errorf("the publication's name %q is longer than %d bytes", s.publication, maxSlotBytes)
	case s.logger == nil:
		return nil, errors.New("WithLogger(nil)")
	}
	return s, nil
}

// WithSlot names the replication slot, which the source creates if the stream is new.
// Each stream needs its own. The default is "pawl".
func WithSlot(name string) Option { return func(s *settings) { s.slot = name } }

// WithPublication names the publication; the default is the slot's name. If there is none,
// the source creates it and keeps its tables up to date. One that someone else made is
// read as it is, and never altered.
func WithPublication(name string) Option { return func(s *settings) { s.publication = name } }

// WithTables captures only these tables, each given as TABLE, in the schema public, or
// as SCHEMA.TABLE, and those that inherit from them. The default is every table of the database, now and
// later, except unlogged ones, those of extensions and of a checkpoint store, and the working
// tables of tools such as pg_repack.
func WithTables(names ...string) Option {
	return func(s *settings) { s.tables = s.parseNames(s.tables, names, sqlname.Table) }
}

// WithTableFilter captures only the tables for which keep is true. keep must be safe for concurrent use.
func WithTableFilter(keep func(TableName) bool) Option {
	return func(s *settings) { s.tableFilter = keep }
}

// WithWholePublication lets a new stream capture all that someone else's publication has. Without it,
// the tables must be named or filtered: the publication's earlier reader may have left some out.
func WithWholePublication() Option { return func(s *settings) { s.wholePublication = true } }

// WithUnpublishedTables wants every table that passes the filter, also if someone else's publication
// lacks it. Such a table stops a first start, and is later out of sync, until it is published.
func WithUnpublishedTables() Option { return func(s *settings) { s.unpublished = true } }

// WithPartitionsAsTables has the source's own publication list each partition in place of its partitioned
// table, as Debezium's does by default. It has no effect on the tables of [WithTables].
func WithPartitionsAsTables() Option { return func(s *settings) { s.partitionsAsTables = true } }

// WithoutColumns leaves columns out of every change. Each is given as TABLE.COLUMN or
// SCHEMA.TABLE.COLUMN. It must exist when it is first named, and must not be part of its table's
// key. It stays out when it is renamed, of its table's partitions, children and copies, and so do the
// generated columns that use it.
//
// In a table that is found later, a column that may be a copy of it is left out too. That table is out
// of sync until the column is named here, or in [WithKeptColumns].
func WithoutColumns(names ...string) Option {
	return func(s *settings) { s.excluded = s.parseNames(s.excluded, names, sqlname.Column) }
}

// WithColumnFilter leaves out the columns for which keep is false, as [WithoutColumns] does. Among the tables
// that are there at the first start it looks for no copies, since keep has been asked about each. keep must be
// safe for concurrent use.
func WithColumnFilter(keep func(table TableName, column string) bool) Option {
	return func(s *settings) { s.columnFilter = keep }
}

// WithOnlyColumns sends just the columns for which keep is true, by the names that they have at the
// time. keep must be safe for concurrent use.
func WithOnlyColumns(keep func(table TableName, column string) bool) Option {
	return func(s *settings) { s.onlyColumns = keep }
}

// WithMaskedColumns names the columns whose values the format hides. Wherever such a column goes that masked
// does not match, it is left out as by [WithColumnFilter]. masked must be safe for concurrent use.
func WithMaskedColumns(masked func(table TableName, column string) bool) Option {
	return func(s *settings) { s.masked = masked }
}

// WithKeptColumns says that these columns, named as for [WithoutColumns], are no copies of excluded ones.
func WithKeptColumns(names ...string) Option {
	return func(s *settings) { s.kept = s.parseNames(s.kept, names, sqlname.Column) }
}

func (s *settings) parseNames(to []sqlname.Name, texts []string, parse func(string) (sqlname.Name, error)) []sqlname.Name {
	for _, text := range texts {
		name, err := parse(text)
		to, s.err = append(to, name), cmp.Or(s.err, err)
	}
	return to
}

// tablesChecksum is stored in the position, so its rule must not change. It is 0 for no tables.
func (s *settings) tablesChecksum() (sum uint32) {
	for _, name := range s.tables {
		sum += crc32.ChecksumIEEE([]byte(name.String()))
	}
	return sum
}

// WithoutSnapshot leaves out the rows that exist when the stream first starts, and those
// of a table that is later added to [WithTables]. A table that the source finds by itself
// later is still snapshotted, or the rows written before it was found would be missed.
func WithoutSnapshot() Option { return func(s *settings) { s.noSnapshot = true } }

// WithSnapshotOnly ends the stream once every table's snapshot has been sent, with the changes that came meanwhile.
// Its checkpoint then says so, and a later run ends at once. The slot stays until [Drop] is called.
func WithSnapshotOnly() Option { return func(s *settings) { s.snapshotOnly = true } }

// WithTruncates passes each TRUNCATE to the encoder, before the deletes of its rows.
func WithTruncates() Option { return func(s *settings) { s.truncates = true } }

// WithoutTruncateDeletes leaves a truncated table's rows in its topic, as an archive needs.
func WithoutTruncateDeletes() Option { return func(s *settings) { s.archive = true } }

// WithManualDeletes keeps the source from deleting any key by itself. A table whose topic has rows that it
// lacks, as after a TRUNCATE, is out of sync until [RequestSnapshot] has them deleted, or [Accept] lets them stay.
func WithManualDeletes() Option { return func(s *settings) { s.manualDeletes = true } }

// WithManualRepair names tables, as for [WithTables], that are too large to be read again at any time.
// One that needs a repair is out of sync until [RequestSnapshot] or [RequestRepair] starts it.
func WithManualRepair(names ...string) Option {
	return func(s *settings) { s.manual = s.parseNames(s.manual, names, sqlname.Table) }
}

// WithPlaceholders keeps the source from fetching what the log omits. A large value that an update has
// left alone is then [Unchanged], and generated columns that are not published are left out.
func WithPlaceholders() Option { return func(s *settings) { s.placeholders = true } }

// WithTableHook has fn called with the tables to capture whenever the source starts or restarts, before
// it creates anything, and later with those whose topics are missing: to make their topics, say. An
// error fails a first start. Later, it puts the tables whose topics are still missing out of sync.
// No function of the [Format] runs beside fn, so fn may call them.
func WithTableHook(fn func(ctx context.Context, tables []*Table) error) Option {
	return func(s *settings) { s.onTables = fn }
}

// WithLogger sets where snapshots and warnings are logged. The default is slog.Default.
func WithLogger(l *slog.Logger) Option { return func(s *settings) { s.logger = l } }
