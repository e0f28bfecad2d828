package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"sync"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/pawl/pawl/checkpoint"
	"github.com/pawl/pawl/internal/fault"
	"github.com/pawl/pawl/pipeline"
	"github.com/pawl/pawl/pipeline/deadletter"
	"github.com/pawl/pawl/producer"
)

// signalEcho is how long a repeated signal counts as the first one. Programs such
// as timeout signal both their child and its process group.
const signalEcho = 500 * time.Millisecond

// job is one stream for a command to run.
type job struct {
	id      string
	source  pipeline.Source
	store   checkpoint.Store // nil if the source keeps its own position, or has none
	cluster *cluster
	topic   string
	endless bool // a signal is its normal end
}

// run is one supervised run: signals, logs, the monitor, the summary and the exit status.
type run struct {
	flags   *runFlags
	console *console
	// ctx ends with the first SIGINT or SIGTERM. A second one ends the process.
	ctx  context.Context
	stop func()
}

// signalError is the cause of a context that a signal has ended.
type signalError struct {
	signal syscall.Signal
	at     time.Time
}

func (e signalError) Error() string {
	return fmt.Sprintf("stopped by signal %d (%v)", e.signal, e.signal)
}

// start takes over the signals until the run's stop is called, once.
func (f *runFlags) start(cmd *cobra.Command) *run { return f.startDeaf(cmd, 0) }

// next starts a run that follows r, and that an echo of r's signal does not end.
func (r *run) next(cmd *cobra.Command) *run {
	bySignal, _ := errors.AsType[signalError](context.Cause(r.ctx))
	return r.flags.startDeaf(cmd, time.Until(bySignal.at.Add(signalEcho)))
}

// startDeaf starts a run that ignores signals for a while.
func (f *runFlags) startDeaf(cmd *cobra.Command, deaf time.Duration) *run {
	hearsFrom := time.Now().Add(max(0, deaf))
	ctx, cancel := context.WithCancelCause(cmd.Context())
	console := newConsole(cmd.OutOrStdout(), cmd.ErrOrStderr())
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, syscall.SIGINT, syscall.SIGTERM)
	stopped := make(chan struct{})
	var watching sync.WaitGroup
	watching.Go(func() {
		defer signal.Stop(signals)
		for ctx.Err() == nil {
			select {
			case received := <-signals:
				if now := time.Now(); !now.Before(hearsFrom) {
					number, _ := received.(syscall.Signal)
					cancel(signalError{number, now})
					console.logger.Info("draining and stopping; a second signal ends the process at once", "signal", received)
				}
			case <-ctx.Done():
			}
		}
		select {
		case <-time.After(signalEcho):
		case <-stopped:
		}
	})
	stop := func() {
		cancel(nil)
		close(stopped)
		watching.Wait()
	}
	return &run{flags: f, console: console, ctx: ctx, stop: stop}
}

// supervise runs j to its end and prints the summary. The error carries the exit status.
func (r *run) supervise(j job) (pipeline.Status, error) {
	target := &destination{cluster: j.cluster, topic: j.topic, dialEngine: r.flags.dialer(j.cluster)}
	stream := pipeline.Stream{ID: j.id, Source: j.source, Store: j.store, Dial: target.dial}
	if r.flags.deadLetter != "" {
		file, err := deadletter.OpenFile(r.flags.deadLetter)
		if err != nil {
			return pipeline.Status{}, fmt.Errorf("--dead-letter: %w", err)
		}
		stream.DeadLetter = file.Write
	}
	monitor, err := startMonitor(r.flags.listen, r.console.logger)
	if err != nil {
		return pipeline.Status{}, err
	}
	defer monitor.close()

	var status pipeline.Status
	began := time.Now()
	if j.store != nil {
		// A checkpoint names its cluster by id, which only the cluster can tell.
		// Asking is a stream with no input, so it is retried and shown like any other.
		status, err = r.runStream(pipeline.Stream{ID: j.id, Source: noInput(), Dial: target.dial}, monitor)
		stream.Destination = target.identity()
	}
	if err == nil {
		restarts := status.Restarts
		status, err = r.runStream(stream, monitor)
		status.Restarts += restarts
	}
	if j.source.OneShot {
		status.Position = "" // it was stored nowhere
	}
	r.console.summarize(status, j.topic, time.Since(began))

	if status.State == pipeline.StateStopped {
		return status, r.stopped(j.endless)
	}
	if err != nil && r.flags.stayUp && r.ctx.Err() == nil {
		r.console.logger.Error("staying up to report the failure; a signal ends the process", "stream", j.id)
		<-r.ctx.Done()
	}
	return status, err
}

func (r *run) runStream(stream pipeline.Stream, monitor *monitor) (pipeline.Status, error) {
	p, err := pipeline.New([]pipeline.Stream{stream}, r.flags.pipelineOptions(r.console.logger)...)
	if err != nil {
		return pipeline.Status{Stream: stream.ID, State: pipeline.StateFailed}, err
	}
	monitor.show(p)
	stopProgress := r.console.showProgress(p)
	defer stopProgress()
	err = p.Run(r.ctx)
	return p.Status()[0], err
}

// stopped is the result of a run whose context ended before its work did.
func (r *run) stopped(endless bool) error {
	cause := context.Cause(r.ctx)
	switch bySignal, ok := errors.AsType[signalError](cause); {
	case !ok:
		return cause
	case endless:
		return nil
	default:
		return &exitError{status: exitSignal + int(bySignal.signal), err: fmt.Errorf("%w before the end", cause)}
	}
}

func noInput() pipeline.Source {
	return pipeline.Source{
		Read:    func(context.Context, string, *pipeline.Output) error { return nil },
		Confirm: func(context.Context, string) error { return nil },
	}
}

// destination is a topic in the cluster that answered the first dial.
type destination struct {
	cluster    *cluster
	topic      string
	dialEngine pipeline.Dialer
	clusterID  string // a stream dials once at a time, so this needs no lock
}

// identity is stored with the checkpoint. It has no broker address, since those change.
func (d *destination) identity() string { return "kafka:" + d.clusterID + "/" + d.topic }

// dial refuses a missing topic at the start, and another cluster later.
func (d *destination) dial(ctx context.Context, opts ...producer.Option) (*producer.NonTransactionalSender, error) {
	sender, err := d.dialEngine(ctx, opts...)
	if err != nil {
		return nil, d.cluster.explainHangUp(err)
	}
	var topics []string
	if d.clusterID == "" {
		topics = []string{d.topic} // later, brokers that are starting up may not know it yet
	}
	id, err := d.cluster.identify(ctx, topics...)
	if err == nil && d.clusterID != "" && id != d.clusterID {
		err = fault.Fatal("cluster_changed", fmt.Errorf("the brokers now belong to cluster %q, and this run began with %q", id, d.clusterID))
	}
	if err != nil {
		_ = sender.Close(ctx) // it holds no record
		return nil, err
	}
	d.clusterID = id
	return sender, nil
}
