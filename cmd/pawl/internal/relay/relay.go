// Package relay is the subcommand "pawl relay".
package relay

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/pawl/pawl/checkpoint"
	"github.com/pawl/pawl/cmd/pawl/internal/connect"
	"github.com/pawl/pawl/cmd/pawl/internal/embedded"
	"github.com/pawl/pawl/cmd/pawl/internal/exit"
	"github.com/pawl/pawl/cmd/pawl/internal/run"
	"github.com/pawl/pawl/cmd/pawl/internal/state"
	"github.com/pawl/pawl/internal/positions/registry"
	"github.com/pawl/pawl/pipeline"
	"github.com/pawl/pawl/pipeline/filesource"
)

const (
	stdinPath = "-"
	// leastLineLimit leaves room above the record limit, where a line can still be a dead letter.
	leastLineLimit = 8 << 20
)

var notInID = regexp.MustCompile(`[^a-z0-9]+`)

type relayFlags struct {
	connection connect.Flags
	run        run.Flags

	path, topic, state, stream, key    string
	embedded, follow, verify, anyBytes bool
	rotationWait                       time.Duration
}

// NewCommand returns the subcommand.
func NewCommand() *cobra.Command {
	var f relayFlags
	cmd := &cobra.Command{
		Use:   "relay FILE --topic TOPIC (--brokers HOSTS | --embedded)",
		Short: "Send each line of a file to a topic, and resume where the last run stopped",
		Long: `Send each line of a file to a topic, and resume where the last run stopped.

The checkpoint never passes a line that Kafka has not acknowledged. After a
crash, the lines since the last checkpoint are sent again. FILE may be - for
standard input, which has no checkpoint.

Exit status: 0 all acknowledged and checkpointed; 2 usage; 3 terminal failure;
128 + the signal when stopped with input left (0 when following a file).`,
		Example: `  pawl relay orders.jsonl --topic orders --embedded --verify
  pawl relay /var/log/app.log --topic logs --brokers localhost:9092 --follow`,
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) != 1 || args[0] == "" {
				return exit.Usagef("relay takes one FILE, or - for standard input")
			}
			return nil
		},
		RunE: func(cmd *cobra.Command, args []string) error {
			f.path = args[0]
			if err := f.check(cmd); err != nil {
				return err
			}
			return f.relay(cmd)
		},
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.StringVar(&f.topic, "topic", "", "`TOPIC` to send to")
	flags.BoolVar(&f.embedded, "embedded", false, "send to a broker inside this process, kept in the state folder")
	flags.StringVar(&f.state, "state", state.Default, "where checkpoints are kept: a `FOLDER` or a postgres:// URL")
	flags.StringVar(&f.stream, "stream", "", "`ID` of the checkpoint (default: from the file's name)")
	flags.StringVar(&f.key, "key", "", "key each record by this top-level JSON `FIELD`")
	flags.BoolVar(&f.follow, "follow", false, "keep reading as the file grows and is rotated")
	flags.BoolVar(&f.verify, "verify", false, "read the topic back, and report missing and duplicate lines")
	flags.BoolVar(&f.anyBytes, "any-bytes", false, "send lines that are not UTF-8 text as they are")
	flags.DurationVar(&f.rotationWait, "rotation-wait", 2*time.Second, "how long a rotated file must be quiet before it is left")
	f.run.Register(cmd)
	f.connection.Register(cmd, "")
	return cmd
}

func (f *relayFlags) check(cmd *cobra.Command) error {
	if !cmd.Flags().Changed("stream") {
		f.stream = streamIDFor(f.path)
	}
	switch {
	case f.embedded && f.connection.Given():
		return exit.Usagef("--embedded goes with none of --brokers, --tls* and --sasl*")
	case !f.embedded && len(f.connection.Brokers) == 0:
		return exit.Usagef("say where to send: --brokers HOST:PORT, or --embedded to try it without Kafka")
	case f.embedded && !state.IsFolder(f.state):
		return exit.Usagef("--embedded keeps its broker in the state folder, so --state must be a folder")
	case !registry.ValidID(f.stream):
		return exit.Usagef("--stream must match [a-z][a-z0-9_]*, in at most %d bytes", registry.MaxIDBytes)
	case cmd.Flags().Changed("key") && f.key == "":
		return exit.Usagef("--key needs a field's name")
	case f.rotationWait < 0:
		return exit.Usagef("--rotation-wait must not be negative")
	case sameFile(f.path, f.run.DeadLetter):
		return exit.Usagef("--dead-letter must not be the file that is relayed")
	}
	if err := connect.CheckTopic("--topic", f.topic); err != nil {
		return err
	}
	return f.run.Check()
}

