package relay

import (
	"context"
	"fmt"
	"io"
	"math"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/pawl/pawl/audit"
	"github.com/pawl/pawl/checkpoint"
	"github.com/pawl/pawl/cmd/pawl/internal/connect"
	"github.com/pawl/pawl/cmd/pawl/internal/deadletters"
	"github.com/pawl/pawl/cmd/pawl/internal/exit"
	"github.com/pawl/pawl/cmd/pawl/internal/logs"
	"github.com/pawl/pawl/cmd/pawl/internal/run"
	"github.com/pawl/pawl/cmd/pawl/internal/state"
	"github.com/pawl/pawl/internal/tail"
	"github.com/pawl/pawl/internal/tail/lines"
	"github.com/pawl/pawl/pipeline/deadletter"
	"github.com/pawl/pawl/pipeline/filesource"
)

// NewVerifyCommand returns the subcommand verify.
func NewVerifyCommand() *cobra.Command {
	v := verifier{input: &input{}}
	cmd := &cobra.Command{
		Use:   "verify FILE... --topic TOPIC (--brokers HOSTS | --embedded)",
		Short: "Check that a topic has everything that a relay or a mirror has checkpointed",
		Long: `Check that a topic has every line that a relay's checkpoints cover, in the live
files and in the rotated ones that still exist.

It only reads, so it may run beside the relay. Give it the relay's files, and
those of its flags that are listed here. For a mirror, use "pawl verify mirror".

Exit status: 0 no line is missing; 2 usage; 3 lines are missing, or it could not check.`,
		Example: `  pawl verify /var/log/app.log --topic logs --brokers localhost:9092`,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := v.check(cmd); err != nil {
				return err
			}
			switch {
			case v.paths[0] == stdinPath:
				return exit.Usagef("standard input has no checkpoint, and cannot be read again")
			case v.patience <= 0:
				return exit.Usagef("--timeout must be positive")
			}
			return v.runAlone(cmd)
		},
	}
	v.register(cmd)
	flags := cmd.Flags()
	flags.StringVar(&v.deadLetter, "dead-letter", "", "the relay's dead-letter `FILE`, whose lines are not expected in the topic")
	flags.IntVar(&v.maxRecordBytes, "max-record-bytes", 1<<20, "as the relay has it")
	flags.DurationVar(&v.patience, "timeout", 2*time.Minute, "how long to wait for the topic's next record")
	v.connection.Register(cmd, "")
	return cmd
}

// verifier compares the lines that checkpoints cover with the records of a topic.
type verifier struct {
	*input
	cluster        *connect.Cluster
	deadLetter     string
	patience       time.Duration
	maxRecordBytes int
}

func (v *verifier) runAlone(cmd *cobra.Command) (err error) {
	ctx := cmd.Context()
	if v.cluster, err = v.realCluster(); err != nil {
		return err
	}
	if _, err := os.Stat(v.state); err != nil && state.IsFolder(v.state) {
		return exit.Usagef("--state must be where the relay keeps its checkpoints: %w", err)
	}
	store, closeStore, err := state.Connect(ctx, v.state)
	if err != nil {
		return err
	}
	defer closeStore() //nolint:errcheck // only read from
	if err := v.findCheckpoints(ctx, store); err != nil {
		return err
	}
	streams, err := v.checkpoints(ctx, store)
	if err != nil {
		return fmt.Errorf("%w; give the relay's own --topic, --state and --stream", err)
	}
	logger := logs.New(cmd, cmd.ErrOrStderr())
	var stopBroker func()
	if v.cluster, stopBroker, err = v.startBroker(v.cluster, v.maxRecordBytes, logger); err != nil {
		return err
	}
	defer stopBroker()
	v.cluster.LogTo(logger)
	clusterID, err := v.cluster.Identify(ctx, v.topic)
	if err != nil {
		return err
	}
	for _, s := range streams {
		if here := run.DestinationName(clusterID, v.topic); s.Stream.Destination != here {
			return fmt.Errorf("the checkpoint of stream %s is for destination %q, and this is %q", s.Stream.ID, s.Stream.Destination, here)
		}
	}
	return v.verify(ctx, streams, cmd.OutOrStdout())
}

// tally is an audit in which each file is a partition, and each line's number its position.
type tally struct {
	*audit.Audit
	files                 []checkedFile
	excused, unread, gone int64
}

type checkedFile struct{ stream, path string }

