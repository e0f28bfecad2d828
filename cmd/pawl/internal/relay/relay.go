// Package relay has the subcommands "pawl relay" and "pawl verify".
package relay

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/pawl/pawl/checkpoint"
	"github.com/pawl/pawl/classify"
	"github.com/pawl/pawl/cmd/pawl/internal/exit"
	"github.com/pawl/pawl/cmd/pawl/internal/run"
	"github.com/pawl/pawl/cmd/pawl/internal/state"
	"github.com/pawl/pawl/internal/wait"
	"github.com/pawl/pawl/pipeline"
	"github.com/pawl/pawl/pipeline/filesource"
)

type relayFlags struct {
	input
	run run.Flags

	key                                    string
	follow, verify, startAtEnd, acceptLoss bool
	rotationWait                           time.Duration
	maxFiles                               int
}

// NewCommand returns the subcommand relay.
func NewCommand() *cobra.Command {
	var f relayFlags
	cmd := &cobra.Command{
		Use:   "relay FILE... --topic TOPIC (--brokers HOSTS | --embedded)",
		Short: "Send each line of some files to a topic, and resume where the last run stopped",
		Long: `Send each line of some files to a topic, and resume where the last run stopped.

The checkpoint never passes a line that Kafka has not acknowledged. After a
crash, the lines since the last checkpoint are sent again. FILE may be a quoted
pattern, or - for standard input, which has no checkpoint. Files may be rotated,
and compressed with gzip or zstd.

Exit status: 0 all acknowledged and checkpointed; 2 usage; 3 terminal failure;
128 + the signal when stopped with input left (0 when following a file).`,
		Example: `  pawl relay orders.jsonl --topic orders --embedded --verify
  pawl relay /var/log/app.log --topic logs --brokers localhost:9092 --follow
  pawl relay 'logs/**/*.log' --topic logs --brokers localhost:9092 --follow`,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := f.check(cmd); err != nil {
				return err
			}
			return f.relay(cmd)
		},
	}
	f.register(cmd)
	flags := cmd.Flags()
	flags.StringVar(&f.key, "key", "", "key each record by this JSON `FIELD`, such as id or user.id")
	flags.BoolVar(&f.follow, "follow", false, "keep reading as files appear, grow and are rotated")
	flags.BoolVar(&f.startAtEnd, "start-at-end", false, "on the first run, skip the lines that are there already")
	flags.BoolVar(&f.acceptLoss, "accept-loss", false, "when unsent lines are gone, log and count that and go on, instead of stopping")
	flags.BoolVar(&f.verify, "verify", false, "read the topic back, and report missing and duplicate lines")
	flags.DurationVar(&f.rotationWait, "rotation-wait", 2*time.Second, "how long a rotated file must be quiet before it is left")
	flags.IntVar(&f.maxFiles, "max-files", 10_000, "most files to read at once; beyond that, they take turns")
	f.run.Linger = 6 * time.Millisecond // a log is in no hurry, and full batches cost less
	f.run.Register(cmd)
	f.connection.Register(cmd, "")
	return cmd
}

func (f *relayFlags) check(cmd *cobra.Command) error {
	if err := f.input.check(cmd); err != nil {
		return err
	}
	switch {
	case cmd.Flags().Changed("key") && f.key == "":
		return exit.Usagef("--key needs a field's name")
	case f.rotationWait < 0:
		return exit.Usagef("--rotation-wait must not be negative")
	case f.maxFiles < 1:
		return exit.Usagef("--max-files must be at least 1")
	case slices.ContainsFunc(f.paths, func(path string) bool { return sameFile(path, f.run.DeadLetter) }):
		return exit.Usagef("--dead-letter must not be the file that is relayed")
	}
	return f.run.Check()
}

func sameFile(a, b string) bool {
	infoA, errA := os.Stat(a)
	infoB, errB := os.Stat(b)
	return errA == nil && errB == nil && os.SameFile(infoA, infoB)
}

