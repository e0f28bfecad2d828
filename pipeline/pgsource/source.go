package pgsource

import (
	"context"
	"errors"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/pawl/pawl/pipeline"
	"github.com/pawl/pawl/pipeline/pgsource/internal/merge"
	"github.com/pawl/pawl/pipeline/pgsource/internal/wal"
)

// New returns a source that captures the database of config, which comes from
// pgx.ParseConfig. It connects to nothing yet. Its stream needs a Store.
//
// It sends a table again when its rows have changed without the log. But it cannot read a topic, so a
// table whose rows have gone that way, as by TRUNCATE, is out of sync. [NewWithRepair] deletes those.
func New(config *pgx.ConnConfig, encode Encoder, opts ...Option) (pipeline.Source, error) {
	c, err := newCapture(config, opts)
	if err != nil {
		return pipeline.Source{}, err
	}
	c.format.Encode = encode
	return c.source()
}

// NewWithRepair is [New] for a source that keeps each topic equal to its table. It reads a topic's keys
// back where rows may have gone without the log, and deletes those that the table lacks.
func NewWithRepair(config *pgx.ConnConfig, format Format, topics Topics, opts ...Option) (pipeline.Source, error) {
	c, err := newCapture(config, opts)
	if err == nil {
		err = c.readBack(format, topics)
	}
	if err != nil {
		return pipeline.Source{}, err
	}
	return c.source()
}

// capture is what a stream was asked to do.
type capture struct {
	*settings
	server server
	format codec
	topics Topics // zero unless the format has a Route
}

func newCapture(config *pgx.ConnConfig, opts []Option) (c *capture, err error) {
	c = new(capture)
	if c.settings, err = newSettings(opts); err == nil {
		c.server, err = newServer(config)
	}
	return c, err
}

func (c *capture) readBack(format Format, topics Topics) error {
	if format.Encode == nil || format.Route == nil || topics.Describe == nil || topics.Read == nil {
		return errors.New("the format needs Encode and Route, and the topics need Describe and Read")
	}
	c.format.Format, c.topics = format, topics
	return nil
}

func (c *capture) source() (pipeline.Source, error) {
	if c.format.Encode == nil {
		return pipeline.Source{}, errors.New("the encoder is nil")
	}
	s := &source{capture: c}
	return pipeline.Source{
		Kind: "postgres", Identity: c.server.config.Database + "/" + c.slot,
		Read: s.read, Confirm: s.confirm, Watch: s.watch, DeadLettered: s.deadLettered, Redact: Redact,
	}, nil
}

type source struct {
	capture *capture
	current atomic.Pointer[attempt] // while it streams
	lag     atomic.Pointer[lag]     // the latest
}

// attempt is what the goroutines of one call of Read share. The follower reads the log and does all the
// sending. Beside it run the surveyor, the monitor, the reader of one table and the sweep of one topic.
type attempt struct {
	capture *capture
	out     *pipeline.Output
	// work outlasts a stop, so that a change is never sent in part. fail ends it.
	work context.Context
	fail context.CancelCauseFunc

	db       *sharedConn
	facts    serverFacts
	stream   *wal.Stream
	slotAt   wal.LSN // as the attempt began
	surveyor *surveyor
	progress progress

	ownPublication bool
}

func (s *source) read(ctx context.Context, from string, out *pipeline.Output) error {
	pos, err := parsePosition(from)
	if err != nil {
		return err
	}
	if pos.Finished = pos.Finished && s.capture.snapshotOnly; pos.Finished {
		s.capture.logger.Warn("an earlier run has sent the snapshot, so this one sends nothing; to send it again, first run: pawl cdc drop")
		return nil
	}
	conn, err := s.capture.server.connect(ctx)
	if err != nil {
		return err
	}
	a := &attempt{capture: s.capture, out: out, db: &sharedConn{conn: conn}}
	defer a.db.close()
	a.work, a.fail = context.WithCancelCause(out.DrainContext())
	defer a.fail(nil)

	firstStart := pos.LSN == 0
	err = a.open(ctx, &pos)
	if a.stream != nil {
		defer a.stream.Close()
	}
	if err != nil {
		return err
	}
	f := newFollower(a, pos)
	s.current.Store(a)
	defer s.current.Store(nil)
	var helpers sync.WaitGroup
	defer helpers.Wait()
	defer a.fail(nil)
	helpers.Go(func() { a.fail(a.keepAlive()) })
	helpers.Go(func() { a.fail(a.monitor(&s.lag)) })
	helpers.Go(func() { a.fail(a.surveyor.run(a.work)) })

	err = f.run(ctx, firstStart)
	if cause := context.Cause(a.work); cause != nil && !errors.Is(cause, context.Canceled) {
		return cause
	}
	return err
}

