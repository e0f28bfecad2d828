package pgsource

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pglogrepl"

	"github.com/pawl/pawl/pipeline"
)

const (
	monitorInterval = time.Second
	refreshInterval = 3 * time.Second
	// slowWait is how long a wait may last before it is logged.
	slowWait = 5 * time.Second
)

// keepAlive keeps the server from timing the connection out, however long a send blocks.
func (a *attempt) keepAlive() error {
	interval := time.Second
	if timeout := a.publisher.facts.senderTimeout; timeout > 0 {
		interval = min(interval, timeout/4)
	}
	for sleep(a.work, interval) {
		if err := a.stream.Ping(); err != nil {
			return serverError("write to the replication connection", err)
		}
	}
	return nil
}

// monitor reports the lag and looks for new tables. It is also how a stream that is
// blocked on Kafka learns of a shutdown, which waits for the stream to hang up.
func (a *attempt) monitor() error {
	for refreshAt := time.Now().Add(refreshInterval); ; {
		if err := a.report(); err != nil {
			return err
		}
		if !sleep(a.work, monitorInterval) {
			return nil
		}
		began := time.Now()
		if began.Before(refreshAt) {
			continue
		}
		switch members, err := a.publisher.refresh(a.work); {
		case err == nil:
			select {
			case <-a.members:
			default:
			}
			a.members <- members
		case !metDDL(err):
			return err
		}
		// A large catalog is read less often.
		refreshAt = began.Add(min(max(refreshInterval, 50*time.Since(began)), 10*refreshInterval))
	}
}

func (a *attempt) report() error {
	var end, restart pglogrepl.LSN
	var now time.Time
	if err := a.db.scan(a.work, "measure the lag", `SELECT pg_current_wal_lsn()::text, now(), coalesce(
		(SELECT restart_lsn FROM pg_replication_slots WHERE slot_name = $1), pg_current_wal_lsn())::text`, []any{a.slot}, &end, &now, &restart); err != nil {
		return err
	}
	confirmed, oldest := a.progress.behind()
	status := pipeline.SourceStatus{
		LagBytes:           max(0, int64(end-confirmed)),
		RetainedBytes:      max(0, int64(end-restart)),
		SnapshotRows:       a.progress.snapshotRows.Load(),
		SnapshotTablesLeft: int(a.progress.tablesLeft.Load()),
	}
	if !oldest.IsZero() {
		status.Lag = max(0, now.Sub(oldest))
	}
	if waiting := a.progress.waiting.Load(); waiting != nil {
		status.Waiting = *waiting
	}
	a.out.Report(status)
	return nil
}

// progress is what the monitor reports of the other goroutines.
type progress struct {
	snapshotRows, tablesLeft atomic.Int64
	waiting                  atomic.Pointer[string]

	mu        sync.Mutex
	confirmed pglogrepl.LSN
	// unconfirmed has an entry for each second's commits, oldest first.
	unconfirmed []commits
}

type commits struct {
	first time.Time
	last  pglogrepl.LSN
}

func (p *progress) begin(commit pglogrepl.LSN, at time.Time) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if n := len(p.unconfirmed); n > 0 && at.Sub(p.unconfirmed[n-1].first) < time.Second {
		p.unconfirmed[n-1].last = commit
	} else {
		p.unconfirmed = append(p.unconfirmed, commits{at, commit})
	}
}

func (p *progress) confirm(lsn pglogrepl.LSN) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.confirmed = lsn
	p.unconfirmed = slices.DeleteFunc(p.unconfirmed, func(c commits) bool { return c.last < lsn })
}

// behind returns the stored position, and the time of the oldest commit read since, if any.
func (p *progress) behind() (confirmed pglogrepl.LSN, oldest time.Time) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.unconfirmed) > 0 {
		oldest = p.unconfirmed[0].first
	}
	return p.confirmed, oldest
}
