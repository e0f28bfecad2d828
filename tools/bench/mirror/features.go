package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/pawl/pawl/pipeline/deadletter"
	"github.com/pawl/pawl/producer"
)

// lettersShare is how many records the other features get for each dead letter of the replay.
const lettersShare = 5

// timeFeatures runs each feature once on a small input, and once on one that is ten times as large.
func (b *bench) timeFeatures(ctx context.Context) error {
	fmt.Println("| Feature | Records of 100 B | Seconds | 1,000 records/s | CPU µs a record | Peak MiB |\n|---|---|---|---|---|---|")
	for _, n := range []int64{*records / 10, *records} {
		if err := errors.Join(b.timeMirror(ctx, n), b.timeRelay(ctx, n), b.timeReplay(ctx, n/lettersShare)); err != nil {
			return err
		}
	}
	return nil
}

// step runs a program on a new topic, and prints its row. It returns the topic.
func (b *bench) step(ctx context.Context, name string, n int64, run func(topic string) (cost, error)) (string, error) {
	topic, err := b.newTopic(ctx)
	if err != nil {
		return "", err
	}
	took, err := run(topic)
	if got := b.count(ctx, topic); err == nil && got != n {
		err = fmt.Errorf("%s sent %d of %d records", name, got, n)
	}
	return topic, printRow(name, n, took, err)
}

func printRow(name string, n int64, c cost, err error) error {
	if err == nil {
		fmt.Printf("| %s | %d | %.2f | %.0f | %.2f | %.0f |\n", name, n, c.wall.Seconds(), float64(n)/c.wall.Seconds()/1000, float64(c.cpu.Microseconds())/float64(n), c.peakMiB)
	}
	return err
}

func (b *bench) timeMirror(ctx context.Context, n int64) error {
	input, err := b.fill(ctx, n, 100)
	if err != nil {
		return err
	}
	if _, err := b.step(ctx, "Package `group`", n, func(output string) (cost, error) {
		return b.copyTopic(ctx, []string{b.self, "mirror", b.brokers, input, output, "zstd"}, output, n)
	}); err != nil {
		return err
	}
	output, err := b.step(ctx, "`pawl mirror`", n, func(output string) (cost, error) {
		return b.copyTopic(ctx, slices.Concat([]string{b.pawl, "mirror"}, b.route(input, output)), output, n)
	})
	if err != nil {
		return err
	}
	took, err := execute(ctx, slices.Concat([]string{b.pawl, "verify", "mirror"}, b.route(input, output)), nil)
	return printRow("`pawl verify mirror`", n, took, err)
}

// writeLines writes a new file in small pieces, since a child's peak memory starts from its parent's.
func (b *bench) writeLines(n int64, line func(i int64) []byte) (string, error) {
	file, err := os.CreateTemp(b.dir, "lines*.jsonl")
	if err != nil {
		return "", err
	}
	var piece bytes.Buffer
	for i := int64(0); i < n && err == nil; i++ {
		if piece.Write(append(line(i), '\n')); piece.Len() > 1<<20 || i == n-1 {
			_, err = piece.WriteTo(file)
		}
	}
	return file.Name(), errors.Join(err, file.Sync(), file.Close())
}

func (b *bench) timeRelay(ctx context.Context, n int64) error {
	file, err := b.writeLines(n, func(i int64) []byte { return value(i, 100) })
	if err != nil {
		return err
	}
	command := func(name, topic string) (cost, error) {
		return execute(ctx, []string{b.pawl, name, file, "--brokers", b.brokers, "--topic", topic, "--state", filepath.Join(b.dir, topic)}, nil)
	}
	topic, err := b.step(ctx, "`pawl relay`", n, func(topic string) (cost, error) { return command("relay", topic) })
	if err != nil {
		return err
	}
	took, err := command("verify", topic)
	return printRow("`pawl verify`", n, took, err)
}

func (b *bench) timeReplay(ctx context.Context, n int64) error {
	file, err := b.writeLines(n, func(i int64) []byte {
		line, _ := json.Marshal(deadletter.Letter{ // its fields always encode
			Time: time.Now(), Stream: "orders", At: fmt.Sprint("line ", i+1), Error: "the record is too large",
			Record: producer.Record{Topic: "orders", Key: fmt.Appendf(nil, "%08d", i%4096), Value: value(i, 100)},
		})
		return line
	})
	if err != nil {
		return err
	}
	if _, err := b.step(ctx, "Package `deadletter`", n, func(topic string) (cost, error) {
		return execute(ctx, []string{b.self, "replay", b.brokers, file, topic, "none"}, nil)
	}); err != nil {
		return err
	}
	_, err = b.step(ctx, "`pawl dead-letters replay`", n, func(topic string) (cost, error) {
		return execute(ctx, []string{b.pawl, "dead-letters", "replay", file, "--brokers", b.brokers, "--topic", topic, "--state", filepath.Join(b.dir, topic)}, nil)
	})
	return err
}
