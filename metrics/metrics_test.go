package metrics_test

import (
	"context"
	"fmt"
	"log"
	"log/slog"
	"os"
	"regexp"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/IBM/sarama"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pawl/pawl/classify"
	"github.com/pawl/pawl/metrics"
	"github.com/pawl/pawl/mocks"
	"github.com/pawl/pawl/pipeline"
	"github.com/pawl/pawl/producer"
)

var discard = slog.New(slog.DiscardHandler)

// scrape returns each series under its name and its labels' values. A histogram gives its
// count there, and more under "sum" and "le".
func scrape(t *testing.T, collectors ...prometheus.Collector) map[string]float64 {
	t.Helper()
	registry := prometheus.NewPedanticRegistry()
	registry.MustRegister(collectors...)
	families, err := registry.Gather()
	require.NoError(t, err)
	values := map[string]float64{}
	for _, family := range families {
		for _, m := range family.GetMetric() {
			name := family.GetName()
			for _, label := range m.GetLabel() {
				name += " " + label.GetValue()
			}
			values[name] = m.GetGauge().GetValue() + m.GetCounter().GetValue() + float64(m.GetHistogram().GetSampleCount())
			if h := m.GetHistogram(); h != nil {
				values[name+" sum"] = h.GetSampleSum()
				for _, bucket := range h.GetBucket() {
					values[fmt.Sprint(name, " le ", bucket.GetUpperBound())] = float64(bucket.GetCumulativeCount())
				}
			}
		}
	}
	return values
}

func TestSenderCollectorShowsPendingRecordsAndTheLatch(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		sender, held := mocks.NewProducer(t, producer.WithLogger(discard))
		other, _ := mocks.NewProducer(t)
		collectors := []prometheus.Collector{metrics.NewSenderCollector("a", sender), metrics.NewSenderCollector("b", other)}
		for range 3 {
			require.NoError(t, sender.Send(t.Context(), producer.Record{Topic: "t"}))
		}
		held.Ack(0)
		time.Sleep(4 * time.Second)
		assert.Subset(t, scrape(t, collectors...), map[string]float64{
			"pawl_records_total acknowledged a": 1, "pawl_pending_records a": 2, "pawl_oldest_pending_age_seconds a": 4,
			"pawl_failed a": 0, "pawl_auth_failing a": 0,
		})

		held.Fail(1, sarama.ErrTopicAuthorizationFailed)
		assert.Subset(t, scrape(t, collectors...), map[string]float64{
			"pawl_records_total failed a": 1, "pawl_failures_total AUTH PRODUCE_DATA_FAILED FATAL a": 1,
			"pawl_failed a": 1, "pawl_auth_failing a": 1, "pawl_failed b": 0,
		})
	})
}

func TestSenderCollectorsCountersOutlastARedial(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		collector := metrics.NewSenderCollector("a", nil)
		assert.Subset(t, scrape(t, collector), map[string]float64{"pawl_records_total acknowledged a": 0})
		redial := func() *mocks.Producer {
			sender, held := mocks.NewProducer(t, producer.WithLogger(discard))
			collector.Follow(sender)
			collector.Follow(sender)
			for range 2 {
				require.NoError(t, sender.Send(t.Context(), producer.Record{Topic: "t", Value: []byte("12345")}))
			}
			return held
		}
		for range 2 {
			held := redial()
			held.Ack(0)
			held.Fail(1, sarama.ErrTopicAuthorizationFailed)
		}
		collector.Follow(nil)
		assert.Subset(t, scrape(t, collector), map[string]float64{"pawl_failed a": 1})

		third := redial()
		assert.Subset(t, scrape(t, collector), map[string]float64{
			"pawl_records_total acknowledged a": 2, "pawl_records_total failed a": 2, "pawl_failures_total AUTH PRODUCE_DATA_FAILED FATAL a": 2,
			"pawl_pending_records a": 2, "pawl_failed a": 0, "pawl_auth_failing a": 1,
		})
		redial().Ack(0, 1)
		third.Ack(0, 1) // it was replaced before it had drained
		assert.Subset(t, scrape(t, collector), map[string]float64{
			"pawl_records_total acknowledged a": 6, "pawl_sent_bytes_total a": 30, "pawl_ack_latency_seconds a": 6,
			"pawl_failures_total AUTH PRODUCE_DATA_FAILED FATAL a": 2, "pawl_auth_failing a": 0,
		})
	})
}