func sameFile(a, b string) bool {
	infoA, errA := os.Stat(a)
	infoB, errB := os.Stat(b)
	return errA == nil && errB == nil && os.SameFile(infoA, infoB)
}

// streamIDFor makes an id of a file's name without its extension. Checkpoints
// are found by it, so the rule must not change.
func streamIDFor(path string) string {
	if path == stdinPath {
		return "stdin"
	}
	name := filepath.Base(path)
	name = strings.ToLower(strings.TrimSuffix(name, filepath.Ext(name)))
	id := strings.Trim(notInID.ReplaceAllString(name, "_"), "_")
	if id == "" || id[0] < 'a' {
		id = strings.TrimSuffix("file_"+id, "_")
	}
	return id[:min(len(id), registry.MaxIDBytes)]
}

func (f *relayFlags) relay(cmd *cobra.Command) (err error) {
	j := run.Job{ID: f.stream, Topic: f.topic}
	if !f.embedded {
		if j.Cluster, err = f.connection.Cluster(); err != nil {
			return err
		}
	}
	r := f.run.Start(cmd)
	defer r.Stop()

	options := f.sourceOptions(r)
	if j.Source, err = f.openSource(cmd, options); err != nil {
		return err
	}
	if !j.Source.OneShot {
		j.Endless = f.follow // a signal may drop what was read from a pipe, so there it is no normal end
		store, closeStore, err := state.Open(r.Context, f.state)
		if err != nil {
			return err
		}
		defer closeStore() //nolint:errcheck // every checkpoint was durable when it was stored
		j.Store = store
		if err := f.checkAbsentFile(r.Context, store); err != nil {
			return err
		}
	}
	if f.embedded {
		broker, err := embedded.Start(filepath.Join(f.state, "broker"), f.topic, f.run.MaxRecordBytes, r.Logger)
		if err != nil {
			return fmt.Errorf("--embedded: %w", err)
		}
		defer broker.Close()
		j.Cluster = broker.Cluster
	}

	status, err := r.Supervise(j)
	switch {
	case errors.Is(err, filesource.ErrChanged):
		return fmt.Errorf("%w\nTo send the file from its start: pawl streams reset %s%s", err, f.stream, state.Argument(f.state))
	case errors.Is(err, checkpoint.ErrMismatch) && f.state != state.Default:
		return fmt.Errorf("%w (with%s)", err, state.Argument(f.state))
	case err != nil || !f.verify:
		return err
	}
	verifying := r.Next(cmd) // with --follow, a signal has ended r
	defer verifying.Stop()
	return f.verifyRun(verifying, j, status.Position, options)
}

func (f *relayFlags) sourceOptions(r *run.Run) []filesource.Option {
	options := []filesource.Option{
		filesource.WithLogger(r.Logger.With("stream", f.stream)),
		filesource.WithHeaders(f.stream),
		filesource.WithKeyField(f.key),
		filesource.WithRotationWait(f.rotationWait),
		filesource.WithMaxLineBytes(max(leastLineLimit, 2*f.run.MaxRecordBytes)),
	}
	if f.follow {
		options = append(options, filesource.WithFollow())
	}
	if f.anyBytes {
		options = append(options, filesource.WithAnyBytes())
	}
	return options
}

func (f *relayFlags) openSource(cmd *cobra.Command, options []filesource.Option) (source pipeline.Source, err error) {
	if f.path == stdinPath {
		source, err = filesource.FromReader(cmd.InOrStdin(), f.topic, options...)
	} else {
		source, err = filesource.New(f.path, f.topic, options...)
	}
	switch {
	case err != nil:
		return source, exit.Usagef("cannot read the input: %w", err)
	case source.OneShot && f.verify:
		return source, exit.Usagef("--verify reads the input again, which a pipe does not allow")
	}
	return source, nil
}

// checkAbsentFile refuses a file that does not exist, unless a checkpoint may lie
// in one of the rotated files beside it.
func (f *relayFlags) checkAbsentFile(ctx context.Context, store checkpoint.Store) error {
	if _, absent := os.Stat(f.path); errors.Is(absent, os.ErrNotExist) {
		info, err := checkpoint.NewRegistry(store).Get(ctx, f.stream)
		if errors.Is(err, checkpoint.ErrNotFound) || err == nil && info.Position == "" {
			return exit.Usagef("cannot read the input: %w", absent)
		}
	}
	return nil // the run reports any trouble with the store
}
