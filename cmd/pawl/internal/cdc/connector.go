package cdc

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"strings"

	"github.com/pawl/pawl/cmd/pawl/internal/connector"
	"github.com/pawl/pawl/cmd/pawl/internal/exit"
	"github.com/pawl/pawl/internal/fault"
	"github.com/pawl/pawl/pipeline/pgsource"
)

// readConnector fills in from --connector-config what the flags leave open.
func (f *streamFlags) readConnector(given connector.Given) (err error) {
	if f.connectorPath == "" || f.connector != nil {
		return nil
	}
	given.Database, given.Prefix = f.url != "", f.prefix
	if f.connector, err = connector.Read(f.connectorPath, given); err != nil {
		return exit.Usagef("--connector-config: %w", err)
	}
	c := f.connector
	if c.SnapshotOnly {
		// The slot is dropped at the end, so it must be no other stream's. Debezium opens none, and no prefix has a space.
		if f.slot != "" {
			return exit.Usagef("--slot does not go with snapshot.mode=initial_only, which makes a slot of its own and drops it")
		}
		if c.Slot = slotFor(c.Prefix + " snapshot " + c.Name); c.PublicationMode == "all_tables" || c.PublicationMode == "filtered" {
			c.Publication = ""
		}
	}
	f.config, f.prefix, f.slot, f.publication = c.Database, c.Prefix, cmp.Or(f.slot, c.Slot), cmp.Or(f.publication, c.Publication)
	return nil
}

// applyConnector does the same for the tables and their records. A flag that includes tables takes the place of
// the file's include list of that kind. What either excludes stays out.
func (f *sourceFlags) applyConnector() error {
	if f.format == formatPlain || f.outbox != "" {
		return exit.Usagef("--connector-config goes with neither --format plain nor --outbox; the file's transforms say what the records are")
	}
	if err := f.readConnector(connector.Given{Format: f.format, Registry: f.registry}); err != nil {
		return err
	}
	c := f.connector
	if c.NoSnapshot {
		f.snapshot = cmp.Or(f.snapshot, snapshotNever)
	}
	c.AlwaysSnapshot = c.AlwaysSnapshot && f.snapshot == ""
	if !f.given("send-truncates") {
		f.truncates = c.Truncates
	}
	f.manualDeletes = !f.given("skip-truncates") // Debezium never deletes for a TRUNCATE
	return nil
}

// admits is the filter of the flags and the file.
func (f *sourceFlags) admits(t pgsource.TableName) bool {
	if f.filter != nil && !f.filter.admits(t) {
		return false
	}
	return f.connector == nil || f.connector.Admits(t, len(f.tables)+len(f.includeSchemas) > 0, len(f.tables)+len(f.includeTables) > 0)
}

func (f *sourceFlags) logConnector(logger *slog.Logger) {
	if c := f.connector; c != nil {
		if len(c.NoEffect) > 0 {
			logger.Info("these keys of the connector file have no effect", "keys", strings.Join(c.NoEffect, ","))
		}
		for _, difference := range c.Differences {
			logger.Warn("the connector file means something else to Debezium 3.7", "how", difference)
		}
	}
}

func (f *sourceFlags) checkPublication(exists bool) error {
	if c := f.connector; c != nil && !exists && (c.PublicationMode == "disabled" || c.PublicationMode == "no_tables") {
		return fault.Fatal("postgres_setup", fmt.Errorf("%w: publication %s does not exist, and publication.autocreate.mode is %s; create it",
			pgsource.ErrSetup, f.publication, c.PublicationMode))
	}
	return nil
}

// startConnector does what the file asks of a start.
func (f *sourceFlags) startConnector(ctx context.Context, found pgsource.Inspection) (err error) {
	if err = f.checkPublication(found.HasPublication); err != nil || !f.connector.AlwaysSnapshot {
		return err
	}
	if found.HasSlot {
		err = pgsource.RequestSnapshot(ctx, f.config, nil, f.options()...)
	}
	f.connector.AlwaysSnapshot = err != nil
	return err
}
