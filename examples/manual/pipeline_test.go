package manual

import (
	"bytes"
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"testing"
	"testing/synctest"

	"github.com/IBM/sarama"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/sdk/trace"

	"github.com/pawl/pawl/checkpoint"
	"github.com/pawl/pawl/group"
	"github.com/pawl/pawl/metrics"
	"github.com/pawl/pawl/mocks"
	"github.com/pawl/pawl/otelpawl"
	"github.com/pawl/pawl/pipeline"
	"github.com/pawl/pawl/pipeline/deadletter"
	"github.com/pawl/pawl/producer"
)

func readOrders(ctx context.Context, from string, out *pipeline.Output) error {
	for _, order := range ordersAfter(from) { // from is empty at first
		if err := out.Send(ctx, producer.Record{Topic: "orders", Key: order.ID, Value: order.JSON}); err != nil {
			return err
		}
		if err := out.Mark(order.Cursor); err != nil { // stored once Kafka has the record
			return err
		}
	}
	return nil // the input has ended
}

func run(ctx context.Context, brokers []string, store checkpoint.Store) error {
	return pipeline.Run(ctx, pipeline.Stream{
		ID: "orders", Source: pipeline.Source{Identity: "shop.orders", Read: readOrders},
		Destination: "main/orders", Dial: pipeline.Brokers(brokers, nil), Store: store,
	})
}

func TestSecondRunSendsNothing(t *testing.T) {
	k, store := newKafka(t), mocks.NewStore()
	for range 2 {
		require.NoError(t, run(t.Context(), k.brokers, store))
		assert.Equal(t, len(orders), k.count("orders"))
	}
}

var source = pipeline.Source{Identity: "shop.orders", Read: readOrders}

func orderStream(dial pipeline.Dialer) pipeline.Stream {
	return pipeline.Stream{ID: "orders", Source: source, Destination: "main/orders", Dial: dial, Store: mocks.NewStore()}
}

func enrich(_ context.Context, o order) ([]producer.Record, error) {
	return []producer.Record{{Topic: "orders", Key: o.ID, Value: []byte(o.Cursor)}}, nil
}

func readSlowly(ctx context.Context, from string, out *pipeline.Output) error {
	return out.RunWorkers(ctx, 64, func(_ context.Context, w *pipeline.Workers) error {
		for _, order := range ordersAfter(from) {
			run := func(ctx context.Context) ([]producer.Record, error) { return enrich(ctx, order) }
			if err := w.Submit(pipeline.Task{Key: order.ID, Position: order.Cursor, Run: run}); err != nil {
				return err
			}
		}
		return nil
	})
}

func TestWorkersKeepTheOrder(t *testing.T) {
	cluster := mocks.NewCluster()
	stream := orderStream(cluster.Dial)
	stream.Source.Read = readSlowly
	require.NoError(t, pipeline.Run(t.Context(), stream))
	var values string
	for _, r := range cluster.Records() {
		values += string(r.Value)
	}
	assert.Equal(t, "123", values)
}

func TestRestartOnMocks(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cluster := mocks.NewCluster()
		cluster.FailRecords(func(producer.Record) error {
			if cluster.Dials() == 1 {
				return sarama.ErrNotEnoughReplicas // the first attempt fails
			}
			return nil
		})
		require.NoError(t, pipeline.Run(t.Context(), pipeline.Stream{
			ID: "orders", Source: source, Destination: "main/orders", Dial: cluster.Dial, Store: mocks.NewStore(),
		}))
		require.Len(t, cluster.Records(), len(orders)) // from all attempts, duplicates included
	})
}

