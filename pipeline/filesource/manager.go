package filesource

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync/atomic"
	"time"

	"github.com/pawl/pawl/checkpoint"
	"github.com/pawl/pawl/classify"
	"github.com/pawl/pawl/internal/wait"
	"github.com/pawl/pawl/pipeline"
	"github.com/pawl/pawl/pipeline/filesource/internal/tail"
)

// manager keeps a pipeline's streams in step with a set's files.
type manager struct {
	*Set
	pipeline *pipeline.Pipeline
	template pipeline.Stream

	logs     map[string]*trackedLog // by the path of the live file
	total    pipeline.Status        // of the streams that have been removed
	complete bool                   // every log has been sent to its end
	gaveUp   bool                   // a stream has spent its restarts on trouble that may pass
	trouble  string                 // the last that was logged
	recorded bool                   // the store has an entry for a pattern
}

// trackedLog is a log that has a stream, or is waiting for one.
type trackedLog struct {
	id       string
	position string
	state    pipeline.State // empty while it has no stream
	// past is nil unless it was there when the set first ran, and so has a past that is not the set's.
	past   *tail.Past
	folder os.FileInfo // in which this process has seen its live file, or nil

	away     atomic.Bool // its last stream ended while its folder was away
	archived int64       // archiveStamp before that stream began

	// These tell its stream of changes to its files.
	activity activity
	others   atomic.Int64
	changed  chan struct{}
}

func newTrackedLog(id, position string) *trackedLog {
	return &trackedLog{id: id, position: position, changed: make(chan struct{}, 1)}
}

// observe wakes the log's stream if its files have changed.
func (l *trackedLog) observe(now activity) {
	if now == l.activity {
		return
	}
	l.activity = now
	l.others.Store(now.others)
	select {
	case l.changed <- struct{}{}:
	default:
	}
}

// manage returns nil when ctx ends or nothing is left to do.
func (m *manager) manage(ctx context.Context) error {
	if err := m.load(ctx); err != nil || ctx.Err() != nil {
		return err
	}
	f := &finder{Set: m.Set, position: func(log string) (string, bool) {
		if l := m.logs[log]; l != nil {
			return l.position, true
		}
		return "", false
	}}
	firstRun, interval := len(m.logs) == 0 && !m.recorded, endInterval
	if m.settings.follow {
		interval = searchInterval
	}
	for first := true; ; first = false {
		trouble := m.removeFinished(ctx)
		if first || m.settings.follow {
			trouble = cmp.Or(m.search(ctx, f, first && firstRun), trouble)
		}
		n, err := m.startStreams()
		switch {
		case err != nil && ctx.Err() == nil:
			return err
		case n.waiting > 0 && m.settings.follow:
			trouble = fmt.Errorf("more than %d logs match, and the others are not read until some are gone", m.settings.maxFiles)
		case len(n.away) > 0 && trouble == nil:
			trouble = fmt.Errorf("the folder of %s is absent or empty; its checkpoints stay in case it comes back", n.away[0])
		}
		m.report(trouble)
		if allFailed := len(m.logs) > 0 && len(n.away) == 0; m.gaveUp || n.active == 0 && (allFailed || !m.settings.follow) {
			m.complete = ctx.Err() == nil
			return nil
		}
		if !wait.Sleep(ctx, interval) {
			return nil
		}
	}
}

// search adds the logs that are new, and tells the others of changes.
func (m *manager) search(ctx context.Context, f *finder, old bool) (trouble error) {
	found, trouble := f.find(ctx)
	for log := range found {
		if m.logs[log] == nil {
			m.logs[log] = newTrackedLog(streamID(m.template.ID, log), "")
			if cfg := m.settings.tailConfig(log); old {
				m.logs[log].past = cfg.NotePast()
			}
		}
	}
	for log, l := range m.logs {
		l.observe(found[log])
	}
	if len(m.logs) == 0 {
		return cmp.Or(m.recordPatterns(ctx), trouble)
	}
	return trouble
}

// recordPatterns gives each pattern an entry in the store. A set that may have no checkpoint needs
// that, or its next run would pass for the first and leave out what was written in between.
func (m *manager) recordPatterns(ctx context.Context) error {
	if m.recorded {
		return nil
	}
	for _, p := range m.patterns {
		err := checkpoint.NewRegistry(m.template.Store).Add(ctx, p.entry(m.template.ID), "")
		if err != nil && !errors.Is(err, checkpoint.ErrExists) {
			return err
		}
	}
	m.recorded = true
	return nil
}

// load learns of the logs that have a checkpoint. Even those that no pattern finds now get a
// stream, to send what was rotated away or to report what was lost.
func (m *manager) load(ctx context.Context) error {
	for began := time.Now(); ; {
		stored, err := checkpoint.NewRegistry(m.template.Store).List(ctx)
		for _, info := range stored {
			if m.owns(m.template.ID, info.Stream) {
				m.logs[info.Stream.Source] = newTrackedLog(info.Stream.ID, info.Position)
			}
			m.recorded = m.recorded || slices.ContainsFunc(m.patterns, func(p pattern) bool { return p.entry(m.template.ID) == info.Stream })
		}
		switch {
		case err == nil || ctx.Err() != nil:
			return nil //nolint:nilerr // a stop is no failure
		case classify.Classify(err).Disposition == classify.Fatal, !m.settings.follow && time.Since(began) >= storeOutageTimeout:
			return err
		}
		m.report(err)
		wait.Sleep(ctx, searchInterval)
	}
}

