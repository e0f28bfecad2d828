// Command mirror times "pawl mirror" beside a tuned franz-go loop, as each copies one topic on Apache
// Kafka. With -features it times the verifications and the replay of dead letters instead.
// docs/performance.md has the method and the figures. It needs Java:
//
//	go run -C tools/bench ./mirror
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/pawl/pawl/internal/testsupport/kafkatest"
	"github.com/pawl/pawl/internal/wait"
)

const partitions = 12

var (
	records  = flag.Int64("records", 3_000_000, "records of 100 bytes in the input; it has an eighth as many of 1 KiB")
	rounds   = flag.Int("rounds", 7, "timed runs of each contestant")
	codecs   = flag.String("compression", "zstd,none", "the `CODECS` of the output; zstd is the mirror's default")
	features = flag.Bool("features", false, "time each feature on a tenth of the records and on all, without a peer")
	command  = flag.String("pawl", "", "`PATH` of the command (default: build it)")
)

func main() {
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	var err error
	if flag.NArg() > 0 {
		err = runProgram(ctx, flag.Args())
	} else {
		err = run(ctx)
	}
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "mirror:", err)
		os.Exit(1)
	}
}

// bench is a broker, and the programs that run against it.
type bench struct {
	kafka                    *kafkatest.Cluster
	admin                    *kadm.Client
	brokers, dir, pawl, self string
	topics                   int // how many it has made
}

func run(ctx context.Context) (err error) {
	if *records < 80 || *rounds < 1 {
		return errors.New("-records must be at least 80, and -rounds at least 1")
	}
	b := &bench{pawl: *command}
	if b.self, err = os.Executable(); err != nil {
		return err
	}
	if b.dir, err = os.MkdirTemp("", "pawl-mirror-"); err != nil {
		return err
	}
	defer os.RemoveAll(b.dir)
	if b.pawl == "" {
		b.pawl = filepath.Join(b.dir, "pawl")
		if output, err := exec.CommandContext(ctx, "go", "build", "-C", "../..", "-o", b.pawl, "./cmd/pawl").CombinedOutput(); err != nil {
			return fmt.Errorf("building pawl: %w\n%s", err, output)
		}
	}
	b.kafka, err = kafkatest.Start(ctx, kafkatest.Config{Brokers: 1, FullJIT: true, Properties: map[string]string{
		"num.network.threads": "3", "num.io.threads": "8", // Kafka's own defaults
		"log.segment.delete.delay.ms": "0", "log.initial.task.delay.ms": "0", // a run's records leave with its topic
		"broker.session.timeout.ms":        "60000", // a broker that is starved of CPU must not be fenced
		"group.initial.rebalance.delay.ms": "0",
	}})
	if err != nil {
		return err
	}
	defer b.kafka.Close()
	b.brokers = strings.Join(b.kafka.Addrs(kafkatest.Plaintext), ",")
	if b.admin, err = kadm.NewOptClient(kgo.SeedBrokers(b.brokers)); err != nil {
		return err
	}
	defer b.admin.Close()
	if *features {
		return b.timeFeatures(ctx)
	}
	return b.race(ctx)
}

func (b *bench) newTopic(ctx context.Context) (string, error) {
	b.topics++
	name := fmt.Sprint("topic", b.topics)
	return name, b.kafka.CreateTopic(ctx, kafkatest.Topic{Name: name, Partitions: partitions})
}

// value returns JSON that is half random digits, so that it compresses about as events do.
func value(n int64, size int) []byte {
	text := fmt.Appendf(make([]byte, 0, size+40), `{"id":"%010d"`, n)
	for len(text) < size {
		text = fmt.Appendf(text, `,"amount":%08d`, rand.N(100_000_000)) //nolint:gosec // no secret
	}
	return append(text[:size-1], '}')
}

// fill returns a new topic with n uncompressed records, whose keys cycle through 4,096 values.
func (b *bench) fill(ctx context.Context, n int64, size int) (string, error) {
	topic, err := b.newTopic(ctx)
	if err != nil {
		return "", err
	}
	client, err := kgo.NewClient(kgo.SeedBrokers(b.brokers), kgo.ProducerBatchCompression(kgo.NoCompression()))
	if err != nil {
		return "", err
	}
	defer client.Close()
	first := kgo.AbortingFirstErrPromise(client)
	for i := range n {
		client.Produce(ctx, &kgo.Record{Topic: topic, Key: fmt.Appendf(nil, "%08d", i%4096), Value: value(i, size)}, first.Promise())
	}
	return topic, errors.Join(client.Flush(ctx), first.Err())
}

// cost is what one process took from its start to its exit.
type cost struct {
	wall, cpu time.Duration
	peakMiB   float64
}

// execute runs a program to its end. If done is set, the program gets SIGTERM once that returns true.
func execute(ctx context.Context, args []string, done func() bool) (cost, error) {
	var output strings.Builder
	cmd, began := exec.CommandContext(ctx, args[0], args[1:]...), time.Now()
	cmd.Stdout, cmd.Stderr = &output, &output
	if err := cmd.Start(); err != nil {
		return cost{}, err
	}
	running, exited := context.WithCancel(ctx)
	defer exited()
	go func() {
		for done != nil && wait.Sleep(running, 10*time.Millisecond) {
			if done() {
				_ = cmd.Process.Signal(syscall.SIGTERM) // it fails only if the program has ended
				return
			}
		}
	}()
	if err := cmd.Wait(); err != nil {
		return cost{}, fmt.Errorf("%v: %w\n%s", args[1:], err, &output)
	}
	c := cost{wall: time.Since(began), cpu: cmd.ProcessState.UserTime() + cmd.ProcessState.SystemTime()}
	if usage, ok := cmd.ProcessState.SysUsage().(*syscall.Rusage); ok {
		c.peakMiB = float64(usage.Maxrss) / 1024 // Linux counts in KiB
	}
	return c, nil
}

// count returns the number of a topic's records, or 0 if the broker does not answer.
func (b *bench) count(ctx context.Context, topic string) (n int64) {
	ends, _ := b.admin.ListEndOffsets(ctx, topic)
	ends.Each(func(o kadm.ListedOffset) { n += max(0, o.Offset) })
	return n
}

// copyTopic runs a program that copies n records to output, as a member of the group of that name.
// The run counts only if the output and the group's offsets both come to n.
func (b *bench) copyTopic(ctx context.Context, args []string, output string, n int64) (cost, error) {
	c, err := execute(ctx, args, func() bool { return b.count(ctx, output) >= n })
	if err != nil {
		return c, err
	}
	offsets, err := b.admin.FetchOffsets(ctx, output)
	var committed int64
	offsets.Each(func(o kadm.OffsetResponse) { committed += max(0, o.At) })
	if copied := b.count(ctx, output); err == nil && (copied != n || committed != n) {
		err = fmt.Errorf("%v copied %d and committed %d of %d records", args[1:], copied, committed, n)
	}
	return c, err
}

// route returns the flags that both "pawl mirror" and "pawl verify mirror" take.
func (b *bench) route(input, output string) []string {
	return []string{"--brokers", b.brokers, "--from-topic", input, "--topic", output, "--group", output}
}
