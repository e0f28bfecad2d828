package relay

import (
	"fmt"
	"log/slog"
	"path/filepath"
	"slices"

	"github.com/spf13/cobra"

	"github.com/pawl/pawl/checkpoint"
	"github.com/pawl/pawl/cmd/pawl/internal/connect"
	"github.com/pawl/pawl/cmd/pawl/internal/embedded"
	"github.com/pawl/pawl/cmd/pawl/internal/exit"
	"github.com/pawl/pawl/cmd/pawl/internal/state"
	"github.com/pawl/pawl/internal/positions/registry"
	"github.com/pawl/pawl/internal/tail"
	"github.com/pawl/pawl/internal/tail/lines"
	"github.com/pawl/pawl/pipeline/filesource"
)

const stdinPath = "-"

// input is what relay and verify share: the files, where they go and where their checkpoints are.
type input struct {
	paths                 []string
	rotatedDirs, excluded []string
	topic, state, stream  string
	embedded, anyBytes    bool
	connection            connect.Flags

	isSet  bool                       // there are several paths, or a pattern
	named  bool                       // --stream was given
	stored map[string]checkpoint.Info // by id, once the store has been read
}

func (in *input) register(cmd *cobra.Command) {
	cmd.Args = func(cmd *cobra.Command, args []string) error {
		if len(args) == 0 || slices.Contains(args, "") || len(args) > 1 && slices.Contains(args, stdinPath) {
			return exit.Usagef("%s takes one FILE or more, a quoted pattern, or only - for standard input", cmd.Name())
		}
		in.paths, in.isSet = args, len(args) > 1 || tail.IsPattern(args[0])
		return nil
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.StringVar(&in.topic, "topic", "", "`TOPIC` that the lines go to")
	flags.BoolVar(&in.embedded, "embedded", false, "use a broker inside this process, kept in the state folder")
	flags.StringVar(&in.state, "state", state.Default(), "where checkpoints are kept: a `FOLDER` or a postgres:// URL")
	flags.StringVar(&in.stream, "stream", "", "`ID` of the checkpoint, or the start of several files' ids (default: from the file's name, or \"files\")")
	flags.BoolVar(&in.anyBytes, "any-bytes", false, "send a file that looks binary, and do not warn of lines that are not UTF-8")
	flags.StringArrayVar(&in.rotatedDirs, "rotated-dir", nil, "`FOLDER` that rotated files are moved to, from the live file's own; may be repeated")
	flags.StringArrayVar(&in.excluded, "exclude", nil, "leave out the files that `PATTERN` matches; may be repeated")
}

func (in *input) check(cmd *cobra.Command) error {
	switch in.named = cmd.Flags().Changed("stream"); {
	case in.named:
	case in.isSet:
		in.stream = defaultSetID
	default:
		in.stream = streamIDFor(in.paths[0])
	}
	switch {
	case in.embedded && in.connection.Given():
		return exit.Usagef("--embedded goes with none of --brokers, --tls* and --sasl*")
	case !in.embedded && !in.connection.Given():
		return exit.Usagef("say where to send: --brokers HOST:PORT, or --embedded to try it without Kafka")
	case in.embedded && !state.IsFolder(in.state):
		return exit.Usagef("--embedded keeps its broker in the state folder, so --state must be a folder")
	case !registry.ValidID(in.stream):
		return exit.Usagef("--stream must match [a-z][a-z0-9_]*, in at most %d bytes", registry.MaxIDBytes)
	case in.isSet && len(in.stream) > registry.MaxIDBytes/2:
		return exit.Usagef("--stream may have at most %d bytes where it starts the ids of several files", registry.MaxIDBytes/2)
	case slices.Contains(in.rotatedDirs, ""):
		return exit.Usagef("--rotated-dir needs a folder")
	}
	if !cmd.Flags().Changed("state") {
		in.chooseStateFolder(cmd.Context())
	}
	return connect.CheckTopic("--topic", in.topic)
}

func lineLimit(maxRecordBytes int) int { return max(lines.DefaultMaxBytes, 2*maxRecordBytes) }

// options says how to read the files. A pattern never takes in what pawl itself writes.
func (in *input) options(maxRecordBytes int, deadLetter string) []filesource.Option {
	options := []filesource.Option{
		filesource.WithHeaders(in.stream), filesource.WithMaxLineBytes(lineLimit(maxRecordBytes)),
		filesource.WithStreamIDs(func(_, path string) string { return in.idOf(path) }),
	}
	if in.anyBytes {
		options = append(options, filesource.WithAnyBytes())
	}
	for _, dir := range in.rotatedDirs {
		options = append(options, filesource.WithRotatedDir(dir))
	}
	for _, pattern := range in.excluded {
		options = append(options, filesource.WithExclude(pattern))
	}
	if deadLetter != "" {
		options = append(options, filesource.WithExclude(deadLetter))
	}
	if state.IsFolder(in.state) {
		options = append(options, filesource.WithExclude(in.state))
	}
	return options
}

// realCluster checks the connection flags. It returns nil with --embedded.
func (in *input) realCluster() (*connect.Cluster, error) {
	if in.embedded {
		return nil, nil
	}
	return in.connection.Cluster()
}

// startBroker returns the embedded broker's cluster if there is no real one.
func (in *input) startBroker(cluster *connect.Cluster, maxRecordBytes int, logger *slog.Logger) (_ *connect.Cluster, stop func(), err error) {
	if cluster != nil {
		return cluster, func() {}, nil
	}
	broker, err := embedded.Start(filepath.Join(in.state, "broker"), in.topic, maxRecordBytes, logger)
	if err != nil {
		return nil, nil, fmt.Errorf("--embedded: %w", err)
	}
	return broker.Cluster, broker.Close, nil
}
