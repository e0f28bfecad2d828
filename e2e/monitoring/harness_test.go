//go:build e2e

package monitoring

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/common/expfmt"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/pawl/pawl/metrics"
	"github.com/pawl/pawl/mocks"
	"github.com/pawl/pawl/pipeline"
	"github.com/pawl/pawl/producer"
)

const (
	rulesFile   = "../../monitoring/alerts.yml"
	scrapeEvery = 15 * time.Second
	duration    = 30 * time.Minute // of every scenario
)

func TestMain(m *testing.M) {
	goleak.VerifyTestMain(m, goleak.IgnoreTopFunction("github.com/rcrowley/go-metrics.(*meterArbiter).tick"))
}

// world is processes with one stream each, and a Prometheus that scrapes them.
type world struct {
	*testing.T
	cluster   *mocks.Cluster
	store     *mocks.Store
	processes []*process
	running   sync.WaitGroup
	events    map[time.Duration]func()
}

type process struct {
	name     string
	registry *prometheus.Registry
	stop     context.CancelFunc
	down     bool
	// forced replaces the values of series that only a real broker can move.
	forced map[string]string
}

// start runs s, which by default sends a record each second to the world's cluster.
func (w *world) start(s pipeline.Stream, opts ...pipeline.Option) *process {
	s.ID, s.Destination, s.Source.Identity, s.Store = "orders", "topic", "input", w.store
	if s.Dial == nil {
		s.Dial = w.cluster.Dial
	}
	if s.Source.Read == nil {
		s.Source.Read = steady
	}
	p, err := pipeline.New([]pipeline.Stream{s},
		append([]pipeline.Option{pipeline.WithLogger(slog.New(slog.DiscardHandler)), pipeline.WithMaxRestarts(-1)}, opts...)...)
	require.NoError(w, err)
	ctx, stop := context.WithCancel(w.Context())
	proc := &process{name: fmt.Sprint("host", len(w.processes)), registry: prometheus.NewPedanticRegistry(), stop: stop}
	proc.registry.MustRegister(metrics.NewPipelineCollector(p))
	w.processes = append(w.processes, proc)
	w.running.Go(func() { _ = p.Run(ctx) })
	synctest.Wait()
	return proc
}

// at has event happen just after the scrape at t.
func (w *world) at(t time.Duration, event func()) { w.events[t] = event }

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
	return ctx.Err()
}

var record = producer.Record{Topic: "t", Value: []byte("v")}

func steady(ctx context.Context, _ string, out *pipeline.Output) error {
	for sleep(ctx, time.Second) == nil {
		if err := out.Send(ctx, record); err != nil {
			return err
		}
		_ = out.Mark(time.Now().String())
	}
	return ctx.Err()
}

func idle(ctx context.Context, _ string, _ *pipeline.Output) error { return sleep(ctx, 2*duration) }

type readFunc = func(context.Context, string, *pipeline.Output) error

func reading(read readFunc) pipeline.Stream {
	return pipeline.Stream{Source: pipeline.Source{Read: read}}
}

// reporting is a stream whose source says st of itself, and then reads.
func reporting(st pipeline.SourceStatus, read readFunc) pipeline.Stream {
	return reading(func(ctx context.Context, from string, out *pipeline.Output) error {
		out.Report(st)
		return read(ctx, from, out)
	})
}

// scrape returns the values of the process's series, by their names and labels.
func (p *process) scrape(t *testing.T) map[string]string {
	target := fmt.Sprintf(`{job="relay",instance=%q`, p.name)
	if p.down {
		return map[string]string{"up" + target + "}": "0"}
	}
	values := map[string]string{"up" + target + "}": "1"}
	families, err := p.registry.Gather()
	require.NoError(t, err)
	var text strings.Builder
	for _, family := range families {
		_, err := expfmt.MetricFamilyToText(&text, family)
		require.NoError(t, err)
	}
	for line := range strings.Lines(text.String()) {
		if line[0] == '#' {
			continue
		}
		series, value, _ := strings.Cut(strings.TrimSpace(line), " ")
		name, labels, _ := strings.Cut(series, "{")
		if forced, ok := p.forced[name]; ok {
			value = forced
		}
		values[name+target+","+labels] = strings.TrimPrefix(value, "+")
	}
	return values
}

// observe runs a scenario, and returns each series' values in promtool's notation.
func observe(t *testing.T, scenario func(*world)) map[string][]string {
	history := map[string][]string{}
	synctest.Test(t, func(t *testing.T) {
		w := &world{T: t, cluster: mocks.NewCluster(), store: mocks.NewStore(), events: map[time.Duration]func(){}}
		scenario(w)
		for n := 0; n <= int(duration/scrapeEvery); n++ {
			synctest.Wait()
			for _, p := range w.processes {
				for series, value := range p.scrape(t) {
					for len(history[series]) < n {
						history[series] = append(history[series], "_")
					}
					history[series] = append(history[series], value)
				}
			}
			for series, values := range history {
				if len(values) == n {
					history[series] = append(values, "stale")
				}
			}
			if event := w.events[time.Duration(n)*scrapeEvery]; event != nil {
				event()
			}
			time.Sleep(scrapeEvery)
		}
		for _, p := range w.processes {
			p.stop()
		}
		w.running.Wait()
	})
	return history
}

// check is one of promtool's tests of an expression.
type check struct {
	Expr string   `json:"expr"`
	At   string   `json:"eval_time"`
	Want []sample `json:"exp_samples"`
}

type sample struct {
	Labels string  `json:"labels"`
	Value  float64 `json:"value"`
}

func someResult(expr string, at time.Duration) check {
	return check{"group(" + expr + ")", at.String(), []sample{{"{}", 1}}}
}

func noResult(expr string, at time.Duration) check { return check{expr, at.String(), []sample{}} }

// verify has promtool evaluate the rules on history, and then the checks.
func verify(t *testing.T, history map[string][]string, checks []check) {
	type input struct {
		Series string `json:"series"`
		Values string `json:"values"`
	}
	type group struct {
		Interval string  `json:"interval"`
		Inputs   []input `json:"input_series"`
		Checks   []check `json:"promql_expr_test"`
	}
	g := group{Interval: scrapeEvery.String(), Checks: checks}
	for series, values := range history {
		g.Inputs = append(g.Inputs, input{series, strings.Join(values, " ")})
	}
	rules, err := filepath.Abs(rulesFile)
	require.NoError(t, err)
	text, err := json.Marshal(struct { // JSON is YAML
		Rules    []string `json:"rule_files"`
		Interval string   `json:"evaluation_interval"`
		Groups   []group  `json:"tests"`
	}{[]string{rules}, g.Interval, []group{g}})
	require.NoError(t, err)
	file := filepath.Join(t.TempDir(), "test.yml")
	require.NoError(t, os.WriteFile(file, text, 0o600))
	promtool(t, "test", "rules", file)
}

func promtool(t *testing.T, args ...string) {
	out, err := exec.CommandContext(t.Context(), "promtool", args...).CombinedOutput()
	require.NoError(t, err, "promtool, which comes with Prometheus, said:\n%.2500s", out)
}
