// Command kcat times "pawl relay" beside kcat, as each sends one file to Apache Kafka.
// docs/performance.md has the method and the figures. It needs kcat and Java, and runs in the
// folder bench:
//
//	go run -C tools/bench ./kcat
package main

import (
	"bufio"
	"compress/gzip"
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/pawl/pawl/internal/tail"
	"github.com/pawl/pawl/internal/testsupport/kafkatest"
	"github.com/pawl/pawl/pipeline/filesource"
	"github.com/pawl/pawl/tools/bench/internal/stats"
)

const (
	lineBytes, partitions = 100, 12
	// target is the least that the relay's speed may be, with its defaults, over kcat's.
	target = 2.0
	stream = "lines"
	// manyFiles is the number of files over which one contestant has the same lines.
	manyFiles = 1000
)

var (
	lines  = flag.Int64("lines", 2_000_000, "lines in the file")
	rounds = flag.Int("rounds", 21, "timed runs of each contestant")
	also   = flag.String("also", "--key id,--engine sarama", "more contestants: the relay's `FLAGS` for each, with commas between contestants")
)

func main() {
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "kcat:", err)
		os.Exit(1)
	}
}

// contestant is a command that sends the file to a topic, and what its runs took.
type contestant struct {
	name    string
	command func(topic string) []string

	speeds, cpuMicros []float64 // of each timed run, by the line
}

