package relay

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/pawl/pawl/audit"
	"github.com/pawl/pawl/cmd/pawl/internal/run"
	"github.com/pawl/pawl/cmd/pawl/internal/state"
	"github.com/pawl/pawl/pipeline/filesource"
)

// verifyRun fails unless the topic has every line that position covers.
func (f *relayFlags) verifyRun(r *run.Run, j run.Job, position string, options []filesource.Option) error {
	report, excused, err := f.audit(r.Context, j, position, options)
	switch {
	case r.Context.Err() != nil:
		return r.Stopped(false)
	case err != nil:
		return fmt.Errorf("--verify: %w", err)
	}

	result := fmt.Sprintf("%s verified: %s, %d missing, %s", j.ID,
		run.CountOf(report.Sent, "line"), report.Lost.Count, run.CountOf(report.Duplicates.Count, "duplicate"))
	if excused > 0 {
		result += fmt.Sprintf(", and %d more in the dead-letter file", excused)
	}
	var rotations int64
	if _, err := fmt.Sscanf(position, "v1:%d:", &rotations); err == nil && rotations > 0 {
		result += fmt.Sprintf("; not checked: %s", run.CountOf(rotations, "earlier rotated file"))
	}
	fmt.Fprintln(r.Out, result)
	if report.Lost.Count == 0 {
		return nil
	}
	var numbers []string
	for _, place := range report.Lost.Examples {
		numbers = append(numbers, fmt.Sprint(place.Position))
	}
	return fmt.Errorf("--verify: the topic lacks %s behind the checkpoint, starting with line %s; "+
		"retention, compaction, a reset past them or a dead-letter file not given here can cause that\n"+
		"To send the file from its start: pawl streams reset %s%s",
		run.CountOf(report.Lost.Count, "line"), strings.Join(numbers, ", "), j.ID, state.Argument(f.state))
}

// audit matches lines to records by position header and value.
func (f *relayFlags) audit(ctx context.Context, j run.Job, position string, options []filesource.Option) (_ audit.Report, excused int, err error) {
	dead, err := readDeadLetters(f.run.DeadLetter, j.ID)
	if err != nil {
		return audit.Report{}, 0, err
	}
	a := audit.New()
	var id []byte
	var last int64
	err = filesource.Covered(ctx, f.path, position, func(line filesource.Line) error {
		if dead[string(line.Position)] {
			excused++
			return nil
		}
		id, last = append(append(id[:0], line.Position...), line.Text...), line.Number
		return a.Sent(audit.Record{ID: id, Position: line.Number})
	}, options...)
	if err != nil {
		return audit.Report{}, 0, err
	}
	a.Checkpoint(0, last)

	err = j.Cluster.ReadTopic(ctx, j.Topic, f.run.DeliveryTimeout, func(record *kgo.Record) error {
		if string(headerValue(record, filesource.HeaderStream)) != j.ID {
			return nil
		}
		id = append(append(id[:0], headerValue(record, filesource.HeaderPosition)...), record.Value...)
		return a.Found(audit.Record{ID: id, Partition: record.Partition, Position: record.Offset})
	})
	return a.Report(), excused, err
}

func headerValue(record *kgo.Record, key string) []byte {
	for _, header := range record.Headers {
		if header.Key == key {
			return header.Value
		}
	}
	return nil
}

// readDeadLetters returns the position headers of a stream's dead letters.
func readDeadLetters(path, stream string) (map[string]bool, error) {
	positions := map[string]bool{}
	if path == "" {
		return positions, nil
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	for lines := bufio.NewReader(file); ; {
		line, err := lines.ReadBytes('\n')
		if errors.Is(err, io.EOF) {
			return positions, nil
		}
		if err != nil {
			return nil, err
		}
		var letter struct {
			Stream  string
			Headers []struct{ Key, Value []byte }
		}
		// A crash can leave half a line, whose record was written again.
		if json.Unmarshal(line, &letter) != nil || letter.Stream != stream {
			continue
		}
		for _, header := range letter.Headers {
			if string(header.Key) == filesource.HeaderPosition {
				positions[string(header.Value)] = true
			}
		}
	}
}
