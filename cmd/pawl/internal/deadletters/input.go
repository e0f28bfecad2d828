package deadletters

import (
	"cmp"
	"context"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"log/slog"
	"os"
	"path/filepath"
	"strconv"
	"time"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/pawl/pawl/cmd/pawl/internal/connect"
	"github.com/pawl/pawl/cmd/pawl/internal/exit"
	"github.com/pawl/pawl/internal/fault"
	"github.com/pawl/pawl/pipeline"
	"github.com/pawl/pawl/pipeline/deadletter"
	"github.com/pawl/pawl/producer"
)

// fetchTimeout is how long a topic that has more letters may send none.
const fetchTimeout = time.Minute

var errOtherLetters = fault.Fatal("source_changed", errors.New("these are not the dead letters that the checkpoint was made for"))

var errLettersDeleted = errors.New("Kafka deleted dead letters before they were replayed") //nolint:staticcheck // Kafka is a name

// input is where the letters are: a file or a topic.
type input struct {
	path, topic string
	onlyStream  string
	connection  connect.Flags

	cluster *connect.Cluster // needed for a topic
	logger  *slog.Logger
}

// entry is a letter with its place in the input.
type entry struct {
	deadletter.Letter
	place    pipeline.Locator
	position string // from which a read resumes after this letter
	// foreign says why a topic's record is no dead letter. Letter then has only that record.
	foreign error
}

func (in *input) register(cmd *cobra.Command) {
	cmd.Flags().StringVar(&in.topic, "from-topic", "", "read the letters from this `TOPIC` instead of a file")
	cmd.Flags().StringVar(&in.onlyStream, "of-stream", "", "take only the letters of the stream with this `ID`")
	in.connection.Register(cmd, "")
}

func (in *input) takeArguments(_ *cobra.Command, args []string) (err error) {
	switch {
	case len(args) == 0 && in.topic != "":
		return connect.CheckTopic("--from-topic", in.topic)
	case len(args) != 1 || in.topic != "":
		return exit.Usagef("give either one FILE or --from-topic")
	}
	if _, err := os.Stat(args[0]); err != nil {
		return exit.Usagef("cannot read the dead letters: %w", err)
	}
	in.path, err = filepath.Abs(args[0])
	return err
}

// identity includes the filter, since a checkpoint passes the letters that it leaves out.
func (in *input) identity() string {
	name := cmp.Or(in.path, "topic "+in.topic)
	if in.onlyStream != "" {
		name += " of stream " + in.onlyStream
	}
	return name
}

// read passes fn the letters that are there now, after the position from.
func (in *input) read(ctx context.Context, from string, fn func(entry) error) error {
	if in.topic != "" {
		return in.readTopic(ctx, from, fn)
	}
	return in.readFile(ctx, from, fn)
}

// leavesOut reports whether --of-stream excludes e.
func (in *input) leavesOut(e entry) bool { return in.onlyStream != "" && e.Stream != in.onlyStream }

// readFile's position is v1:COUNT:CRC, of the letters up to there. The checksum tells the file from
// a new one under the same name, of which a count alone would skip the first letters.
func (in *input) readFile(ctx context.Context, from string, fn func(entry) error) error {
	file, err := os.Open(in.path)
	if err != nil {
		return err
	}
	defer file.Close()
	count, sum, line, resumed := 0, uint32(0), []byte(nil), from == ""
	for letter, err := range deadletter.Read(transform.NewReader(file, unicode.BOMOverride(transform.Nop))) {
		if errors.Is(err, deadletter.ErrCutShort) {
			in.logger.Warn("passed over a line that was cut short; its stream sends that record again", "line", letter.Line)
			continue
		}
		if err := cmp.Or(ctx.Err(), err); err != nil {
			return fmt.Errorf("%s: %w", in.path, err)
		}
		count++
		line = append(strconv.AppendInt(line[:0], letter.Time.UnixNano(), 10), ' ')
		line = append(strconv.AppendQuote(append(strconv.AppendQuote(line, letter.Stream), ' '), letter.At), ' ')
		line = append(hex.AppendEncode(append(hex.AppendEncode(line, letter.Record.Key), ' '), letter.Record.Value), '\n')
		sum = crc32.Update(sum, crc32.IEEETable, line)
		position := fmt.Sprintf("v1:%d:%08x", count, sum)
		if !resumed {
			resumed = position == from
		} else if err := fn(entry{Letter: letter, place: pipeline.Locator{Name: "line", Number: letter.Line}, position: position}); err != nil {
			return err
		}
	}
	if !resumed {
		return fmt.Errorf("%s: %w", in.path, errOtherLetters)
	}
	return nil
}

// topicPosition is stored as JSON.
type topicPosition struct {
	Version int             `json:"version"`
	TopicID string          `json:"topic_id"`
	Next    map[int32]int64 `json:"next"` // by partition
}

func (in *input) readTopic(ctx context.Context, from string, fn func(entry) error) error {
	metadata, err := in.cluster.Describe(ctx, in.topic)
	if err != nil {
		return err
	}
	id := metadata.TopicIDs[in.topic]
	position := topicPosition{Version: 1, TopicID: id, Next: map[int32]int64{}}
	if from != "" && (json.Unmarshal([]byte(from), &position) != nil || position.Version != 1 || position.TopicID != id || position.Next == nil) {
		return fmt.Errorf("topic %q: %w", in.topic, errOtherLetters)
	}
	ranges, err := in.cluster.Ranges(ctx, in.topic, time.Time{})
	if err != nil {
		return err
	}
	// The position has every partition, so that a deletion shows in those that have had no letter yet.
	for partition, held := range ranges {
		if _, known := position.Next[partition]; from == "" {
			position.Next[partition] = held.From
		} else if !known {
			position.Next[partition] = 0 // it was added since
		}
	}
	for partition, next := range position.Next {
		held, exists := ranges[partition]
		if !exists || next > held.To { // the log was cut, or the brokers give no topic ids
			return fmt.Errorf("topic %q: %w", in.topic, errOtherLetters)
		}
		if next < held.From {
			return fault.Fatal("letters_deleted", fmt.Errorf("%s/%d: %w: offsets %d to %d", in.topic, partition, errLettersDeleted, next, held.From-1))
		}
		ranges[partition] = connect.Range{From: next, To: held.To}
	}
	return in.cluster.ReadRanges(ctx, in.topic, ranges, fetchTimeout, func(r *kgo.Record) error {
		place := pipeline.Locator{Name: fmt.Sprintf("%s/%d offset", r.Topic, r.Partition), Number: r.Offset}
		record := producer.Record{Key: r.Key, Value: r.Value, Timestamp: r.Timestamp}
		for _, h := range r.Headers {
			record.Headers = append(record.Headers, producer.Header{Key: h.Key, Value: h.Value})
		}
		letter, foreign := deadletter.FromRecord(record)
		if foreign != nil {
			letter.Record = record
			letter.Record.Topic = in.topic
		}
		position.Next[r.Partition] = r.Offset + 1
		text, err := json.Marshal(position)
		if err != nil {
			return err
		}
		return fn(entry{letter, place, string(text), foreign})
	}, kgo.ConsumeResetOffset(kgo.NoResetOffset())) // retention that overtakes the read is an error
}
