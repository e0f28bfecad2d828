package pgsource

import (
	"context"
	"fmt"
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/pawl/pawl/pipeline"
	"github.com/pawl/pawl/pipeline/pgsource/internal/wal"
)

// measurement is the slot and the server's log at one moment.
type measurement struct {
	end, confirmed, restart wal.LSN
	now                     time.Time // by the server's clock
	standbys                standbyNames
}

// measure takes a slot that is missing to be at the end of the log.
func measure(ctx context.Context, db *sharedConn, slot string) (m measurement, _ error) {
	err := db.scan(ctx, "measure the lag", `SELECT lsn::text, coalesce(confirmed_flush_lsn, lsn)::text, coalesce(restart_lsn, lsn)::text, now(),
		current_setting('synchronous_standby_names') FROM pg_current_wal_lsn() lsn LEFT JOIN pg_replication_slots ON slot_name = $1`,
		[]any{slot}, &m.end, &m.confirmed, &m.restart, &m.now, &m.standbys)
	m.confirmed = unsigned(m.confirmed)
	return m, err
}

// lag is a measurement, and what the source knew then.
type lag struct {
	measurement
	// since is when the oldest commit that the slot has not passed was made, as far as that is known.
	since                    time.Time
	snapshotRows, tablesLeft int64
}

func (l *lag) status() pipeline.SourceStatus {
	return pipeline.SourceStatus{
		LagBytes: max(0, int64(l.end-l.confirmed)), RetainedBytes: max(0, int64(l.end-l.restart)), Lag: max(0, l.now.Sub(l.since)),
		SnapshotRows: l.snapshotRows, SnapshotTablesLeft: int(l.tablesLeft),
	}
}

// streamLock is the advisory lock that a stream's processes share for as long as they run.
// It tells Drop of a stream that is not reading its slot just now.
func streamLock(slot string) int64 { return int64(xxhash.Sum64String(messagePrefix + slot)) }

// watch holds the stream's lock, and measures the lag when no attempt does.
func (s *source) watch(ctx context.Context, report func(pipeline.SourceStatus)) {
	for again := true; again; again = sleep(ctx, monitorInterval) {
		if err := s.watchConnected(ctx, report); err != nil && ctx.Err() == nil {
			s.capture.logger.Debug("cannot measure the lag", "error", err) // an attempt would meet the same error, and report it
			sleep(ctx, refreshInterval)
		}
	}
}

func (s *source) watchConnected(ctx context.Context, report func(pipeline.SourceStatus)) error {
	conn, err := s.capture.server.connect(ctx)
	if err != nil {
		return err
	}
	defer hangUp(conn.PgConn())
	db := &sharedConn{conn: conn}
	// The timeout frees the lock of a host that is lost. A pooler, which gives out process ids of
	// its own, would keep both for its other clients.
	if err := db.exec(ctx, "take the stream's lock", fmt.Sprintf(`SELECT pg_advisory_lock_shared(%d), set_config('idle_session_timeout', '30s', false)
		WHERE pg_backend_pid() = %d`, streamLock(s.capture.slot), conn.PgConn().PID())); err != nil {
		return err
	}
	for again := true; again; again = sleep(ctx, monitorInterval) {
		m, err := measure(ctx, db, s.capture.slot)
		if err != nil {
			return err
		}
		if s.current.Load() == nil {
			report(s.age(m).status())
		}
	}
	return nil
}

// age carries the last lag forward. No commit is read meanwhile, so the seconds go on from the
// last that were known, for as long as the slot stands still behind the end of the log.
func (s *source) age(m measurement) *lag {
	next := &lag{measurement: m, since: m.now}
	if last := s.lag.Load(); last != nil {
		if next.snapshotRows = last.snapshotRows; last.confirmed == m.confirmed && m.confirmed < m.end {
			next.since, next.tablesLeft = last.since, last.tablesLeft
		}
	}
	s.lag.Store(next)
	return next
}