// verify prints its findings, and fails unless the topic has every line that the checkpoints cover.
func (v *verifier) verify(ctx context.Context, streams []checkpoint.Info, out io.Writer) error {
	t, err := v.audit(ctx, streams)
	if err != nil {
		return err
	}
	report := t.Report()
	result := fmt.Sprintf("%s verified: %s, %d missing, %s", v.stream,
		run.CountOf(report.Sent, "line"), report.Lost.Count, run.CountOf(report.Duplicates.Count, "duplicate"))
	if t.excused > 0 {
		result += fmt.Sprintf(", and %d more in the dead-letter file", t.excused)
	}
	var unchecked []string
	if t.unread > 0 {
		unchecked = append(unchecked, run.CountOf(t.unread, "earlier rotated file"))
	}
	if t.gone > 0 {
		unchecked = append(unchecked, run.CountOf(t.gone, "absent log"))
	}
	if len(unchecked) > 0 {
		result += "; not checked: " + strings.Join(unchecked, " and ")
	}
	fmt.Fprintln(out, result)
	if report.Lost.Count == 0 {
		return nil
	}
	first := report.Lost.Examples[0].Partition
	var numbers []string
	for _, place := range report.Lost.Examples {
		if place.Partition == first {
			numbers = append(numbers, fmt.Sprint(place.Position))
		}
	}
	return fmt.Errorf("the topic lacks %s behind the checkpoint, starting in %s with line %s; "+
		"retention, compaction, a reset past them or a dead-letter file not given here can cause that\n"+
		"To send all of that file again, relay it under a new --stream",
		run.CountOf(report.Lost.Count, "line"), t.files[first].path, strings.Join(numbers, ", "))
}

// audit matches lines to records by their two headers and their value.
func (v *verifier) audit(ctx context.Context, streams []checkpoint.Info) (*tally, error) {
	dead, err := readDeadLetters(v.deadLetter)
	if err != nil {
		return nil, err
	}
	t, wanted := &tally{Audit: audit.New()}, map[string]bool{}
	cfg := tail.Config{RotatedDirs: v.rotatedDirs, Lines: lines.Config{MaxBytes: lineLimit(v.maxRecordBytes), AnyBytes: v.anyBytes}, Names: &tail.Names{}}
	var id []byte
	var positions tail.IDFormatter
	for _, s := range streams {
		wanted[s.Stream.ID] = true
		hasLines := false
		cfg.Path = s.Stream.Source
		unread, err := tail.Covered(ctx, cfg, s.Position, func(line *tail.Line) error {
			hasLines = true
			if id = append(append(id[:0], s.Stream.ID...), positions.Format(&line.ID)...); dead[string(id)] {
				t.excused++
				return nil
			}
			if file := (checkedFile{s.Stream.ID, line.Path}); len(t.files) == 0 || t.files[len(t.files)-1] != file {
				t.Checkpoint(int32(len(t.files)), math.MaxInt64) // only covered lines come here
				t.files = append(t.files, file)
			}
			id = append(id, line.Text...)
			return t.Sent(audit.Record{ID: id, Partition: int32(len(t.files) - 1), Position: line.ID.Line})
		})
		if err != nil {
			return nil, err
		}
		switch _, absent := os.Stat(s.Stream.Source); {
		case absent == nil || hasLines || unread == 0:
			t.unread += unread
		case v.isSet:
			t.gone++
		default:
			return nil, fmt.Errorf("no file is left to check: %w", absent)
		}
	}
	return t, v.cluster.ReadTopic(ctx, v.topic, v.patience, func(record *kgo.Record) error {
		stream := headerValue(record, filesource.HeaderStream)
		if !wanted[string(stream)] {
			return nil
		}
		id = append(append(append(id[:0], stream...), headerValue(record, filesource.HeaderPosition)...), record.Value...)
		return t.Found(audit.Record{ID: id, Partition: record.Partition, Position: record.Offset})
	})
}

func headerValue(record *kgo.Record, key string) []byte {
	for _, header := range record.Headers {
		if header.Key == key {
			return header.Value
		}
	}
	return nil
}

// readDeadLetters returns each dead letter's stream and position header, joined.
func readDeadLetters(path string) (map[string]bool, error) {
	positions := map[string]bool{}
	return positions, deadletters.ReadExcused(path, func(letter deadletter.Letter) {
		for _, header := range letter.Record.Headers {
			if header.Key == filesource.HeaderPosition {
				positions[letter.Stream+string(header.Value)] = true
			}
		}
	})
}
