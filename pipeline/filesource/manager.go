package filesource

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/pawl/pawl/checkpoint"
	"github.com/pawl/pawl/classify"
	"github.com/pawl/pawl/internal/wait"
	"github.com/pawl/pawl/pipeline"
)

// manager keeps a pipeline's streams in step with a set's files.
type manager struct {
	*Set
	pipeline *pipeline.Pipeline
	template pipeline.Stream

	logs     map[string]*member // by the path of the live file
	total    pipeline.Status    // of the streams that have been removed
	complete bool               // every log has been sent to its end
	gaveUp   bool               // a stream has spent its restarts on trouble that may pass
	trouble  string             // the last that was logged
	kept     string             // a log that has a checkpoint and no stream any more
}

// member is a log that has a stream, or is waiting for one.
type member struct {
	id       string
	position string
	state    pipeline.State // empty while it has no stream
	// old says that it was there when the set first ran, and so has a past that is not the set's.
	old    bool
	others atomic.Int64 // tells its stream of changes to its other files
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
	firstRun, interval := len(m.logs) == 0, endInterval
	if m.settings.follow {
		interval = searchInterval
	}
	for first := true; ; first = false {
		trouble := m.collect(ctx)
		if first || m.settings.follow {
			found, err := f.find(ctx)
			trouble = cmp.Or(trouble, err)
			for _, log := range found {
				if m.logs[log] == nil {
					m.logs[log] = &member{id: streamID(m.template.ID, log), old: first && firstRun}
				}
			}
			others := f.others()
			for log, l := range m.logs {
				l.others.Store(others[log])
			}
		}
		active, waiting, err := m.startStreams()
		if err != nil && ctx.Err() == nil {
			return err
		}
		if waiting > 0 && m.settings.follow {
			trouble = fmt.Errorf("more than %d logs match, and the others are not read until some are gone", m.settings.maxFiles)
		}
		m.report(trouble)
		if allFailed := len(m.logs) > 0; m.gaveUp || active == 0 && (allFailed || !m.settings.follow) {
			m.complete = ctx.Err() == nil
			return nil
		}
		if !wait.Sleep(ctx, interval) {
			return nil
		}
	}
}

// load learns of the logs that have a checkpoint. Even those that no pattern finds now get a
// stream, to send what was rotated away or to report what was lost.
func (m *manager) load(ctx context.Context) error {
	for began := time.Now(); ; {
		stored, err := m.Checkpoints(ctx, m.template.Store, m.template.ID)
		for _, info := range stored {
			m.logs[info.Stream.Source] = &member{id: info.Stream.ID, position: info.Position}
		}
		switch {
		case err == nil || ctx.Err() != nil:
			return nil //nolint:nilerr // a stop is no failure
		case classify.Classify(err).Disposition == classify.Fatal, !m.settings.follow && time.Since(began) >= storePatience:
			return err
		}
		m.report(err)
		wait.Sleep(ctx, searchInterval)
	}
}

// collect takes finished streams out of the pipeline, and the checkpoints of logs that are gone.
func (m *manager) collect(ctx context.Context) (trouble error) {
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
		if err := m.retire(ctx, log, l.id); err != nil {
			if ctx.Err() == nil {
				trouble = err // a checkpoint that stays does no harm, and the next look tries again
			}
			continue
		}
		m.count(st)
		delete(m.logs, log)
	}
	return trouble
}

// retire removes a finished stream, and its checkpoint if the log is gone. The set's last
// checkpoint is only emptied: without any, the next run would pass for the first, and leave
// out what was written in between.
func (m *manager) retire(ctx context.Context, log, id string) error {
	if m.kept == log {
		m.kept = ""
	}
	cfg := m.settings.tailConfig(log)
	gone := cfg.IsGone()
	if gone && (len(m.logs) > 1 || m.kept != "") {
		return m.pipeline.Forget(ctx, id)
	}
	if gone {
		if err := checkpoint.NewRegistry(m.template.Store).Reset(ctx, checkpoint.Stream{ID: id}, ""); err != nil {
			return err
		}
	}
	m.kept = log
	return m.pipeline.Remove(ctx, id)
}

// startStreams starts as many as the limit allows. It counts the logs that are being read, and
// those that must wait.
func (m *manager) startStreams() (active, waiting int, err error) {
	var idle []string
	for log, l := range m.logs {
		switch l.state {
		case "":
			idle = append(idle, log)
		case pipeline.StateFailed, pipeline.StateStopped:
		case pipeline.StateFinished:
			if m.settings.follow {
				active++
			}
		default:
			active++
		}
	}
	slices.Sort(idle)
	for ; len(idle) > 0 && active < m.settings.maxFiles; idle = idle[1:] {
		l := m.logs[idle[0]]
		if err := m.pipeline.Add(m.stream(idle[0], l)); err != nil {
			return active, len(idle), err
		}
		l.state = pipeline.StateStarting
		active++
	}
	return active, len(idle), nil
}

func (m *manager) stream(log string, l *member) pipeline.Stream {
	s, old := m.settings, l.old
	s.others = &l.others
	s.fileHeader, s.startAtEnd, s.logger = log, s.startAtEnd && old, s.logger.With("stream", l.id)
	if s.stream != "" {
		s.stream = l.id
	}
	// All of a log that is new to the set is wanted, even what has been rotated out of the pattern already.
	s.matches = func(path string) bool {
		return isNamedAfter(path, log) && (!old || m.matches(path)) && !m.excluded.hold(path)
	}
	stream := m.template
	stream.ID, stream.Source = l.id, fileSource(log, m.topic, s)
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
