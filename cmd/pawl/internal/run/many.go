package run

import (
	"context"
	"time"

	"github.com/pawl/pawl/pipeline"
)

// SuperviseWith is Supervise for a pipeline whose streams come and go. runPipeline runs p,
// and returns the sum of its streams. Of j, only Topic and Endless count.
func (r *Run) SuperviseWith(p *pipeline.Pipeline, j Job, runPipeline func(context.Context) (pipeline.Status, error)) (pipeline.Status, error) {
	monitor, err := startMonitor(r.flags.listen, p, r.Logger)
	if err != nil {
		return pipeline.Status{}, err
	}
	defer monitor.close()
	began, stopProgress := time.Now(), r.console.showProgress(p)
	status, err := runPipeline(r.Context)
	stopProgress()
	r.Summarize(status, j.Topic, time.Since(began))

	if status.State == pipeline.StateStopped {
		return status, r.Stopped(j.Endless)
	}
	if err != nil && r.flags.stayUp && r.Context.Err() == nil {
		r.Logger.Error("staying up to report the failure; a signal ends the process", "stream", status.Stream)
		<-r.Context.Done()
	}
	return status, err
}
