package suite

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/pawl/pawl/internal/testsupport/kafkatest"
	"github.com/pawl/pawl/tools/bench/internal/broker"
	"github.com/pawl/pawl/tools/bench/internal/client"
	"github.com/pawl/pawl/tools/bench/internal/trial"
)

// Runner runs rows, one process at a time. Close it when done.
type Runner struct {
	rounds   int
	progress io.Writer
	dir      string // for files that do not outlive the runner
	runs     int

	// These are made when a row first needs them.
	pawl  string
	kafka *kafkatest.Cluster
}

// NewRunner returns a runner that writes a line to progress after every run.
func NewRunner(rounds int, progress io.Writer) (*Runner, error) {
	dir, err := os.MkdirTemp("", "pawl-bench-")
	if err != nil {
		return nil, err
	}
	return &Runner{rounds: rounds, progress: progress, dir: dir}, nil
}

// Close stops Apache Kafka and removes the runner's files.
func (r *Runner) Close() error {
	if r.kafka != nil {
		r.kafka.Close()
	}
	return os.RemoveAll(r.dir)
}

// Run fills in the results of row. Every round runs each entry once and starts
// one entry further on, so that a drift in the machine's speed hits all alike.
func (r *Runner) Run(ctx context.Context, row *Row) error {
	if err := r.prepare(ctx, row); err != nil {
		return fmt.Errorf("%s: %w", row.Name, err)
	}
	rounds := r.rounds
	if row.MaxRounds > 0 {
		rounds = min(rounds, row.MaxRounds)
	}
	for round := range rounds {
		for i := range row.Entries {
			e := &row.Entries[(i+round)%len(row.Entries)]
			result, err := r.runOnce(ctx, row, e.Spec)
			if err != nil {
				return fmt.Errorf("%s, %s: %w", row.Name, e.Name, err)
			}
			e.Results = append(e.Results, result)
			figure := fmt.Sprintf("%9.0f records/s %7.2f µs CPU each", e.Values(Rate)[round], e.Values(CPU)[round]*1e6)
			if e.Spec.Kind == trial.Outage {
				figure = fmt.Sprintf("%9d MiB of heap", result.Heap.Peak>>20)
			}
			fmt.Fprintf(r.progress, "%-18s %d/%d %-15s %s\n", row.Name, round+1, rounds, e.Name, figure)
		}
	}
	return nil
}

func (r *Runner) prepare(ctx context.Context, row *Row) error {
	if row.Kafka && r.kafka == nil {
		return r.startKafka(ctx, row)
	}
	if s := row.Entries[0].Spec; isRelay(s) {
		s.File = r.file()
		if err := trial.WriteFile(s); err != nil {
			return err
		}
	}
	for _, e := range row.Entries {
		if e.Spec.Kind == trial.Command && r.pawl == "" {
			return r.buildCommand(ctx)
		}
	}
	return nil
}

func (r *Runner) file() string { return filepath.Join(r.dir, "lines.jsonl") }

// buildCommand builds pawl in its own module, so with its own dependencies.
func (r *Runner) buildCommand(ctx context.Context) error {
	root, err := exec.CommandContext(ctx, "go", "list", "-m", "-f", "{{.Dir}}", "github.com/pawl/pawl").Output()
	if err != nil {
		return fmt.Errorf("finding pawl's source, which works from bench/ only: %w", err)
	}
	pawl := filepath.Join(r.dir, "pawl")
	build := exec.CommandContext(ctx, "go", "build", "-o", pawl, "./cmd/pawl")
	build.Dir = strings.TrimSpace(string(root))
	if output, err := build.CombinedOutput(); err != nil {
		return fmt.Errorf("building the command: %w: %s", err, output)
	}
	r.pawl = pawl
	return nil
}

// startKafka also runs rounds of row that do not count, for the JIT compiler.
func (r *Runner) startKafka(ctx context.Context, row *Row) (err error) {
	fmt.Fprintln(r.progress, "starting and warming up Apache Kafka", kafkatest.Version())
	r.kafka, err = kafkatest.Start(ctx, kafkatest.Config{Brokers: 1, FullJIT: true, Properties: map[string]string{
		// Kafka's own defaults, where the tests' are leaner.
		"num.network.threads": "3",
		"num.io.threads":      "8",
		// A run's records leave the disk and the page cache with its topic.
		"log.segment.delete.delay.ms": "0",
		"log.initial.task.delay.ms":   "0",
		// A broker that is starved of CPU must not be fenced.
		"broker.session.timeout.ms": "60000",
	}})
	if err != nil {
		return err
	}
	for i, began := 0, time.Now(); i < len(row.Entries) || time.Since(began) < 10*row.Entries[0].Spec.Duration; i++ {
		e := row.Entries[i%len(row.Entries)]
		if _, err := r.runOnce(ctx, row, e.Spec); err != nil {
			return fmt.Errorf("warming up with %s: %w", e.Name, err)
		}
	}
	return nil
}

// runOnce runs s on a new topic, and has the broker confirm the count of records.
func (r *Runner) runOnce(ctx context.Context, row *Row, s trial.Spec) (_ trial.Result, err error) {
	r.runs++
	s.Topic = fmt.Sprintf("bench-%04d", r.runs)
	s.File, s.StateDir = r.file(), filepath.Join(r.dir, s.Topic)
	s.SlowReplies = row.Delay > 0
	var control *os.File
	if row.Kafka {
		if err := r.kafka.CreateTopic(ctx, kafkatest.Topic{Name: s.Topic, Partitions: cmp.Or(s.TopicPartitions, client.Partitions)}); err != nil {
			return trial.Result{}, err
		}
		defer func() { err = errors.Join(err, r.kafka.DeleteTopic(ctx, s.Topic)) }()
		s.Brokers = r.kafka.Addrs(kafkatest.Plaintext)
	} else {
		f, startErr := startFake(ctx, broker.Config{Topic: s.Topic, Partitions: client.Partitions, Delay: row.Delay})
		if startErr != nil {
			return trial.Result{}, startErr
		}
		defer func() { err = errors.Join(err, f.stop()) }()
		s.Brokers, control = []string{f.address}, f.control
	}
	own := s
	if s.Secure {
		own.Brokers, own.RootPEM, own.LeafPEM = r.kafka.Addrs(kafkatest.TLS), r.kafka.Authority().RootPEM, r.kafka.Authority().LeafPEM
	}
	result, err := runTrial(ctx, own, r.pawl, control)
	if err != nil {
		return trial.Result{}, err
	}
	return result, checkCount(ctx, s, result.Sent)
}

func checkCount(ctx context.Context, s trial.Spec, sent int64) error {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	c, err := kgo.NewClient(kgo.SeedBrokers(s.Brokers...))
	if err != nil {
		return err
	}
	defer c.Close()
	ends, err := kadm.NewClient(c).ListEndOffsets(ctx, s.Topic)
	if err := errors.Join(err, ends.Error()); err != nil {
		return fmt.Errorf("counting the topic's records: %w", err)
	}
	var stored int64
	ends.Each(func(end kadm.ListedOffset) { stored += end.Offset })
	if stored != sent {
		return fmt.Errorf("%d records were sent, but the broker took %d", sent, stored)
	}
	return nil
}