func (f *relayFlags) relay(cmd *cobra.Command) (err error) {
	j := run.Job{ID: f.stream, Topic: f.topic}
	if j.Cluster, err = f.realCluster(); err != nil {
		return err
	}
	f.run.RestartForever = f.follow
	r := f.run.Start(cmd)
	defer r.Stop()

	if !f.isPipe() {
		j.Endless = f.follow // a signal may drop what was read from a pipe, so there it is no normal end
		store, closeStore, err := state.Open(r.Context, f.state)
		if err != nil {
			return err
		}
		defer closeStore() //nolint:errcheck // every checkpoint was durable when it was stored
		if err := f.awaitCheckpoints(r, store); err != nil || f.stored == nil {
			return err
		}
		j.ID, j.Store = f.stream, store
	}
	var set *filesource.Set
	if j.Source, set, err = f.openSource(cmd, f.sourceOptions(r)); err != nil {
		return err
	}
	var stopBroker func()
	if j.Cluster, stopBroker, err = f.startBroker(j.Cluster, f.run.MaxRecordBytes, r.Logger); err != nil {
		return err
	}
	defer stopBroker()

	if set != nil {
		err = superviseSet(r, set, j)
	} else {
		_, err = r.Supervise(j)
	}
	switch {
	case errors.Is(err, filesource.ErrChanged):
		return fmt.Errorf("%w\n--rotated-dir FOLDER names another folder to search. --accept-loss goes on without those lines, and sends all the others", err)
	case errors.Is(err, checkpoint.ErrMismatch) && f.state != state.Default():
		return fmt.Errorf("%w (with%s)", err, state.Argument(f.state))
	case err != nil || !f.verify:
		return err
	}
	verifying := r.Next(cmd) // with --follow, a signal has ended r
	defer verifying.Stop()
	v := verifier{input: &f.input, cluster: j.Cluster, deadLetter: f.run.DeadLetter, patience: f.run.DeliveryTimeout, maxRecordBytes: f.run.MaxRecordBytes}
	streams, err := v.checkpoints(verifying.Context, j.Store)
	if err == nil || errors.Is(err, checkpoint.ErrNotFound) { // a signal came before the first checkpoint
		err = v.verify(verifying.Context, streams, verifying.Out)
	}
	switch {
	case verifying.Context.Err() != nil:
		return verifying.Stopped(false)
	case err != nil:
		return fmt.Errorf("--verify: %w", err)
	}
	return nil
}

// superviseSet is Run.Supervise for a stream for each file, on one sender.
func superviseSet(r *run.Run, set *filesource.Set, j run.Job) error {
	deadLetter, err := r.DeadLetterHandler()
	if err != nil {
		return err
	}
	p, err := pipeline.NewDynamic(r.PipelineOptions()...)
	if err != nil {
		return err
	}
	target := r.Destination(j.Cluster, j.Topic)
	template := pipeline.Stream{
		ID: j.ID, Store: j.Store, DeadLetter: deadLetter, Shared: pipeline.NewSharedSender(target.Dial), ResolveDestination: target.Resolve,
	}
	_, err = r.SuperviseWith(p, j, func(ctx context.Context) (pipeline.Status, error) { return set.Run(ctx, p, template) })
	return err
}

func (f *relayFlags) sourceOptions(r *run.Run) []filesource.Option {
	logger := r.Logger
	if !f.isSet {
		logger = logger.With("stream", f.stream)
	}
	options := append(f.options(f.run.MaxRecordBytes, f.run.DeadLetter), filesource.WithLogger(logger),
		filesource.WithKeyField(f.key), filesource.WithRotationWait(f.rotationWait), filesource.WithMaxFiles(f.maxFiles))
	if f.follow {
		options = append(options, filesource.WithFollow())
	}
	if f.startAtEnd {
		options = append(options, filesource.WithStartAtEnd())
	}
	if f.acceptLoss {
		options = append(options, filesource.WithAcceptLoss())
	}
	return options
}

// openSource returns a source or a set.
func (f *relayFlags) openSource(cmd *cobra.Command, options []filesource.Option) (source pipeline.Source, set *filesource.Set, err error) {
	switch path := f.paths[0]; {
	case f.isSet:
		set, err = filesource.NewSet(f.paths, f.topic, options...)
	case path == stdinPath:
		source, err = filesource.FromReader(cmd.InOrStdin(), f.topic, options...)
	default:
		source, err = filesource.New(path, f.topic, options...)
	}
	switch {
	case err != nil:
		err = exit.Usagef("cannot read the input: %w", err)
	case source.OneShot && f.verify:
		err = exit.Usagef("--verify reads the input again, which a pipe does not allow")
	case source.OneShot && f.startAtEnd:
		err = exit.Usagef("--start-at-end would skip all of a pipe")
	}
	return source, set, err
}

func (f *relayFlags) isPipe() bool {
	info, err := os.Stat(f.paths[0])
	return !f.isSet && (f.paths[0] == stdinPath || err == nil && !info.Mode().IsRegular())
}

// awaitCheckpoints is findCheckpoints that waits out an outage of the store, as the run would. It refuses
// a file that does not exist, unless that is waited for or a checkpoint may lie in one of the rotated files beside it.
func (f *relayFlags) awaitCheckpoints(r *run.Run, store checkpoint.Store) error {
	for tries := 0; ; tries++ {
		err := f.findCheckpoints(r.Context, store)
		if err == nil {
			break
		}
		if classify.Classify(err).Disposition == classify.Fatal || tries == r.MaxRestarts() {
			return err
		}
		r.Logger.Warn("the checkpoints cannot be read; restarting", "error", err.Error())
		if !wait.Sleep(r.Context, min(time.Second<<min(tries, 6), time.Minute)) {
			return r.Stopped(f.follow)
		}
	}
	if _, absent := os.Stat(f.paths[0]); absent != nil && !f.isSet && !f.follow && f.stored[f.stream].Position == "" {
		return exit.Usagef("cannot read the input: %w", absent)
	}
	return nil
}
