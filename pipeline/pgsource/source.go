package pgsource

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/pawl/pawl/pipeline"
	"github.com/pawl/pawl/pipeline/pgsource/internal/wal"
)

// New returns a source that captures the database of config, which comes from
// pgx.ParseConfig. It connects to nothing yet. Its stream needs a Store.
func New(config *pgx.ConnConfig, encode Encoder, opts ...Option) (pipeline.Source, error) {
	settings, err := newSettings(opts)
	if err != nil {
		return pipeline.Source{}, err
	}
	server, err := newServer(config)
	if err != nil {
		return pipeline.Source{}, err
	}
	if encode == nil {
		return pipeline.Source{}, errors.New("the encoder is nil")
	}
	s := &source{settings: settings, server: server, encode: encode}
	return pipeline.Source{
		Kind: "postgres", Identity: server.config.Database + "/" + settings.slot,
		Read: s.read, Confirm: s.confirm, Watch: s.watch, Redact: redact,
	}, nil
}

type source struct {
	*settings
	server  server
	encode  Encoder
	current atomic.Pointer[attempt] // while it streams
	lag     atomic.Pointer[lag]     // the latest
	// surveyed is the latest inventory. It belongs to the attempt's start, and then to its monitor.
	surveyed inventory
}

// attempt is one call of Read. Three goroutines share it: the one that follows the log and
// does all the sending, the monitor, and the reader of a table's snapshot.
type attempt struct {
	*source
	out *pipeline.Output
	// work outlasts a stop, so that a change is never sent in part. fail ends it.
	work    context.Context
	fail    context.CancelCauseFunc
	helpers sync.WaitGroup

	db        *sharedConn
	publisher *publisher
	stream    *wal.Stream
	surveys   chan survey // the monitor's latest, if it has not been taken
	progress  progress
}

func (s *source) read(ctx context.Context, from string, out *pipeline.Output) error {
	pos, err := parsePosition(from)
	if err != nil {
		return err
	}
	conn, err := s.server.connect(ctx)
	if err != nil {
		return err
	}
	defer hangUp(conn.PgConn())
	a := &attempt{source: s, out: out, db: &sharedConn{conn: conn}, surveys: make(chan survey, 1)}
	a.work, a.fail = context.WithCancelCause(out.DrainContext())
	defer a.fail(nil)

	first := pos.LSN == 0
	found, err := a.open(ctx, &pos)
	if a.stream != nil {
		defer a.stream.Close()
	}
	if err != nil {
		return err
	}
	s.current.Store(a)
	defer s.current.Store(nil)
	defer a.helpers.Wait()
	defer a.fail(nil)
	a.helpers.Go(func() { a.fail(a.keepAlive()) })
	a.helpers.Go(func() { a.fail(a.monitor(found.exclusions)) })

	err = newFollower(a, pos).run(ctx, found, first)
	if cause := context.Cause(a.work); cause != nil && !errors.Is(cause, context.Canceled) {
		return cause
	}
	return err
}

// survey is what a look at the catalog has found.
type survey struct {
	members    []member
	exclusions exclusions
}

// open checks everything before it changes anything, and starts the stream at pos. For
// a new stream it fills pos in.
func (a *attempt) open(ctx context.Context, pos *position) (found survey, _ error) {
	facts, err := loadServerFacts(ctx, a.db)
	if err == nil {
		err = facts.standbys.check(a.server, pos.LSN == 0)
	}
	if err != nil {
		return found, err
	}
	conn, err := a.server.connectForReplication(ctx)
	if err != nil {
		return found, err
	}
	defer func() {
		if a.stream == nil {
			hangUp(conn)
		}
	}()
	system, err := checkHistory(ctx, conn, *pos)
	if err != nil {
		return found, err
	}
	slot, err := loadSlot(ctx, a.db, a.slot)
	if err == nil {
		err = slot.check(a.slot, *pos, facts)
	}
	if err == nil && slot.activePID != 0 {
		err = a.reclaimSlot(ctx, slot.activePID, *pos) // before the publication, which is in use too
	}
	if err != nil {
		return found, err
	}
	if found, err = a.publish(ctx, facts, *pos, slot); err != nil {
		return found, err
	}
	if err := a.start(ctx, conn, facts, pos, slot); err != nil {
		return found, err
	}
	pos.Version, pos.System, pos.Timeline, pos.Publication = positionVersion, system.SystemID, system.Timeline, a.publisher.state.oid
	return found, nil
}

