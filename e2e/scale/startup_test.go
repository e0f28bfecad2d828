//go:build e2e && linux

package scale

import (
	"context"
	"database/sql"
	"fmt"
	"log/slog"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kfake"

	"github.com/pawl/pawl/checkpoint"
	"github.com/pawl/pawl/checkpoint/filestore"
	"github.com/pawl/pawl/checkpoint/pgstore"
	"github.com/pawl/pawl/internal/testsupport/pgtest"
	"github.com/pawl/pawl/pipeline"
	"github.com/pawl/pawl/producer"
)

func fakeKafka(b *testing.B) pipeline.Dialer {
	cluster, err := kfake.NewCluster(kfake.NumBrokers(1), kfake.SeedTopics(3, "t"))
	require.NoError(b, err)
	b.Cleanup(cluster.Close)
	return pipeline.Brokers(cluster.ListenAddrs(), nil)
}

// eachSize runs bench on each store, empty, for each number of streams.
func eachSize(b *testing.B, bench func(b *testing.B, store checkpoint.Store, streams int)) {
	postgres := pgtest.Start(b, "fsync=on")
	for _, n := range []int{1, 1000, 10_000} {
		b.Run(fmt.Sprint("folder/", n), func(b *testing.B) {
			store, err := filestore.Open(b.TempDir())
			require.NoError(b, err)
			bench(b, store, n)
			b.ReportMetric(0, "ns/op")
		})
		b.Run(fmt.Sprint("postgres/", n), func(b *testing.B) {
			db, err := sql.Open("pgx", postgres.NewDatabase(b))
			require.NoError(b, err)
			defer db.Close()
			db.SetMaxOpenConns(8)
			db.SetMaxIdleConns(8)
			store, err := pgstore.Open(b.Context(), db)
			require.NoError(b, err)
			bench(b, store, n)
			b.ReportMetric(0, "ns/op")
		})
	}
}

// replica is a pipeline whose streams each send one record, and then wait.
type replica struct {
	checkpoint.Store
	*pipeline.Pipeline
	cutOff  atomic.Bool   // from the store, which to a standby is a crash
	sending chan struct{} // gets a value for each stream that has sent its record
	stop    func()
}

func (r *replica) Put(ctx context.Context, key string, value []byte, version string) (string, error) {
	if r.cutOff.Load() {
		return "", syscall.ECONNRESET
	}
	return r.Store.Put(ctx, key, value, version)
}

func startReplica(b *testing.B, dial pipeline.Dialer, store checkpoint.Store, n int, opts ...pipeline.Option) *replica {
	r := &replica{Store: store, sending: make(chan struct{}, n)}
	shared, streams := pipeline.NewSharedSender(dial), make([]pipeline.Stream, n)
	for i := range streams {
		first := true
		read := func(ctx context.Context, _ string, out *pipeline.Output) error {
			if err := out.Send(ctx, producer.Record{Topic: "t", Value: make([]byte, 100)}); err != nil {
				return err
			}
			if first {
				r.sending <- struct{}{}
			}
			first = false
			<-ctx.Done()
			return nil
		}
		streams[i] = pipeline.Stream{ID: fmt.Sprint("s", i), Source: pipeline.Source{Identity: "one", Read: read}, Destination: "kafka", Shared: shared, Store: r}
	}
	var err error
	r.Pipeline, err = pipeline.New(streams, append(opts, pipeline.WithLogger(slog.New(slog.DiscardHandler)))...)
	require.NoError(b, err)
	ctx, cancel := context.WithCancel(b.Context())
	done := make(chan struct{})
	go func() { _ = r.Run(ctx); close(done) }()
	r.stop = func() { cancel(); <-done }
	return r
}

// await reports how long it takes until every stream has sent a record, and how many failures that cost.
func (r *replica) await(b *testing.B, what string, since time.Time) {
	limit := time.After(40 * time.Second)
	for range cap(r.sending) {
		select {
		case <-r.sending:
		case <-limit:
			b.Fatal(what, "takes too long")
		}
	}
	b.ReportMetric(time.Since(since).Seconds(), what+"-s")
	var failures uint64
	for _, st := range r.Status() {
		for _, f := range st.Failures {
			failures += f.Count
		}
	}
	b.ReportMetric(float64(failures), what+"-failures")
}

// BenchmarkStartUp starts streams that are new, stops them, and starts them again.
func BenchmarkStartUp(b *testing.B) {
	dial := fakeKafka(b)
	eachSize(b, func(b *testing.B, store checkpoint.Store, n int) {
		for _, what := range []string{"first", "again"} {
			began := time.Now()
			r := startReplica(b, dial, store, n)
			defer r.stop()
			r.await(b, what, began)
			began = time.Now()
			r.stop()
			b.ReportMetric(time.Since(began).Seconds(), "stop-s")
		}
	})
}

// BenchmarkTakeover has a standby take all streams after a clean stop, and a second one after a crash.
func BenchmarkTakeover(b *testing.B) {
	dial := fakeKafka(b)
	eachSize(b, func(b *testing.B, store checkpoint.Store, n int) {
		if _, folder := store.(*filestore.Store); folder && n > 1000 {
			b.Skip("the leases need 5,000 saves a second, which is more than a folder takes")
		}
		holder := startReplica(b, dial, store, n, pipeline.WithStandby())
		defer holder.stop()
		holder.await(b, "first", time.Now())
		for _, what := range []string{"handover", "crash"} {
			standby := startReplica(b, dial, store, n, pipeline.WithStandby())
			defer standby.stop()
			time.Sleep(3 * time.Second)
			began := time.Now()
			holder.cutOff.Store(what == "crash")
			holder.stop()
			standby.await(b, what, began)
			holder = standby
		}
	})
}