func TestDeadLetterTopic(t *testing.T) {
	k := newKafka(t)
	ctx, brokers, stream := t.Context(), k.brokers, orderStream(mocks.NewCluster().Dial)
	stream.Source.Read = func(ctx context.Context, _ string, out *pipeline.Output) error {
		return out.Reject(ctx, producer.Record{Topic: "orders"}, pipeline.Locator{}, errors.New("it is no order"))
	}

	large := producer.NewConfig()
	large.Producer.MaxMessageBytes = 16 << 20 // and max.message.bytes on the topic
	dead := deadletter.NewTopic("orders.dead", pipeline.Brokers(brokers, large))
	defer dead.Close(context.WithoutCancel(ctx))
	stream.DeadLetter = dead.Write

	require.NoError(t, pipeline.Run(ctx, stream))
	assert.Equal(t, 1, k.count("orders.dead"))
}

func runTenants(ctx context.Context, brokers []string, store checkpoint.Store, tenants map[string]pipeline.Source) error {
	p, err := pipeline.NewDynamic()
	if err != nil {
		return err
	}
	shared := pipeline.NewSharedSender(pipeline.Brokers(brokers, nil))
	for id, source := range tenants {
		if err := p.Add(pipeline.Stream{ID: id, Source: source, Destination: "main", Shared: shared, Store: store}); err != nil {
			return err
		}
	}
	return p.Run(ctx) // Add and Remove also work while it runs
}

func TestTenantsShareASender(t *testing.T) {
	k := newKafka(t)
	k.runUntil("orders", 2*len(orders), func(ctx context.Context) error {
		return runTenants(ctx, k.brokers, mocks.NewStore(), map[string]pipeline.Source{"a": source, "b": source})
	})
}

func filterErrors(ctx context.Context, brokers []string) error {
	source, err := group.NewSource(brokers, "error-filter", []string{"logs"},
		func(_ context.Context, m *sarama.ConsumerMessage) ([]producer.Record, error) {
			if !bytes.HasPrefix(m.Value, []byte("ERROR")) {
				return nil, nil // the offset still advances
			}
			return []producer.Record{group.Copy(m, "errors")}, nil
		})
	if err != nil {
		return err
	}
	return pipeline.Run(ctx, pipeline.Stream{ID: "errors", Source: source, Dial: pipeline.Brokers(brokers, nil)})
}

func TestGroupFilters(t *testing.T) {
	k := newKafka(t)
	k.produce("logs", "INFO one", "ERROR two")
	k.runUntil("errors", 1, func(ctx context.Context) error { return filterErrors(ctx, k.brokers) })
}

func TestRoutes(t *testing.T) {
	p, err := pipeline.New([]pipeline.Stream{orderStream(mocks.NewCluster().Dial)})
	require.NoError(t, err)
	require.NoError(t, p.Run(t.Context()))
	mux, registry := http.NewServeMux(), prometheus.NewRegistry()

	registry.MustRegister(metrics.NewPipelineCollector(p)) // or NewSenderCollector(name, sender)
	mux.Handle("/metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{}))
	mux.Handle("/", p) // answers /status, /healthz and /readyz

	for route, want := range map[string]string{"/metrics": "pawl_state", "/status": "finished", "/healthz": "ok", "/readyz": "ok"} {
		reply := httptest.NewRecorder()
		mux.ServeHTTP(reply, httptest.NewRequest(http.MethodGet, route, nil))
		assert.Contains(t, reply.Body.String(), want, route)
	}
}

func TestTraceTravelsInAHeader(t *testing.T) {
	cluster, tracer := mocks.NewCluster(), trace.NewTracerProvider().Tracer("shop")
	placeOrder := func(ctx context.Context, dial pipeline.Dialer) error {
		sender, err := dial(ctx, otelpawl.WithTracing()) // or as an option of producer.Dial or pipeline.Brokers
		if err != nil {
			return err
		}
		ctx, span := tracer.Start(ctx, "place order")
		defer span.End()
		return errors.Join(sender.Send(ctx, producer.Record{Topic: "orders"}), sender.Close(ctx))
	}
	require.NoError(t, placeOrder(t.Context(), cluster.Dial))
	assert.Equal(t, "traceparent", cluster.Records()[0].Headers[0].Key)
}
