//go:build e2e && linux

package scale

import (
	"context"
	"database/sql"
	"encoding/json"
	"flag"
	"fmt"
	"log/slog"
	"math"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime/pprof"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/pawl/pawl/checkpoint"
	"github.com/pawl/pawl/checkpoint/pgstore"
	"github.com/pawl/pawl/internal/testsupport/kafkatest"
	"github.com/pawl/pawl/internal/testsupport/pgtest"
	"github.com/pawl/pawl/internal/wait"
	"github.com/pawl/pawl/pipeline"
	"github.com/pawl/pawl/producer"
	"github.com/pawl/pawl/producer/franz"
)

const (
	jobVariable = "PAWL_SCALE_JOB"
	topics      = 10
	warmUp      = 5 * time.Second
	window      = 20 * time.Second
)

var profiles = flag.String("profiles", "", "a folder for the CPU profiles of the measured processes")

// job is what the measured process does. It is a process of its own, so that its memory is pawl's alone.
type job struct {
	Streams  int
	Engine   string
	Interval time.Duration
	Brokers  []string
	Postgres string
	Profiles string
}

func TestMain(m *testing.M) {
	text := os.Getenv(jobVariable)
	if text == "" {
		os.Exit(m.Run())
	}
	var j job
	err := json.Unmarshal([]byte(text), &j)
	if err == nil {
		err = j.run()
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

// BenchmarkStreams runs streams that each send two records a second, on one shared sender.
func BenchmarkStreams(b *testing.B) {
	kafka, err := kafkatest.Start(b.Context(), kafkatest.Config{Brokers: 1, FullJIT: true})
	require.NoError(b, err)
	defer kafka.Close()
	for i := range topics {
		require.NoError(b, kafka.CreateTopic(b.Context(), kafkatest.Topic{Name: fmt.Sprint("t", i), Partitions: 3}))
	}
	postgres := pgtest.Start(b, "fsync=on")
	for _, j := range []job{
		{Streams: 1000, Engine: "sarama", Interval: time.Second},
		{Streams: 1000, Engine: "franz", Interval: time.Second},
		{Streams: 10_000, Engine: "franz", Interval: time.Second},
		{Streams: 10_000, Engine: "franz", Interval: 10 * time.Second},
	} {
		b.Run(fmt.Sprintf("%d/%s/%v", j.Streams, j.Engine, j.Interval), func(b *testing.B) {
			j.Brokers, j.Postgres, j.Profiles = kafka.Addrs(kafkatest.Plaintext), postgres.NewDatabase(b), *profiles
			text, err := json.Marshal(j)
			require.NoError(b, err)
			child := exec.CommandContext(b.Context(), os.Args[0])
			child.Env, child.Stderr = append(os.Environ(), jobVariable+"="+string(text)), os.Stderr
			out, err := child.Output()
			require.NoError(b, err)
			var figures map[string]float64
			require.NoError(b, json.Unmarshal(out, &figures))
			b.ReportMetric(0, "ns/op")
			for unit, value := range figures {
				b.ReportMetric(value, unit)
			}
		})
	}
}

// counts is what the measured process has done so far.
type counts struct {
	checkpoint.Store
	reads, writes, dials atomic.Int64
}

func (c *counts) Get(ctx context.Context, key string) ([]byte, string, error) {
	c.reads.Add(1)
	return c.Store.Get(ctx, key)
}

func (c *counts) Put(ctx context.Context, key string, value []byte, version string) (string, error) {
	c.writes.Add(1)
	return c.Store.Put(ctx, key, value, version)
}

// Dial counts every connection to Kafka that is ever opened.
func (c *counts) Dial(network, address string) (net.Conn, error) {
	c.dials.Add(1)
	return net.Dial(network, address)
}

func (j job) dialer(c *counts) pipeline.Dialer {
	if j.Engine == "sarama" {
		cfg := producer.NewConfig()
		cfg.Net.Proxy.Enable, cfg.Net.Proxy.Dialer = true, c
		return pipeline.Brokers(j.Brokers, cfg)
	}
	dial := kgo.Dialer(func(_ context.Context, network, address string) (net.Conn, error) { return c.Dial(network, address) })
	return func(ctx context.Context, opts ...producer.Option) (*producer.Sender, error) {
		return franz.Dial(ctx, j.Brokers, []kgo.Opt{dial}, opts...)
	}
}

func source(topic string) pipeline.Source {
	return pipeline.Source{Identity: "ticks", Read: func(ctx context.Context, from string, out *pipeline.Output) (err error) {
		r := producer.Record{Topic: topic, Key: fmt.Append(nil, rand.Int()), Value: make([]byte, 100)}
		n, _ := strconv.Atoi(from)
		for pause := rand.N(time.Second); err == nil && wait.Sleep(ctx, pause); pause = 500 * time.Millisecond {
			if n++; out.Send(ctx, r) == nil {
				err = out.Mark(strconv.Itoa(n))
			}
		}
		return err
	}}
}

// run prints the figures as JSON.
func (j job) run() error {
	db, err := sql.Open("pgx", j.Postgres)
	if err != nil {
		return err
	}
	db.SetMaxOpenConns(8)
	db.SetMaxIdleConns(8)
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	var c counts
	if c.Store, err = pgstore.Open(ctx, db); err != nil {
		return err
	}
	shared, streams := pipeline.NewSharedSender(j.dialer(&c)), make([]pipeline.Stream, j.Streams)
	for i := range streams {
		streams[i] = pipeline.Stream{ID: fmt.Sprint("s", i), Source: source(fmt.Sprint("t", i%topics)), Destination: "kafka", Shared: shared, Store: &c}
	}
	p, err := pipeline.New(streams, pipeline.WithCheckpointInterval(j.Interval),
		pipeline.WithLogger(slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelError}))))
	if err != nil {
		return err
	}
	done := make(chan error, 1)
	go func() { done <- p.Run(ctx) }()
	for start := time.Now(); time.Since(start) < time.Minute && slices.ContainsFunc(p.Status(), func(st pipeline.Status) bool { return st.State != pipeline.StateRunning }); {
		time.Sleep(time.Second)
	}
	time.Sleep(warmUp)

	stopProfile, err := j.startProfile()
	if err != nil {
		return err
	}
	figures, before := j.totals(p, &c), transactions(ctx, db)
	time.Sleep(window)
	for unit, total := range j.totals(p, &c) {
		figures[unit] = (total - figures[unit]) / window.Seconds()
	}
	stopProfile()
	figures["store-transactions/s"] = (transactions(ctx, db) - before) / window.Seconds()
	figures["kafka-sockets"], figures["peak-MiB"], figures["restarts"] = float64(c.dials.Load()), peakMiB(), 0
	for _, st := range p.Status() {
		figures["restarts"] += float64(st.Restarts)
	}
	stopping := time.Now()
	stop()
	if err := <-done; err != context.Canceled { //nolint:errorlint // anything more is a stream's failure
		return fmt.Errorf("the pipeline did not stop cleanly: %.500w", err)
	}
	figures["stop-s"] = time.Since(stopping).Seconds()
	return json.NewEncoder(os.Stdout).Encode(figures)
}