// open checks everything before it changes anything, and starts the stream at pos. For
// a new stream it fills pos in.
func (a *attempt) open(ctx context.Context, pos *position) (err error) {
	c := a.capture
	if a.facts, err = loadServerFacts(ctx, a.db); err == nil {
		err = a.facts.standbys.check(c.server, pos.LSN == 0)
	}
	if err != nil {
		return err
	}
	conn, err := c.server.connectForReplication(ctx)
	if err != nil {
		return err
	}
	defer func() {
		if a.stream == nil {
			hangUp(conn)
		}
	}()
	system, err := checkHistory(ctx, conn, *pos)
	if err == nil {
		err = errors.Join(enforce(ctx, conn, replicationSettings), enforce(ctx, a.db.conn.PgConn(), nil))
	}
	if err != nil {
		return err
	}
	slot, err := loadSlot(ctx, a.db, c.slot)
	if err == nil {
		err = slot.check(c.slot, *pos, a.facts)
	}
	if err == nil && slot.activePID != 0 {
		err = reclaimSlot(ctx, a.db, c.slot, slot.activePID, *pos) // before the publication, which is in use too
	}
	if err != nil {
		return err
	}
	p := &publisher{describer: describer{capture: c, facts: a.facts}, db: a.db}
	if p.state, err = loadPublication(ctx, a.db, c.publication); err == nil {
		err = p.check(*pos, slot)
	}
	if err != nil {
		return err
	}
	a.surveyor, a.ownPublication = newSurveyor(p, *pos), p.managed()
	if err := a.surveyor.start(ctx, pos.LSN == 0); err != nil {
		return err
	}
	pos.Version, pos.System, pos.Timeline, pos.Publication = positionVersion, system.id, system.timeline, p.state.oid
	return a.start(ctx, conn, p.names(), pos, slot)
}

func (a *attempt) start(ctx context.Context, conn *pgconn.PgConn, publications []string, pos *position, slot slotState) (err error) {
	c := a.capture
	if !slot.exists {
		const why = "creating the slot, which waits for the transactions that are open"
		a.out.Report(pipeline.SourceStatus{Waiting: why})
		defer time.AfterFunc(slowWait, func() { c.logger.Warn("still "+why, "slot", c.slot) }).Stop()
	} else if pos.LSN == 0 {
		c.logger.Info("the stream has no checkpoint, and starts where its slot is", "slot", c.slot, "lsn", slot.confirmed.String())
	}
	if err := createSlot(ctx, conn, c.slot, slot, a.facts); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	if a.stream, err = wal.Start(ctx, conn, c.slot, publications, pos.LSN); err != nil {
		return serverError("start replication", err)
	}
	// Only now is the slot ours, so that nobody can move it after the check.
	if slot, err = loadSlot(ctx, a.db, c.slot); err != nil {
		return err
	}
	if slot.activePID == 0 {
		return retriable("postgres_connection_lost", errors.New("the replication connection has ended, or leads to another server than the ordinary one"))
	}
	if err := slot.check(c.slot, *pos, a.facts); err != nil {
		return err
	}
	if a.slotAt = slot.confirmed; pos.LSN != 0 && a.slotAt > pos.LSN {
		c.logger.Warn("the checkpoint is older than what the stream has confirmed, so the store has lost a write; going on from the slot",
			"checkpoint", pos.LSN.String(), "slot", unsigned(a.slotAt).String())
		pos.Partial = merge.Place{}
		a.surveyor.latest().doubt(pos)
	}
	pos.LSN = max(pos.LSN, unsigned(a.slotAt))
	return serverError("confirm the position", a.confirm(pos.LSN))
}

// confirm never moves the slot back, which a standby's copy of it would refuse.
func (a *attempt) confirm(lsn wal.LSN) error {
	return a.stream.Confirm(max(signed(lsn), a.slotAt))
}

// confirm lets the slot advance to a stored position. If the connection is gone, the next
// attempt does so.
func (s *source) confirm(_ context.Context, text string) error {
	head, _, _ := strings.Cut(text, " ")
	lsn, err := wal.ParseLSN(head)
	if a := s.current.Load(); a != nil && err == nil && lsn != 0 {
		a.progress.confirm(lsn)
		_ = a.confirm(lsn) // keepAlive reports a broken connection
	}
	return nil // Read refuses a bad position
}
