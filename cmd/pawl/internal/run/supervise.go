// Package run runs a subcommand's streams: it has the flags that they share, and handles
// signals, logs, --listen, the summary and the exit status.
package run

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/pawl/pawl/checkpoint"
	"github.com/pawl/pawl/cmd/pawl/internal/connect"
	"github.com/pawl/pawl/cmd/pawl/internal/exit"
	"github.com/pawl/pawl/cmd/pawl/internal/logs"
	"github.com/pawl/pawl/pipeline"
	"github.com/pawl/pawl/pipeline/deadletter"
)

// Job is one stream for a command to run.
type Job struct {
	ID      string
	Source  pipeline.Source
	Store   checkpoint.Store // nil if the source keeps its own position, or has none
	Cluster *connect.Cluster
	Topic   string
	// Destination, if set, takes the place of Cluster. Topic then only names the output, in the
	// checkpoint and in the summary.
	Destination *Destination
	Endless     bool // a signal is its normal end
}

// Supervise runs j to its end and prints the summary. The error carries the exit status.
func (r *Run) Supervise(j Job) (pipeline.Status, error) {
	p, err := r.newPipeline(j)
	if err != nil {
		return pipeline.Status{}, err
	}
	return r.SuperviseWith(p, j, func(ctx context.Context) (pipeline.Status, error) {
		err := p.Run(ctx)
		status := p.Status()[0]
		if j.Source.OneShot {
			status.Position = "" // it was stored nowhere
		}
		return status, err
	})
}

// SuperviseWith is Supervise for a pipeline whose streams come and go. runPipeline runs p,
// and returns the sum of its streams. Of j, only Topic and Endless count.
func (r *Run) SuperviseWith(p *pipeline.Pipeline, j Job, runPipeline func(context.Context) (pipeline.Status, error)) (pipeline.Status, error) {
	stopMonitor, err := startMonitor(r.flags.listen, p, r.Logger)
	if err != nil {
		return pipeline.Status{}, err
	}
	defer stopMonitor()
	began, stopProgress := time.Now(), r.console.showProgress(p)
	status, err := runPipeline(r.Context)
	stopProgress()
	r.summarize(status, j.Topic, time.Since(began))

	if status.State == pipeline.StateStopped {
		return status, r.Stopped(j.Endless)
	}
	if err != nil && r.flags.stayUp && r.Context.Err() == nil {
		r.Logger.Error("staying up to report the failure; a signal ends the process", "stream", status.Stream)
		<-r.Context.Done()
	}
	return status, err
}

func (r *Run) newPipeline(j Job) (_ *pipeline.Pipeline, err error) {
	if r.flags.standby && j.Store == nil {
		return nil, exit.Usagef("--standby needs a checkpoint in --state, which a pipe or a consumer group does not have")
	}
	target := j.Destination
	if target == nil {
		target = r.Destination(j.Cluster, j.Topic)
	}
	stream := pipeline.Stream{ID: j.ID, Source: j.Source, Store: j.Store, Dial: target.Dial}
	if j.Store != nil {
		stream.ResolveDestination = func(ctx context.Context) (string, error) { return target.NameOf(ctx, j.Topic) }
	}
	if stream.DeadLetter, err = r.DeadLetterHandler(); err != nil {
		return nil, err
	}
	opts := r.PipelineOptions()
	if !r.flags.stayUp {
		opts = append(opts, pipeline.WithLogger(logs.QuietFailures(r.Logger)))
	}
	return pipeline.New([]pipeline.Stream{stream}, opts...)
}

// DeadLetterHandler opens the file that --dead-letter names. Without the flag it returns nil.
func (r *Run) DeadLetterHandler() (pipeline.DeadLetterFunc, error) {
	if r.flags.DeadLetter == "" {
		return nil, nil
	}
	file, err := deadletter.OpenFile(r.flags.DeadLetter)
	if err != nil {
		return nil, fmt.Errorf("--dead-letter: %w", err)
	}
	return file.Write, nil
}

// Stopped is the result of a run whose context ended before its work did.
func (r *Run) Stopped(endless bool) error {
	cause := context.Cause(r.Context)
	switch bySignal, ok := errors.AsType[signalError](cause); {
	case !ok:
		return cause
	case endless:
		return nil
	default:
		return exit.BySignal(bySignal.signal, fmt.Errorf("%w before the end", cause))
	}
}