func (j job) startProfile() (stop func(), err error) {
	if j.Profiles == "" {
		return func() {}, nil
	}
	file, err := os.Create(filepath.Join(j.Profiles, fmt.Sprintf("%d-%s-%v.prof", j.Streams, j.Engine, j.Interval)))
	if err != nil {
		return nil, err
	}
	return func() { pprof.StopCPUProfile(); _ = file.Close() }, pprof.StartCPUProfile(file)
}

// transactions returns how many transactions have written to the server. It is NaN after an error,
// which fails the report.
func transactions(ctx context.Context, db *sql.DB) float64 {
	count := math.NaN()
	_ = db.QueryRowContext(ctx, `SELECT txid_current()`).Scan(&count)
	return count
}

func (j job) totals(p *pipeline.Pipeline, c *counts) map[string]float64 {
	var usage syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &usage) // it fails only on bad arguments
	totals := map[string]float64{
		"cores":         time.Duration(usage.Utime.Nano() + usage.Stime.Nano()).Seconds(),
		"store-reads/s": float64(c.reads.Load()), "store-writes/s": float64(c.writes.Load()),
	}
	for _, st := range p.Status() {
		totals["records/s"] += float64(st.Sender.Acknowledged)
	}
	return totals
}

func peakMiB() float64 {
	status, _ := os.ReadFile("/proc/self/status")
	kiB, _ := strconv.ParseFloat(strings.TrimSpace(string(regexp.MustCompile(`VmHWM:(.*)kB`).FindSubmatch(status)[1])), 64)
	return kiB / 1024
}