// removeFinished takes finished streams out of the pipeline, and the checkpoints of logs that are gone.
func (m *manager) removeFinished(ctx context.Context) (trouble error) {
	statuses := map[string]pipeline.Status{}
	for _, st := range m.pipeline.Status() {
		statuses[st.Stream] = st
	}
	for log, l := range m.logs {
		st, listed := statuses[l.id]
		if !listed {
			continue
		}
		// Idle streams never notice an outage. They must not keep alive a process that a restart would mend.
		m.gaveUp = m.gaveUp || st.State == pipeline.StateFailed && classify.Classify(st.LastFailure).Disposition != classify.Fatal
		if l.state, l.position = st.State, cmp.Or(st.Position, l.position); st.State != pipeline.StateFinished {
			continue
		}
		if err := m.removeStream(ctx, log, l); err != nil {
			if ctx.Err() == nil {
				trouble = err // a checkpoint that stays does no harm, and the next look tries again
			}
			continue
		}
		m.count(st)
	}
	return trouble
}

// removeStream removes a finished stream, and its checkpoint if the log is gone.
func (m *manager) removeStream(ctx context.Context, log string, l *trackedLog) (err error) {
	away := l.away.Load() || m.isAway(log, l.folder)
	if cfg := m.settings.tailConfig(log); away || !cfg.IsGone() {
		err = m.pipeline.Remove(ctx, l.id)
	} else if err = m.recordPatterns(ctx); err == nil {
		err = m.pipeline.Forget(ctx, l.id)
	}
	switch {
	case err != nil:
	case away:
		l.state, l.past = "", nil // it gets a new stream when its folder is back
		l.away.Store(true)
	default:
		delete(m.logs, log)
	}
	return err
}

// logCounts counts the logs that are being read, and those that the limit keeps waiting.
type logCounts struct {
	active, waiting int
	away            []string // the logs that wait for their folder
}

// startStreams starts as many as the limit allows.
func (m *manager) startStreams() (n logCounts, err error) {
	var idle []string
	for log, l := range m.logs {
		switch l.state {
		case "":
			idle = append(idle, log)
		case pipeline.StateFailed, pipeline.StateStopped:
		case pipeline.StateFinished:
			if m.settings.follow {
				n.active++
			}
		default:
			n.active++
		}
	}
	slices.Sort(idle)
	for _, log := range idle {
		switch l := m.logs[log]; {
		case n.active >= m.settings.maxFiles:
			n.waiting++
		case l.away.Load() && m.isAway(log, l.folder) && l.archived == m.archiveStamp(log):
			n.away = append(n.away, log)
		default:
			l.away.Store(false)
			l.archived = m.archiveStamp(log)
			if _, err := os.Lstat(log); err == nil {
				l.folder, _ = os.Stat(filepath.Dir(log))
			}
			if err := m.pipeline.Add(m.stream(log, l)); err != nil {
				return n, err
			}
			l.state = pipeline.StateStarting
			n.active++
		}
	}
	return n, nil
}

// archiveStamp changes when a file comes to one of the folders that a log is rotated to.
func (m *manager) archiveStamp(log string) (sum int64) {
	for _, dir := range m.settings.tailConfig(log).Folders {
		if info, err := os.Stat(dir); err == nil {
			sum += info.ModTime().UnixNano()
		}
	}
	return sum
}

func (m *manager) stream(log string, l *trackedLog) pipeline.Stream {
	s, old, folder := m.settings, l.past != nil, l.folder
	s.fileHeader, s.startAtEnd, s.logger = log, s.startAtEnd && old, s.logger.With("stream", l.id)
	if s.stream != "" {
		s.stream = l.id
	}
	cfg := s.tailConfig(log)
	cfg.Past = l.past
	cfg.Set = &tail.Set{
		// All of a log that is new to the set is wanted, even what has been rotated out of the pattern already.
		Wants: func(path string) bool {
			return isNamedAfter(path, log) && (!old || m.matches(path)) && !m.excluded.hold(path)
		},
		IsAway: func() bool {
			l.away.Store(m.isAway(log, folder))
			return l.away.Load()
		},
		Others: &l.others, Changed: l.changed,
	}
	stream := m.template
	stream.ID, stream.Source = l.id, fileSource(cfg, m.topic, s)
	return stream
}

// report logs trouble once, for as long as it stays the same.
func (m *manager) report(trouble error) {
	text := ""
	if trouble != nil {
		text = trouble.Error()
	}
	if text != "" && text != m.trouble {
		m.settings.logger.Error("some files may not be read for now", "error", text)
	}
	m.trouble = text
}

func (m *manager) count(st pipeline.Status) {
	sum := &m.total
	sum.Sender.Accepted += st.Sender.Accepted
	sum.Sender.Acknowledged += st.Sender.Acknowledged
	sum.Sender.Failed += st.Sender.Failed
	sum.Sender.Aborted += st.Sender.Aborted
	sum.DeadLetters += st.DeadLetters
	sum.Restarts += st.Restarts
	sum.Source.Losses += st.Source.Losses
}