func (a *attempt) publish(ctx context.Context, facts serverFacts, from position, slot slotState) (found survey, err error) {
	p := &publisher{settings: a.settings, db: a.db, facts: facts}
	a.publisher = p
	if p.state, err = loadPublication(ctx, a.db, a.publication); err != nil {
		return found, err
	}
	if err := p.check(from, slot); err != nil {
		return found, err
	}
	when := restart
	if from.LSN == 0 {
		when = firstStart
	}
	var plan plan
	if plan, found.exclusions, err = a.lookAtTables(ctx, from.Excluded, when); err != nil {
		return found, err
	}
	if len(plan.tables) == 0 {
		p.warn("there is no table to capture yet", "database", facts.database)
	}
	if err := a.callStartHook(ctx, plan.tables, found.exclusions); err != nil {
		return found, err
	}
	if err := p.create(ctx); err != nil {
		return found, err
	}
	found.members, err = p.apply(ctx, plan, when)
	return found, err
}

// refresh brings the publication up to date while the stream runs.
func (a *attempt) refresh(ctx context.Context, known exclusions) (found survey, _ error) {
	now, err := loadPublication(ctx, a.db, a.publication)
	if err != nil {
		return found, err
	}
	if now.oid != a.publisher.state.oid {
		return found, gapErrorf("publication %s has been dropped", a.publication)
	}
	var plan plan
	if plan, found.exclusions, err = a.lookAtTables(ctx, known, running); err != nil {
		return found, err
	}
	found.members, err = a.publisher.apply(ctx, plan, running)
	return found, err
}

func (a *attempt) lookAtTables(ctx context.Context, known exclusions, when phase) (plan plan, updated exclusions, _ error) {
	inv, err := takeInventory(ctx, a.db)
	if err != nil {
		return plan, nil, err
	}
	if plan, err = a.publisher.plan(ctx, inv, when); err != nil {
		return plan, nil, err
	}
	warnOfPartitions(a.logger, a.surveyed, inv, plan.tables)
	a.surveyed = inv
	updated, err = known.update(ctx, a.db, inv, a.excluded)
	return plan, updated, err
}

func (a *attempt) callStartHook(ctx context.Context, captured []candidate, excluded exclusions) error {
	if a.onStart == nil {
		return nil
	}
	describer, tables := a.newDescriber(excluded), make([]*Table, len(captured))
	for i, c := range captured {
		if err := a.db.use(ctx, "describe table "+c.display(), func(ctx context.Context, conn *pgx.Conn) error {
			attributes, err := collect[attribute](ctx, conn, attributesQuery, c.OID)
			if err == nil {
				tables[i], err = describer.table(ctx, conn, c.OID, c.TableName, attributes, keyOf(attributes))
			}
			return err
		}); err != nil {
			return err
		}
	}
	return a.onStart(ctx, tables)
}

func (a *attempt) start(ctx context.Context, conn *pgconn.PgConn, facts serverFacts, pos *position, slot slotState) (err error) {
	if !slot.exists {
		const why = "creating the slot, which waits for the transactions that are open"
		a.out.Report(pipeline.SourceStatus{Waiting: why})
		defer time.AfterFunc(slowWait, func() { a.logger.Warn("still "+why, "slot", a.slot) }).Stop()
	} else if pos.LSN == 0 {
		a.logger.Info("the stream has no checkpoint, and starts where its slot is", "slot", a.slot, "lsn", slot.confirmed.String())
	}
	if err := createSlot(ctx, conn, a.slot, slot, facts); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	if a.stream, err = wal.Start(ctx, conn, a.slot, a.publisher.names(), pos.LSN); err != nil {
		return serverError("start replication", err)
	}
	// Only now is the slot ours, so that nobody can move it after the check.
	if slot, err = loadSlot(ctx, a.db, a.slot); err != nil {
		return err
	}
	if slot.activePID == 0 {
		return retriable("postgres_connection_lost", errors.New("the replication connection has ended, or leads to another server than the ordinary one"))
	}
	if err := slot.check(a.slot, *pos, facts); err != nil {
		return err
	}
	if pos.LSN == 0 {
		pos.LSN = slot.confirmed
	}
	return serverError("confirm the position", a.stream.Confirm(pos.LSN))
}

// confirm lets the slot advance to a stored position. If the connection is gone, the next
// attempt does so.
func (s *source) confirm(_ context.Context, text string) error {
	pos, err := parsePosition(text)
	if a := s.current.Load(); a != nil && err == nil {
		a.progress.confirm(pos.LSN)
		_ = a.stream.Confirm(pos.LSN) // keepAlive reports a broken connection
	}
	return err
}

func (a *attempt) newDescriber(known exclusions) *describer {
	return &describer{logger: a.logger, database: a.publisher.facts.database, excluded: a.excluded, exclusions: known, types: map[uint32]typeRow{}}
}