func TestSampledLatenciesKeepTheCountAndTheShares(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		sender, held := mocks.NewProducer(t)
		for range 1000 {
			require.NoError(t, sender.Send(t.Context(), producer.Record{Topic: "t"}))
		}
		for i := range 1000 {
			if i == 700 {
				time.Sleep(time.Second)
			}
			held.Ack(i)
		}
		values := scrape(t, metrics.NewSenderCollector("a", sender))
		assert.Subset(t, values, map[string]float64{"pawl_ack_latency_seconds a": 1000, "pawl_ack_latency_seconds a le 1": 1000})
		assert.InDelta(t, 700, values["pawl_ack_latency_seconds a le 0.5"], 15)
		assert.InDelta(t, 300, values["pawl_ack_latency_seconds a sum"], 15)
	})
}

func TestAuthGaugeOfAPipelineFallsWithProgress(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cluster := mocks.NewCluster()
		cluster.FailDials(sarama.ErrSASLAuthenticationFailed)
		p, err := pipeline.New([]pipeline.Stream{{ID: "a", Dial: cluster.Dial, Store: mocks.NewStore(), Destination: "d", Source: pipeline.Source{
			Identity: "s",
			Read: func(ctx context.Context, _ string, out *pipeline.Output) error {
				_ = out.Send(ctx, producer.Record{Topic: "t"})
				return out.Mark("1")
			},
		}}}, pipeline.WithLogger(discard),
			pipeline.WithDisposition(func(error, classify.Verdict) classify.Disposition { return classify.Retriable }))
		require.NoError(t, err)
		collector, done := metrics.NewPipelineCollector(p), make(chan error)
		go func() { done <- p.Run(t.Context()) }()
		synctest.Wait()
		assert.Subset(t, scrape(t, collector), map[string]float64{
			"pawl_auth_failing a": 1, "pawl_state restarting a": 1, "pawl_restarts_left a": 9, "pawl_failed a": 0,
		})

		cluster.FailDials(nil)
		require.NoError(t, <-done)
		time.Sleep(7 * time.Second)
		values := scrape(t, collector)
		assert.Subset(t, values, map[string]float64{
			"pawl_auth_failing a": 0, "pawl_state finished a": 1, "pawl_restarts_total a": 1, "pawl_checkpoint_age_seconds a": 7,
			"pawl_records_total acknowledged a": 1, "pawl_failures_total AUTH PRODUCE_DATA_FAILED FATAL a": 1,
		})

		manual, err := os.ReadFile("../docs/operations.md")
		require.NoError(t, err)
		series := regexp.MustCompile(`pawl_\w+`)
		assert.ElementsMatch(t, distinct(series.FindAllString(fmt.Sprint(values), -1)), distinct(series.FindAllString(string(manual), -1)),
			"the manual names exactly the series that exist")
	})
}

func distinct(names []string) []string { return slices.Compact(slices.Sorted(slices.Values(names))) }

func ExampleNewSenderCollector() {
	ctx := context.Background()
	sender, err := mocks.NewCluster().Dial(ctx) // in production: producer.Dial
	if err != nil {
		log.Fatal(err)
	}
	defer sender.Close(context.WithoutCancel(ctx))

	registry := prometheus.NewRegistry()
	fmt.Println(registry.Register(metrics.NewSenderCollector("orders", sender)))
	// Output: <nil>
}
