package run

import (
	"cmp"
	"crypto/tls"
	"errors"
	"math"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/pawl/pawl/classify"
	"github.com/pawl/pawl/cmd/pawl/internal/connect"
	"github.com/pawl/pawl/cmd/pawl/internal/exit"
	"github.com/pawl/pawl/pipeline"
)

const defaultRestarts, unlimitedRestarts = 10, -1

// Flags are the flags of every command that runs a stream.
type Flags struct {
	// RestartForever, if set before Register, makes -1 the default of --max-restarts.
	RestartForever bool

	SenderFlags
	checkpointInterval time.Duration
	gracePeriod        time.Duration
	maxRestarts        int
	DeadLetter         string
	maxDeadLetters     int
	listen             string
	stayUp             bool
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
	flags.IntVar(&f.maxRestarts, "max-restarts", restarts, "restarts without progress before giving up, or -1 for no limit")
	flags.StringVar(&f.DeadLetter, "dead-letter", "", "keep bad records in this JSON Lines `FILE` and go on, instead of stopping")
	flags.IntVar(&f.maxDeadLetters, "max-dead-letters", 100, "dead letters in a row before giving up")
	flags.StringVar(&f.listen, "listen", "", "serve /status, /healthz and /metrics on `HOST:PORT`")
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
	restarts := f.maxRestarts
	if restarts == unlimitedRestarts {
		restarts = math.MaxInt
	}
	return []pipeline.Option{
		pipeline.WithLogger(r.Logger),
		pipeline.WithCheckpointInterval(f.checkpointInterval),
		pipeline.WithGracePeriod(f.gracePeriod),
		pipeline.WithMaxRestarts(restarts),
		pipeline.WithMaxDeadLetters(f.maxDeadLetters),
		pipeline.WithDisposition(r.retryAfterRotation),
	}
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

// retryAfterRotation has a stream restart, rather than stop, if it was refused with credentials
// or authorities that have since been replaced.
func (r *Run) retryAfterRotation(err error, v classify.Verdict) classify.Disposition {
	if _, distrusted := errors.AsType[*tls.CertificateVerificationError](err); v.Disposition == classify.Fatal && (distrusted || v.Category == classify.Auth) {
		r.mu.Lock()
		defer r.mu.Unlock()
		if slices.ContainsFunc(r.clusters, (*connect.Cluster).JustRotated) {
			return classify.Retriable
		}
	}
	return v.Disposition
}