func run(ctx context.Context) error {
	if _, err := exec.LookPath("kcat"); err != nil {
		return err
	}
	if *lines < 2 || *rounds < 1 {
		return errors.New("-lines must be at least 2, and -rounds at least 1")
	}
	dir, err := os.MkdirTemp("", "pawl-kcat-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	pawl, file := filepath.Join(dir, "pawl"), filepath.Join(dir, stream+".jsonl")
	if output, err := exec.CommandContext(ctx, "go", "build", "-C", "../..", "-o", pawl, "./cmd/pawl").CombinedOutput(); err != nil {
		return fmt.Errorf("building pawl: %w\n%s", err, output)
	}
	if err := writeInputs(file); err != nil {
		return err
	}
	header, err := middleHeader(ctx, file)
	if err != nil {
		return err
	}
	kafka, err := kafkatest.Start(ctx, kafkatest.Config{Brokers: 1, FullJIT: true, Properties: map[string]string{
		"num.network.threads": "3", "num.io.threads": "8", // Kafka's own defaults
		"log.segment.delete.delay.ms": "0", "log.initial.task.delay.ms": "0", // a run's records leave with its topic
		"broker.session.timeout.ms": "60000", // a broker that is starved of CPU must not be fenced
	}})
	if err != nil {
		return err
	}
	defer kafka.Close()

	brokers := strings.Join(kafka.Addrs(kafkatest.Plaintext), ",")
	all := []*contestant{{name: "kcat", command: func(topic string) []string {
		return []string{
			"kcat", "-P", "-b", brokers, "-t", topic, "-X", "enable.idempotence=true", "-X", "acks=all",
			"-H", filesource.HeaderStream + "=" + stream, "-H", filesource.HeaderPosition + "=" + header, "-l", file,
		}
	}}}
	relay := func(name, input, flags string) {
		all = append(all, &contestant{name: strings.TrimSpace("pawl relay " + name), command: func(topic string) []string {
			return append([]string{pawl, "relay", input, "--brokers", brokers, "--topic", topic, "--state", filepath.Join(dir, topic)}, strings.Fields(flags)...)
		}})
	}
	relay("", file, "")
	relay("FILE.gz", file+".gz", "")
	relay(fmt.Sprint("with ", manyFiles, " files"), filepath.Join(dir, "many", "*.log"), "")
	for flags := range strings.FieldsFuncSeq(*also, func(r rune) bool { return r == ',' }) {
		relay(flags, file, flags)
	}
	if err := race(ctx, kafka, all); err != nil {
		return err
	}
	report(all)
	return nil
}

// writeInputs writes the lines to path, again with gzip, and again spread over a folder beside it.
func writeInputs(path string) error {
	many := filepath.Join(filepath.Dir(path), "many")
	err := errors.Join(writeFile(path, 0, *lines), writeFile(path+".gz", 0, *lines), os.Mkdir(many, 0o700))
	for i := int64(0); i < manyFiles && err == nil; i++ {
		err = writeFile(filepath.Join(many, fmt.Sprintf("service%04d.log", i)), *lines*i/manyFiles, *lines*(i+1)/manyFiles)
	}
	return err
}

// writeFile syncs the file, so that no run competes with the disk.
func writeFile(path string, first, end int64) error {
	f, err := os.Create(path)
	if err != nil {
		return err
	}
	w := bufio.NewWriterSize(f, 1<<20)
	finish := w.Flush
	if filepath.Ext(path) == ".gz" {
		packer := gzip.NewWriter(f)
		w.Reset(packer)
		finish = func() error { return errors.Join(w.Flush(), packer.Close()) }
	}
	text := strings.Repeat("x", lineBytes-len(`{"id":"0000000000","text":""}`))
	for n := first; n < end; n++ {
		fmt.Fprintf(w, `{"id":"%010d","text":"%s"}`+"\n", n, text)
	}
	return errors.Join(finish(), f.Sync(), f.Close())
}

// middleHeader returns the position header of the file's middle line, which has the average length.
func middleHeader(ctx context.Context, file string) (string, error) {
	position, err := tail.Before(ctx, file, *lines/2+1)
	if err != nil {
		return "", err
	}
	return tail.ShortPosition(position)
}

// race runs each contestant once in every round, and starts each round one contestant further
// on, so that a drift in the machine's speed hits all alike. Two rounds warm the broker up.
func race(ctx context.Context, kafka *kafkatest.Cluster, all []*contestant) error {
	const warmUps = 2
	for round := range warmUps + *rounds {
		for i := range all {
			c := all[(round+i)%len(all)]
			wall, cpu, err := c.runOnce(ctx, kafka, fmt.Sprintf("run-%03d-%d", round, i))
			if err != nil {
				return fmt.Errorf("%s: %w", c.name, err)
			}
			fmt.Fprintf(os.Stderr, "%s: %v, %v of CPU\n", c.name, wall.Round(time.Millisecond), cpu.Round(time.Millisecond))
			if round >= warmUps {
				c.speeds = append(c.speeds, float64(*lines)/wall.Seconds())
				c.cpuMicros = append(c.cpuMicros, float64(cpu.Microseconds())/float64(*lines))
			}
		}
	}
	return nil
}

// runOnce times the process from its start to its exit, and has the broker confirm the count.
func (c *contestant) runOnce(ctx context.Context, kafka *kafkatest.Cluster, topic string) (wall, cpu time.Duration, err error) {
	if err := kafka.CreateTopic(ctx, kafkatest.Topic{Name: topic, Partitions: partitions}); err != nil {
		return 0, 0, err
	}
	args := c.command(topic)
	cmd, began := exec.CommandContext(ctx, args[0], args[1:]...), time.Now()
	if output, err := cmd.CombinedOutput(); err != nil {
		return 0, 0, fmt.Errorf("%w\n%s", err, output)
	}
	wall, cpu = time.Since(began), cmd.ProcessState.UserTime()+cmd.ProcessState.SystemTime()

	ends, err := kafka.EndOffsets(ctx, topic)
	var records int64
	for _, end := range ends {
		records += end
	}
	if err == nil && records != *lines {
		err = fmt.Errorf("the topic has %d records, not %d", records, *lines)
	}
	return wall, cpu, errors.Join(err, kafka.DeleteTopic(ctx, topic))
}

func report(all []*contestant) {
	fmt.Println("| Command | 1,000 lines/s | CPU µs a line | Speed over kcat's |\n|---|---|---|---|")
	for _, c := range all {
		speed, ratio := stats.Summarize(c.speeds), stats.Ratio(c.speeds, all[0].speeds)
		fmt.Printf("| `%s` | %.0f (%.0f–%.0f) | %.2f | %.2f (%.2f–%.2f) |\n", c.name,
			speed.Median/1000, speed.Min/1000, speed.Max/1000, stats.Summarize(c.cpuMicros).Median, ratio.Median, ratio.Min, ratio.Max)
	}
	verdict := "met"
	if stats.Ratio(all[1].speeds, all[0].speeds).Median < target {
		verdict = "missed"
	}
	fmt.Printf("\nThe target of %.1f for the defaults is %s.\n", target, verdict)
}
