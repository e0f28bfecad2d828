package pgsource

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/pawl/pawl/pipeline/pgsource/internal/sqlname"
)

// administer calls fn with a connection, and with the slot and publication that opts name.
func administer(ctx context.Context, config *pgx.ConnConfig, opts []Option, fn func(*publisher, slotState) error) error {
	settings, err := newSettings(opts)
	if err != nil {
		return err
	}
	server, err := newServer(config)
	if err != nil {
		return err
	}
	conn, err := server.connect(ctx)
	if err != nil {
		return err
	}
	defer hangUp(conn.PgConn())
	p := &publisher{settings: settings, db: &sharedConn{conn: conn}}
	slot, err := loadSlot(ctx, p.db, p.slot)
	if err == nil {
		err = slot.checkOwner(p.slot, server.config.Database)
	}
	if err == nil {
		p.state, err = loadPublication(ctx, p.db, p.publication)
	}
	if err != nil {
		return err
	}
	return fn(p, slot)
}

// Dropped says what [Drop] found and removed.
type Dropped struct{ Slot, Publication bool }

// Drop retires a stream: it drops the slot, which would otherwise retain the server's log
// for ever, and the publication if the source made it. It refuses a stream that is
// running, also one that waits for a restart or stands by. Of the options, only [WithSlot] applies.
//
// The stream cannot go on afterwards. Remove its checkpoint with checkpoint.Registry.Remove.
func Drop(ctx context.Context, config *pgx.ConnConfig, opts ...Option) (dropped Dropped, _ error) {
	err := administer(ctx, config, opts, func(p *publisher, slot slotState) error {
		switch err := p.db.exec(ctx, "take the stream's lock", fmt.Sprintf("SELECT pg_advisory_lock(%d)", streamLock(p.slot))); {
		case sqlState(err) == stateLockTimeout:
			return fmt.Errorf("slot %s belongs to a process that is running, or was until half a minute ago; stop its stream first, standbys included", p.slot)
		case err != nil:
			return err
		}
		// The server takes a moment to notice that a stream has stopped.
		for deadline := time.Now().Add(2 * time.Second); slot.exists && !dropped.Slot; {
			err := p.db.exec(ctx, "drop the slot", "SELECT pg_drop_replication_slot('"+p.slot+"')")
			switch dropped.Slot = err == nil; {
			case err != nil && sqlState(err) != stateInUse:
				return err
			case err != nil && (time.Now().After(deadline) || !sleep(ctx, 100*time.Millisecond)):
				return fmt.Errorf("slot %s is being read; stop its stream first: %w", p.slot, err)
			}
		}
		return p.db.use(ctx, "drop the publication", func(ctx context.Context, conn *pgx.Conn) error {
			ours, err := collect[struct{ Name string }](ctx, conn,
				`SELECT pubname FROM pg_publication WHERE obj_description(oid, 'pg_publication') = $1`, ownerComment+p.slot)
			for i := 0; i < len(ours) && err == nil; i++ {
				_, err = conn.Exec(ctx, "DROP PUBLICATION "+sqlname.Quote(ours[i].Name))
				dropped.Publication = err == nil
			}
			return err
		})
	})
	return dropped, err
}

// Tables returns the tables that a source with these options would capture now. It changes nothing.
func Tables(ctx context.Context, config *pgx.ConnConfig, opts ...Option) (tables []TableName, _ error) {
	err := administer(ctx, config, append(slices.Clip(opts), WithLogger(slog.New(slog.DiscardHandler))), func(p *publisher, _ slotState) error {
		inv, err := takeInventory(ctx, p.db)
		if err != nil {
			return err
		}
		plan, err := p.plan(ctx, inv, preview)
		for _, c := range plan.tables {
			tables = append(tables, c.TableName)
		}
		return err
	})
	return tables, err
}

// RequestSnapshot asks a stream to snapshot tables again, named as for [WithTables]. The
// request travels through the log, so the stream need not be running. Of the options, only
// [WithSlot] and [WithPublication] apply.
func RequestSnapshot(ctx context.Context, config *pgx.ConnConfig, tables []string, opts ...Option) error {
	return administer(ctx, config, append(slices.Clip(opts), func(s *settings) { s.tables = s.parseNames(nil, tables, sqlname.Table) }),
		func(p *publisher, slot slotState) error {
			if !slot.exists {
				return fmt.Errorf("slot %s does not exist, so no stream would get the request", p.slot)
			}
			inv, err := takeInventory(ctx, p.db)
			if err != nil {
				return err
			}
			members, err := p.members(ctx)
			if err != nil {
				return err
			}
			var statements string
			for _, name := range p.tables {
				c, _ := inv.find(name)
				if !slices.ContainsFunc(members, func(m member) bool { return m.Table == c.OID }) {
					return fmt.Errorf("publication %s has no table %s", p.publication, name)
				}
				statements += fmt.Sprintf("SELECT pg_logical_emit_message(true, '%s', '%s %d');", messagePrefix+p.slot, signalSnapshot, c.OID)
			}
			return p.db.exec(ctx, "write the request", statements)
		})
}
