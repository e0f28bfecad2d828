package main

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/pawl/pawl/audit"
	"github.com/pawl/pawl/pipeline/filesource"
)

// verifyRun fails unless the topic has every line that position covers.
func (f *relayFlags) verifyRun(r *run, j job, position string, options []filesource.Option) error {
	report, excused, err := f.audit(r.ctx, j, position, options)
	switch {
	case r.ctx.Err() != nil:
		return r.stopped(false)
	case err != nil:
		return fmt.Errorf("--verify: %w", err)
	}

	result := fmt.Sprintf("%s verified: %s, %d missing, %s", j.id,
		countOf(report.Sent, "line"), report.Lost.Count, countOf(report.Duplicates.Count, "duplicate"))
	if excused > 0 {
		result += fmt.Sprintf(", and %d more in the dead-letter file", excused)
	}
	var rotations int64
	if _, err := fmt.Sscanf(position, "v1:%d:", &rotations); err == nil && rotations > 0 {
		result += fmt.Sprintf("; not checked: %s", countOf(rotations, "earlier rotated file"))
	}
	fmt.Fprintln(r.console.out, result)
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
		countOf(report.Lost.Count, "line"), strings.Join(numbers, ", "), j.id, f.stateArgument())
}

// audit matches lines to records by position header and value.
func (f *relayFlags) audit(ctx context.Context, j job, position string, options []filesource.Option) (_ audit.Report, excused int, err error) {
	dead, err := readDeadLetters(f.run.deadLetter, j.id)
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

	err = j.cluster.readTopic(ctx, j.topic, f.run.deliveryTimeout, func(record *kgo.Record) error {
		if string(headerValue(record, filesource.HeaderStream)) != j.id {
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

// readTopic passes fn every record that the topic holds now. It gives up when
// nothing has come for patience.
func (c *cluster) readTopic(ctx context.Context, topic string, patience time.Duration, fn func(*kgo.Record) error) error {
	// The last offset of a partition can be a transaction's marker.
	client, err := c.client(kgo.KeepControlRecords(), kgo.FetchMaxBytes(8<<20), kgo.FetchMaxWait(250*time.Millisecond))
	if err != nil {
		return err
	}
	defer client.Close()
	ends, err := unreadPartitions(ctx, client, topic)
	if err != nil {
		return fmt.Errorf("list the offsets of topic %q: %w", topic, err)
	}
	starts := map[int32]kgo.Offset{}
	for partition := range ends {
		starts[partition] = kgo.NewOffset().AtStart()
	}
	client.AddConsumePartitions(map[string]map[int32]kgo.Offset{topic: starts})

	for len(ends) > 0 {
		poll, cancel := context.WithTimeout(ctx, patience)
		fetches := client.PollFetches(poll)
		cancel()
		if err := fetches.Err(); err != nil {
			return fmt.Errorf("read topic %q: %w", topic, err)
		}
		for record := range fetches.RecordsAll() {
			if record.Offset >= ends[record.Partition]-1 {
				delete(ends, record.Partition)
			}
			if err := fn(record); err != nil {
				return err
			}
		}
	}
	return nil
}

// unreadPartitions returns the end offset of each partition that has records.
func unreadPartitions(ctx context.Context, client *kgo.Client, topic string) (map[int32]int64, error) {
	ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()
	admin := kadm.NewClient(client)
	starts, startErr := admin.ListStartOffsets(ctx, topic)
	listed, endErr := admin.ListEndOffsets(ctx, topic)
	if err := errors.Join(startErr, endErr, starts.Error(), listed.Error()); err != nil {
		return nil, err
	}
	ends := map[int32]int64{}
	for partition, end := range listed[topic] {
		if end.Offset > starts[topic][partition].Offset {
			ends[partition] = end.Offset
		}
	}
	return ends, nil
}
