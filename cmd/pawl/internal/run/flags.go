package run

import (
	"cmp"
	"crypto/tls"
	"errors"
	"slices"
	"time"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/pawl/pawl/classify"
	"github.com/pawl/pawl/cmd/pawl/internal/connect"
	"github.com/pawl/pawl/cmd/pawl/internal/exit"
	"github.com/pawl/pawl/cmd/pawl/internal/logs"
	"github.com/pawl/pawl/pipeline"
)

const defaultRestarts, unlimitedRestarts = 10, -1

// Flags are the flags of every command that runs a stream.
type Flags struct {
	// RestartForever lifts the default limit on restarts. It is for a run that has no end, which
	// must outlast an outage. Set it before Register or, if another flag decides, before Start.
	RestartForever bool

	SenderFlags
	checkpointInterval time.Duration
	gracePeriod        time.Duration
	maxRestarts        int
	DeadLetter         string
	maxDeadLetters     int
	listen             string
	stayUp, standby    bool
}

// Register adds the flags to cmd.
func (f *Flags) Register(cmd *cobra.Command) {
	flags := cmd.Flags()
	restarts := defaultRestarts
	if f.RestartForever {
		restarts = unlimitedRestarts
	}
	f.SenderFlags.Register(cmd)
	flags.DurationVar(&f.checkpointInterval, "checkpoint-interval", time.Second, "least time between two checkpoints")
	flags.DurationVar(&f.gracePeriod, "grace-period", 20*time.Second, "how long to drain and checkpoint after a signal")
	flags.IntVar(&f.maxRestarts, "max-restarts", restarts, "restarts without progress before giving up, or -1 for no limit, which is the default for a run that has no end")
	flags.StringVar(&f.DeadLetter, "dead-letter", "", "keep bad records in this JSON Lines `FILE` and go on, instead of stopping")
	flags.IntVar(&f.maxDeadLetters, "max-dead-letters", 100, "dead letters in a row before giving up")
	flags.StringVar(&f.listen, "listen", "", "serve /status, /healthz, /readyz and /metrics on `HOST:PORT`")
	flags.BoolVar(&f.standby, "standby", false, "wait while another process holds the stream, and take over when it is gone")
	flags.BoolVar(&f.stayUp, "stay-up", false, "after a terminal failure, keep running and report it until a signal comes")
}

// Check refuses bad values. Call it before anything with an effect.
func (f *Flags) Check() error {
	switch {
	case f.checkpointInterval < 0:
		return exit.Usagef("--checkpoint-interval must not be negative")
	case f.gracePeriod <= 0:
		return exit.Usagef("--grace-period must be positive")
	case f.maxRestarts < unlimitedRestarts:
		return exit.Usagef("--max-restarts must be a count, or -1 for no limit")
	case f.maxDeadLetters < 1:
		return exit.Usagef("--max-dead-letters must be at least 1")
	}
	return cmp.Or(f.SenderFlags.Check(), checkListenAddress(f.listen))
}

// PipelineOptions returns what the flags ask of a pipeline.
func (r *Run) PipelineOptions() []pipeline.Option {
	f := r.flags
	opts := []pipeline.Option{
		pipeline.WithLogger(logs.QuietSenders(r.Logger)),
		pipeline.WithCheckpointInterval(f.checkpointInterval),
		pipeline.WithGracePeriod(f.gracePeriod),
		pipeline.WithMaxRestarts(f.maxRestarts),
		pipeline.WithMaxDeadLetters(f.maxDeadLetters),
		pipeline.WithDisposition(r.disposition),
	}
	if f.standby {
		opts = append(opts, pipeline.WithStandby())
	}
	return opts
}

// Use tells the run of a cluster. The run logs the cluster's warnings,
// and follows the rotation of its credentials. Destination calls it.
func (r *Run) Use(cluster *connect.Cluster) {
	cluster.LogTo(r.Logger)
	r.mu.Lock()
	defer r.mu.Unlock()
	if !slices.Contains(r.clusters, cluster) {
		r.clusters = append(r.clusters, cluster)
	}
}

// disposition has a stream restart after some failures that are otherwise FATAL: RestartAfter, a
// refusal of credentials or certificates that have since been replaced, and a topic that is missing
// at the start, if the user has asked never to give up.
func (r *Run) disposition(err error, v classify.Verdict) classify.Disposition {
	_, distrusted := errors.AsType[*tls.CertificateVerificationError](err)
	switch {
	case v.Disposition != classify.Fatal:
	case r.RestartAfter != nil && errors.Is(err, r.RestartAfter):
		return classify.Retriable
	case r.waitsForTopics && errors.Is(err, kerr.UnknownTopicOrPartition), (distrusted || v.Category == classify.Auth) && r.justRotated():
		return classify.Retriable
	}
	return v.Disposition
}

func (r *Run) justRotated() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.ContainsFunc(r.clusters, (*connect.Cluster).JustRotated)
}

// MaxRestarts returns the limit on restarts, or -1 if there is none.
func (r *Run) MaxRestarts() int { return r.flags.maxRestarts }
