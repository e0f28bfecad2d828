package filesource

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync/atomic"
	"time"

	"github.com/pawl/pawl/checkpoint"
	"github.com/pawl/pawl/classify"
	"github.com/pawl/pawl/internal/tail"
	"github.com/pawl/pawl/internal/wait"
	"github.com/pawl/pawl/pipeline"
)

// manager keeps a pipeline's streams in step with a set's files.
type manager struct {
	*Set
	pipeline *pipeline.Pipeline
	template pipeline.Stream

	logs     map[string]*trackedLog // by the path of the live file
	logOf    map[string]string      // for each file of the last search; "" if it is of none
	since    time.Time              // the set has been running at this time, if not earlier
	turns    int                    // how many streams have been started
	crowded  atomic.Bool            // logs are waiting for their turn
	total    pipeline.Status        // of the streams that have been removed
	complete bool                   // every log has been sent to its end
	gaveUp   bool                   // a stream has spent its restarts on trouble that may pass
	trouble  string                 // the last that was logged
	recorded bool                   // the store has an entry for a pattern
}

// trackedLog is a log that has a stream, or is waiting for one.
type trackedLog struct {
	settings
	log          *tail.Log
	id, position string
	state        pipeline.State // empty while it has no stream
	turn         int            // the last that it had
	folder       os.FileInfo    // in which this process has seen its live file, or nil
	lastSeen     time.Time      // of any file of it, while its stream stands by
}

// manage returns nil when ctx ends or nothing is left to do.
func (m *manager) manage(ctx context.Context) error {
	if err := m.load(ctx); err != nil || ctx.Err() != nil {
		return err
	}
	firstRun := len(m.logs) == 0 && !m.recorded
	for first := true; ; first = false {
		trouble := m.removeEnded(ctx)
		if first || m.settings.Follow {
			trouble = cmp.Or(m.search(ctx, first && firstRun), trouble)
		}
		active, absent, err := m.startStreams()
		if err != nil && ctx.Err() == nil {
			return err
		}
		m.report(cmp.Or(trouble, absent))
		if m.gaveUp || active == 0 && (!m.settings.Follow || m.allFailed()) {
			m.complete = ctx.Err() == nil
			return nil
		}
		interval := searchInterval
		if !m.settings.Follow {
			interval = endInterval + time.Duration(active)*endIntervalPerLog
		}
		if !wait.Sleep(ctx, interval) {
			return nil
		}
	}
}

func (m *manager) allFailed() bool {
	for _, l := range m.logs {
		if l.state == "" || l.state == pipeline.StateFinished {
			return false
		}
	}
	return len(m.logs) > 0
}

// track starts to keep a log. Unless it is old, which means that it was there when the set first
// ran, all of it is wanted, even what has been rotated out of the pattern already.
func (m *manager) track(ctx context.Context, log, position string, old bool) {
	l := &trackedLog{settings: m.settings, id: m.settings.streamID(m.template.ID, log), position: position}
	if l.Path, l.Logger, l.StartAtEnd = log, l.Logger.With("stream", l.id), old && l.StartAtEnd; l.stream != "" {
		l.stream = l.id
	}
	l.warned = map[int64]bool{}
	l.Set = &tail.Set{Matches: m.matches, IsAway: func() bool { return m.isAway(log, l.folder) }, IsCrowded: m.crowded.Load}
	l.Keep = func(path string) bool {
		return !old && !m.excluded.hold(path) || !m.settings.StartAtEnd && m.matches(path)
	}
	if m.logs[log], l.log = l, tail.New(l.Config); position == "" {
		l.log.NotePast(ctx)
	}
}

// search adds the logs that are new.
func (m *manager) search(ctx context.Context, old bool) error {
	found, trouble := m.find(ctx)
	late := false // a log may have been found only by the time of its files
	for _, log := range found {
		if m.logs[log] == nil {
			m.track(ctx, log, "", old)
			_, absent := os.Lstat(log)
			late = late || absent != nil && !old
		}
	}
	if len(m.logs) == 0 || late {
		return cmp.Or(m.recordPatterns(ctx), trouble)
	}
	return trouble
}

// recordPatterns gives each pattern an entry in the store. A set that may have no checkpoint needs
// that, or its next run would pass for the first and leave out what was written in between. The entry's
// position is since, which the checkpoints no longer tell once they have moved on.
func (m *manager) recordPatterns(ctx context.Context) error {
	if m.recorded {
		return nil
	}
	for _, entry := range m.patterns.entries(m.template.ID) {
		if err := checkpoint.NewRegistry(m.template.Store).Add(ctx, entry, m.since.UTC().Format(time.RFC3339Nano)); err != nil && !errors.Is(err, checkpoint.ErrExists) {
			return err
		}
	}
	m.recorded = true
	return nil
}

