package pgsource

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/pawl/pawl/pipeline/pgsource/internal/sqlname"
)

// administer calls fn with a connection, and with the slot and publication that opts name.
func administer(ctx context.Context, config *pgx.ConnConfig, opts []Option, fn func(*publisher, slotState) error) error {
	c, err := newCapture(config, opts)
	if err != nil {
		return err
	}
	conn, err := c.server.connect(ctx)
	if err != nil {
		return err
	}
	defer hangUp(conn.PgConn())
	p := &publisher{describer: describer{capture: c}, db: &sharedConn{conn: conn}}
	slot, err := loadSlot(ctx, p.db, p.slot)
	if err == nil {
		err = slot.checkOwner(p.slot, c.server.config.Database)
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

// quiet keeps a look at the catalog from repeating the stream's warnings.
func quiet(opts []Option) []Option {
	return append(slices.Clip(opts), WithLogger(slog.New(slog.DiscardHandler)))
}

// Inspection is what a source would find as it starts.
type Inspection struct {
	Tables                  []*Table // that it would capture
	HasSlot, HasPublication bool
	// Refusal is what the slot, the tables or the format would stop a first start for, or nil.
	Refusal error
}

// Inspect looks at the database as a source with this format and these options would. It changes
// nothing. With the zero Format, no table is judged by its records.
func Inspect(ctx context.Context, config *pgx.ConnConfig, format Format, opts ...Option) (found Inspection, _ error) {
	err := administer(ctx, config, quiet(opts), func(p *publisher, slot slotState) (err error) {
		p.format.Format = format
		if p.facts, err = loadServerFacts(ctx, p.db); err != nil {
			return err
		}
		// A stream that has run may know an excluded column that has gone since.
		known := secrets{Excluded: map[string]columnSet{}}
		for _, name := range p.excluded {
			known.Excluded[name.String()] = columnSet{}
		}
		s, err := p.readSurvey(ctx, &survey{secrets: known})
		if err != nil {
			return err
		}
		for _, c := range s.plan.tables {
			if c.table != nil {
				found.Tables = append(found.Tables, c.table)
			}
		}
		found.HasSlot, found.HasPublication = slot.exists, p.state.oid != 0
		found.Refusal = cmp.Or(slot.check(p.slot, position{}, p.facts), p.check(position{}, slot), s.refusal(nil, p.facts.database, true))
		return nil
	})
	return found, err
}

// RequestSnapshot asks a stream to send the rows of some tables again, named as for [WithTables], or of all. For a table that is
// out of sync, it is a repair. The request travels through the log, so the stream need not be running. Of
// the options, only [WithSlot] and [WithPublication] apply.
func RequestSnapshot(ctx context.Context, config *pgx.ConnConfig, tables []string, opts ...Option) error {
	return request(ctx, config, signalSnapshot, tables, opts)
}

// RequestRepair is [RequestSnapshot] that also deletes every key that a table lacks.
func RequestRepair(ctx context.Context, config *pgx.ConnConfig, tables []TableName, opts ...Option) error {
	var names []string
	for _, t := range tables {
		names = append(names, t.quoted())
	}
	return request(ctx, config, signalRepair, names, opts)
}

// Accept tells a stream that these tables may stay as they are, so they no longer count as out of sync. A cause
// that lasts, such as a missing key, stays accepted. The request travels as that of [RequestSnapshot] does.
func Accept(ctx context.Context, config *pgx.ConnConfig, tables []string, opts ...Option) error {
	return request(ctx, config, signalAccept, tables, opts)
}

func request(ctx context.Context, config *pgx.ConnConfig, verb string, tables []string, opts []Option) error {
	opts = append(slices.Clip(opts), func(s *settings) { s.tables = s.parseNames(nil, tables, sqlname.Table) })
	return administer(ctx, config, opts, func(p *publisher, slot slotState) error {
		if !slot.exists {
			return fmt.Errorf("slot %s does not exist, so no stream would get the request", p.slot)
		}
		var inv inventory
		var members map[uint32]member
		err := p.db.use(ctx, "list the tables", func(ctx context.Context, conn *pgx.Conn) (err error) {
			if inv, err = takeInventory(ctx, conn); err == nil {
				members, err = p.members(ctx, conn)
			}
			return err
		})
		var arguments []string
		if len(tables) == 0 && verb == signalSnapshot {
			for _, oid := range slices.Sorted(maps.Keys(members)) {
				arguments = append(arguments, fmt.Sprint(oid))
			}
		}
		for _, name := range p.tables {
			switch c, found := inv.find(name); {
			case err != nil:
			case verb == signalAccept && found:
				arguments = append(arguments, c.String())
			case verb == signalAccept: // a name that has lost its table can be out of sync too
				arguments = append(arguments, name.String())
			case members[c.OID].ID == 0:
				err = fmt.Errorf("publication %s has no table %s", p.publication, name)
			default:
				arguments = append(arguments, fmt.Sprint(c.OID))
			}
		}
		for i := 0; i < len(arguments) && err == nil; i++ {
			_, err = signal(ctx, p.db, p.slot, verb, arguments[i])
		}
		return err
	})
}
