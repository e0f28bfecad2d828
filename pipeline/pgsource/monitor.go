package pgsource

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/pawl/pawl/pipeline"
	"github.com/pawl/pawl/pipeline/pgsource/internal/wal"
)

const (
	monitorInterval = time.Second
	// slowWait is how long a wait may last before it is logged.
	slowWait = 5 * time.Second
)

// keepAlive keeps the server from timing the connection out, however long a send blocks.
func (a *attempt) keepAlive() error {
	interval := time.Second
	if timeout := a.facts.senderTimeout; timeout > 0 {
		interval = min(interval, timeout/4)
	}
	for sleep(a.work, interval) {
		if err := a.stream.Ping(); err != nil {
			return serverError("write to the replication connection", err)
		}
	}
	return nil
}

// monitor reports the lag. It is also how a stream that is blocked on Kafka learns of a
// shutdown, which waits for the stream to hang up.
func (a *attempt) monitor(latest *atomic.Pointer[lag]) error {
	for again := true; again; again = sleep(a.work, monitorInterval) {
		m, err := measure(a.work, a.db, a.capture.slot)
		if err != nil {
			return err
		}
		l := &lag{measurement: m, since: a.progress.oldest(m.now), snapshotRows: a.progress.snapshotRows.Load(), tablesLeft: a.progress.tablesLeft.Load()}
		latest.Store(l)
		status := l.status()
		status.OutOfSync = *a.progress.outOfSync.Load()
		if waiting := a.progress.waiting.Load(); waiting != nil {
			status.Waiting = *waiting
		} else if a.progress.rereading.Load() {
			status.Waiting = whyRereading
		}
		a.out.Report(status)
		if err := m.standbys.check(a.capture.server, false); err != nil {
			return err
		}
	}
	return nil
}

// waitFor shows why the source is held up, until it is called with "".
func (a *attempt) waitFor(why string) {
	if why == "" {
		a.progress.waiting.Store(nil)
	} else if a.progress.waiting.Swap(&why) == nil {
		a.capture.logger.Warn(why)
	}
}

// progress is what the monitor reports of the other goroutines.
type progress struct {
	snapshotRows, tablesLeft atomic.Int64
	waiting                  atomic.Pointer[string]
	outOfSync                atomic.Pointer[[]pipeline.OutOfSync]
	rereading                atomic.Bool // the snapshot's last chunk was given up

	mu sync.Mutex
	// unconfirmed has an entry for each second's commits, oldest first.
	unconfirmed []commits
}

type commits struct {
	first time.Time
	last  wal.LSN
}

func (p *progress) begin(commit wal.LSN, at time.Time) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if n := len(p.unconfirmed); n > 0 && at.Sub(p.unconfirmed[n-1].first) < time.Second {
		p.unconfirmed[n-1].last = commit
	} else {
		p.unconfirmed = append(p.unconfirmed, commits{at, commit})
	}
}

func (p *progress) confirm(lsn wal.LSN) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.unconfirmed = slices.DeleteFunc(p.unconfirmed, func(c commits) bool { return c.last < lsn })
}

// oldest returns the time of the oldest commit that is read and not yet confirmed, or else now.
func (p *progress) oldest(now time.Time) time.Time {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.unconfirmed) == 0 {
		return now
	}
	return p.unconfirmed[0].first
}