// load learns of the logs that have a checkpoint. Even those that no pattern finds now get a
// stream, to send what was rotated away or to report what was lost.
func (m *manager) load(ctx context.Context) error {
	entries := m.patterns.entries(m.template.ID)
	for began := time.Now(); ; {
		stored, err := checkpoint.NewRegistry(m.template.Store).List(ctx)
		for _, info := range stored {
			switch {
			case m.owns(m.template.ID, info.Stream):
				m.track(ctx, info.Stream.Source, info.Position, false)
			case info.Stream.Kind != Kind && slices.Contains(entries, info.Stream):
				m.recorded = true
				if since, err := time.Parse(time.RFC3339Nano, info.Position); err == nil {
					info.UpdatedAt = since
				}
			default:
				continue
			}
			if !info.UpdatedAt.IsZero() && info.UpdatedAt.Before(m.since) {
				m.since = info.UpdatedAt
			}
		}
		switch {
		case err == nil || ctx.Err() != nil:
			return nil //nolint:nilerr // a stop is no failure
		case classify.Classify(err).Disposition == classify.Fatal, !m.settings.Follow && time.Since(began) >= storeOutageTimeout:
			return err
		}
		m.report(err)
		wait.Sleep(ctx, searchInterval)
	}
}

// removeEnded takes streams out of the pipeline that have no more to do, and the checkpoints of logs that are gone.
func (m *manager) removeEnded(ctx context.Context) (trouble error) {
	statuses := map[string]pipeline.Status{}
	for _, st := range m.pipeline.Status() {
		statuses[st.Stream] = st
	}
	for log, l := range m.logs {
		st, listed := statuses[l.id]
		if !listed {
			continue
		}
		dismissed := l.isDismissed(st)
		// Idle streams never notice an outage. They must not keep alive a process that a restart would mend.
		m.gaveUp = m.gaveUp || st.State == pipeline.StateFailed && classify.Classify(st.LastFailure).Disposition != classify.Fatal
		if l.state, l.position = st.State, cmp.Or(st.Position, l.position); st.State != pipeline.StateFinished && !dismissed {
			continue
		}
		var err error
		gone := !dismissed && l.log.IsGone() && l.Activity() == 0
		if !gone {
			err = m.pipeline.Remove(ctx, l.id)
		} else if err = m.recordPatterns(ctx); err == nil {
			err = m.pipeline.Forget(ctx, l.id)
		}
		if err != nil && !dismissed {
			trouble = err // a checkpoint that stays does no harm, and the next look tries again
			continue
		}
		if l.state, l.log.Losses = "", 0; gone || dismissed || !l.Follow {
			delete(m.logs, log)
		}
		m.count(st)
	}
	return trouble
}

// isDismissed reports whether a stream has stood by for a log that is gone. Its holder then removes
// the checkpoint, which must not fail this process. A log that is made again is found anew.
func (l *trackedLog) isDismissed(st pipeline.Status) bool {
	if st.State != pipeline.StateStandby || l.state != pipeline.StateStandby || !slices.Contains([]int64{0, tail.Away}, l.Activity()) {
		l.lastSeen = time.Now()
	}
	return time.Since(l.lastSeen) >= standbyGoneAfter ||
		st.State == pipeline.StateFailed && l.state == pipeline.StateStandby && errors.Is(st.LastFailure, checkpoint.ErrFenced)
}

// startStreams starts as many as the limit allows, those first that have waited longest. It returns how many are
// active, and names one of the logs that wait for their folder.
func (m *manager) startStreams() (active int, absent, err error) {
	var waiting []*trackedLog
	for _, log := range slices.Sorted(maps.Keys(m.logs)) {
		switch l := m.logs[log]; l.state {
		case "":
			// Only its stream can tell what has become of a log that has no sure file.
			if last := l.log.Activity(); l.turn == 0 || last == 0 || last != l.Activity() {
				waiting = append(waiting, l)
			} else if last == tail.Away && absent == nil {
				absent = fmt.Errorf("the folder of %s is absent or empty; its checkpoints stay in case it comes back", l.Path)
			}
		case pipeline.StateFailed, pipeline.StateStopped, pipeline.StateFinished:
		default:
			active++
		}
	}
	slices.SortStableFunc(waiting, func(a, b *trackedLog) int { return cmp.Compare(a.turn, b.turn) })
	room := max(0, m.settings.maxFiles-active)
	m.crowded.Store(len(waiting) > room)
	for _, l := range waiting[:min(room, len(waiting))] {
		if _, err := os.Lstat(l.Path); err == nil {
			l.folder, _ = os.Stat(filepath.Dir(l.Path))
		}
		m.turns++
		l.state, l.turn = pipeline.StateStarting, m.turns
		stream := m.template
		stream.ID, stream.Source = l.id, fileSource(l.log, m.topic, l.settings)
		if err := m.pipeline.Add(stream); err != nil {
			return active, absent, err
		}
		active++
	}
	return active, absent, nil
}

// report logs trouble once, for as long as it stays the same.
func (m *manager) report(trouble error) {
	if text := fmt.Sprint(trouble); text != m.trouble {
		if m.trouble = text; trouble != nil && !errors.Is(trouble, context.Canceled) {
			m.settings.Logger.Error("some files may not be read for now", "error", text)
		}
	}
}

func (m *manager) count(st pipeline.Status) {
	sum := &m.total
	sum.Sender.Accepted += st.Sender.Accepted
	sum.Sender.Acknowledged += st.Sender.Acknowledged
	sum.Sender.Failed += st.Sender.Failed
	sum.Sender.Aborted += st.Sender.Aborted
	sum.Sender.SetAside += st.Sender.SetAside
	sum.DeadLetters += st.DeadLetters
	sum.Restarts += st.Restarts
	sum.Source.Losses += st.Source.Losses
}
