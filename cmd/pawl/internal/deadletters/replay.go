package deadletters

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/pawl/pawl/cmd/pawl/internal/connect"
	"github.com/pawl/pawl/cmd/pawl/internal/exit"
	"github.com/pawl/pawl/cmd/pawl/internal/run"
	"github.com/pawl/pawl/cmd/pawl/internal/state"
	"github.com/pawl/pawl/internal/positions/registry"
	"github.com/pawl/pawl/pipeline"
	"github.com/pawl/pawl/pipeline/filesource"
	"github.com/pawl/pawl/producer"
)

const (
	sourceKind = "dead_letters"
	// ownTopics stands for the topic in the checkpoint's destination when each letter goes to its own.
	ownTopics = "*"
)

type replayFlags struct {
	input
	run                   run.Flags
	output, state, stream string
	newTimestamps         bool
}

func newReplayCommand() *cobra.Command {
	var f replayFlags
	cmd := &cobra.Command{
		Use:   "replay (FILE | --from-topic TOPIC) --brokers HOSTS",
		Short: "Send dead letters again, byte for byte, and resume where the last replay stopped",
		Long: `Send dead letters again, byte for byte, and resume where the last replay stopped.

Mend the cause first, for example by raising the topic's max.message.bytes and
--max-record-bytes. The letters stay where they are; a checkpoint in --state
remembers how many have been sent. A replayed record lands behind newer records
of its key.

Exit status: 0 all acknowledged and checkpointed; 2 usage; 3 terminal failure;
128 + the signal when stopped with letters left.`,
		Example: `  pawl dead-letters replay dead.jsonl --brokers localhost:9092 --max-record-bytes 4000000`,
		Args:    f.takeArguments,
		RunE:    func(cmd *cobra.Command, _ []string) error { return f.replay(cmd) },
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.StringVar(&f.output, "topic", "", "send every letter to this `TOPIC` (default: the one that it was meant for)")
	flags.StringVar(&f.state, "state", state.Default(), "where checkpoints are kept: a `FOLDER` or a postgres:// URL")
	flags.StringVar(&f.stream, "stream", "", "`ID` of the replay's checkpoint (default: from the file's or the topic's name)")
	flags.BoolVar(&f.newTimestamps, "new-timestamps", false, "give each record the time of the replay, for those whose timestamp was refused")
	flags.BoolVar(&f.run.KeepPartitions, "keep-partitions", false, "send each record to the partition that its letter names, as a mirror with this flag would have")
	f.register(cmd)
	f.run.Register(cmd)
	return cmd
}

var notInID = regexp.MustCompile(`[^a-z0-9]+`)

func (f *replayFlags) check() error {
	if f.stream == "" { // Checkpoints are found by this rule, so it must not change.
		name := "replay_" + cmp.Or(f.topic, filepath.Base(f.path)) + "_" + f.onlyStream
		name = strings.Trim(notInID.ReplaceAllString(strings.ToLower(name), "_"), "_")
		f.stream = name[:min(len(name), registry.MaxIDBytes)]
	}
	letters, _ := os.Stat(f.path)
	rejects, _ := os.Stat(f.run.DeadLetter)
	switch {
	case !registry.ValidID(f.stream):
		return exit.Usagef("--stream must match [a-z][a-z0-9_]*, in at most %d bytes", registry.MaxIDBytes)
	case letters != nil && !letters.Mode().IsRegular():
		return exit.Usagef("%s is not a regular file, so a replay could not resume; save it to one first", f.path)
	case letters != nil && rejects != nil && os.SameFile(letters, rejects):
		return exit.Usagef("--dead-letter must not be the file that is replayed")
	case f.topic != "" && f.run.KeepPartitions:
		return exit.Usagef("--keep-partitions needs a file, since a dead-letter topic does not keep them")
	case f.output != "":
		return cmp.Or(connect.CheckTopic("--topic", f.output), f.run.Check())
	}
	return f.run.Check()
}

func (f *replayFlags) replay(cmd *cobra.Command) (err error) {
	if err := f.check(); err != nil {
		return err
	}
	if f.cluster, err = f.connection.Cluster(); err != nil {
		return err
	}
	r := f.run.Start(cmd)
	defer r.Stop()
	f.logger = r.Logger
	store, closeStore, err := state.Open(r.Context, f.state)
	if err != nil {
		return err
	}
	defer closeStore() //nolint:errcheck // every checkpoint was durable when it was stored

	_, err = r.Supervise(run.Job{
		ID: f.stream, Source: pipeline.Source{Kind: sourceKind, Identity: f.identity(), Read: f.send}, Store: store,
		Destination: r.Destination(f.cluster, f.output), Topic: cmp.Or(f.output, ownTopics),
	})
	if errors.Is(err, errOtherLetters) || errors.Is(err, errLettersDeleted) {
		return fmt.Errorf("%w\nTo replay all that is there now: pawl streams reset %s%s", err, f.stream, state.Argument(f.state))
	}
	return err
}

func (f *replayFlags) send(ctx context.Context, from string, out *pipeline.Output) error {
	return f.read(ctx, from, func(e entry) error {
		record := e.Record
		record.Topic = cmp.Or(f.output, record.Topic)
		if f.newTimestamps {
			record.Timestamp = time.Time{}
		}
		var err error
		switch {
		case f.leavesOut(e): // it is marked all the same, or its deletion would look like a loss
		case e.foreign != nil:
			err = out.Reject(ctx, e.Record, e.place, e.foreign)
		case isPlaceholder(record):
			err = out.Reject(ctx, record, e.place, errors.New("this letter only notes a line that was too long to keep, so there is nothing to replay"))
		default:
			err = out.SendAt(ctx, record, e.place)
		}
		if err != nil {
			return err
		}
		return out.Mark(e.position)
	})
}

// isPlaceholder reports whether r stands for a file's line that was never held whole. Sent, it would
// be a tombstone, which no line is.
func isPlaceholder(r producer.Record) bool {
	return r.Value == nil && slices.ContainsFunc(r.Headers, func(h producer.Header) bool { return h.Key == filesource.HeaderPosition })
}
