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
	// Destination, if set, takes the place of Cluster. Topic is then only for the summary.
	Destination *Destination
	Endless     bool // a signal is its normal end
}

// Supervise runs j to its end and prints the summary. The error carries the exit status.
func (r *Run) Supervise(j Job) (pipeline.Status, error) {
	stream, target, err := r.newStream(j)
	if err != nil {
		return pipeline.Status{}, err
	}
	monitor, err := startMonitor(r.flags.listen, r.Logger)
	if err != nil {
		return pipeline.Status{}, err
	}
	defer monitor.close()

	var status pipeline.Status
	began := time.Now()
	if j.Store != nil {
		// A checkpoint names its cluster by id, which only the cluster can tell.
		// Asking is a stream with no input, so it is retried and shown like any other.
		status, err = r.runStream(pipeline.Stream{ID: j.ID, Source: noInput(), Dial: target.Dial}, monitor)
		if err == nil {
			stream.Destination, err = target.Resolve(r.Context)
		}
	}
	if err == nil {
		restarts := status.Restarts
		status, err = r.runStream(stream, monitor)
		status.Restarts += restarts
	}
	if j.Source.OneShot {
		status.Position = "" // it was stored nowhere
	}
	r.Summarize(status, j.Topic, time.Since(began))

	if status.State == pipeline.StateStopped {
		return status, r.Stopped(j.Endless)
	}
	if err != nil && r.flags.stayUp && r.Context.Err() == nil {
		r.Logger.Error("staying up to report the failure; a signal ends the process", "stream", j.ID)
		<-r.Context.Done()
	}
	return status, err
}

func (r *Run) newStream(j Job) (pipeline.Stream, *Destination, error) {
	target := j.Destination
	if target == nil {
		target = r.Destination(j.Cluster, j.Topic)
	}
	deadLetter, err := r.DeadLetterHandler()
	return pipeline.Stream{ID: j.ID, Source: j.Source, Store: j.Store, Dial: target.Dial, DeadLetter: deadLetter}, target, err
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

// RunPipeline runs p until it ends or a signal comes, with --listen and the progress line.
// It is for a subcommand with several streams, which then calls Summarize and Stopped itself.
func (r *Run) RunPipeline(p *pipeline.Pipeline) error {
	monitor, err := startMonitor(r.flags.listen, r.Logger)
	if err != nil {
		return err
	}
	defer monitor.close()
	monitor.show(p)
	defer r.console.showProgress(p)()
	return p.Run(r.Context)
}

func (r *Run) runStream(stream pipeline.Stream, monitor *monitor) (pipeline.Status, error) {
	p, err := pipeline.New([]pipeline.Stream{stream}, r.PipelineOptions()...)
	if err != nil {
		return pipeline.Status{Stream: stream.ID, State: pipeline.StateFailed}, err
	}
	monitor.show(p)
	stopProgress := r.console.showProgress(p)
	defer stopProgress()
	err = p.Run(r.Context)
	return p.Status()[0], err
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

func noInput() pipeline.Source {
	return pipeline.Source{
		Read:    func(context.Context, string, *pipeline.Output) error { return nil },
		Confirm: func(context.Context, string) error { return nil },
	}
}
