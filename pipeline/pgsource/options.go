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
	tables, excluded  []sqlname.Name
	noSnapshot        bool
	truncates         bool
	onStart           func(context.Context, []*Table) error
	logger            *slog.Logger
	err               error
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
// as SCHEMA.TABLE. The default is every table of the database, now and later, except
// unlogged ones, those of extensions and those of a checkpoint store.
func WithTables(names ...string) Option {
	return func(s *settings) { s.tables = s.parseNames(s.tables, names, sqlname.Table) }
}

// WithoutColumns leaves columns out of every change. Each is given as TABLE.COLUMN or
// SCHEMA.TABLE.COLUMN. It must exist when it is first named, and must not be part of its table's
// key. It stays out when it is renamed, and when a partition that has it is detached.
func WithoutColumns(names ...string) Option {
	return func(s *settings) { s.excluded = s.parseNames(s.excluded, names, sqlname.Column) }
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

// WithTruncates passes each TRUNCATE to the encoder. By default it is logged and skipped.
func WithTruncates() Option { return func(s *settings) { s.truncates = true } }

// WithStartHook has fn called with the tables to capture whenever the source starts or
// restarts, before it creates anything: to make their topics, say. An error fails the attempt.
func WithStartHook(fn func(ctx context.Context, tables []*Table) error) Option {
	return func(s *settings) { s.onStart = fn }
}

// WithLogger sets where snapshots and warnings are logged. The default is slog.Default.
func WithLogger(l *slog.Logger) Option { return func(s *settings) { s.logger = l } }
