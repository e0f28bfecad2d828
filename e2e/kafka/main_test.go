//go:build e2e && unix

package kafka

import (
	"context"
	"crypto/rand"
	"fmt"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/pawl/pawl/internal/testsupport/kafkatest"
)

const (
	brokersVariable = "PAWL_KAFKA_BROKERS"

	// patience bounds every wait. It is only ever reached by a test that fails.
	patience = 5 * time.Minute
)

// lazyCluster is opened by the first test that needs it, and closed by TestMain.
type lazyCluster struct {
	once    sync.Once
	cluster *kafkatest.Cluster
	err     error
}

var own, external lazyCluster

func (l *lazyCluster) get(t *testing.T, open func(context.Context) (*kafkatest.Cluster, error)) *kafkatest.Cluster {
	t.Helper()
	l.once.Do(func() {
		ctx, cancel := context.WithTimeout(context.Background(), 2*patience) // Maven may have to download
		defer cancel()
		l.cluster, l.err = open(ctx)
	})
	require.NoError(t, l.err)
	return l.cluster
}

func TestMain(m *testing.M) {
	code := m.Run()
	for _, l := range []*lazyCluster{&own, &external} {
		if l.cluster != nil {
			l.cluster.Close()
		}
	}
	// sarama's metrics start a ticker for the life of the process. The naive pipeline's
	// plain sarama opens circuit breakers, whose timers run for ten seconds.
	err := goleak.Find(
		goleak.IgnoreTopFunction("github.com/rcrowley/go-metrics.(*meterArbiter).tick"),
		goleak.IgnoreAnyFunction("github.com/eapache/go-resiliency/breaker.(*Breaker).timer"))
	if code == 0 && err != nil {
		fmt.Fprintln(os.Stderr, err)
		code = 1
	}
	os.Exit(code)
}

// cluster returns the cluster that the tests share, and heals it when the test
// ends. A test that hurts a broker or cuts connections must not call t.Parallel.
func cluster(t *testing.T) *kafkatest.Cluster {
	t.Helper()
	c := own.get(t, func(ctx context.Context) (*kafkatest.Cluster, error) {
		return kafkatest.Start(ctx, kafkatest.Config{})
	})
	t.Cleanup(func() {
		if t.Failed() {
			t.Log(c.Logs())
		}
		ctx, cancel := context.WithTimeout(context.Background(), patience)
		defer cancel()
		require.NoError(t, c.Heal(ctx))
	})
	return c
}

// anyCluster is for the tests named TestAnyCluster..., which need nothing but a
// plaintext listener. It prefers the cluster at $PAWL_KAFKA_BROKERS.
func anyCluster(t *testing.T) *kafkatest.Cluster {
	t.Helper()
	seeds := os.Getenv(brokersVariable)
	if seeds == "" {
		return cluster(t)
	}
	return external.get(t, func(ctx context.Context) (*kafkatest.Cluster, error) {
		return kafkatest.Connect(ctx, strings.Split(seeds, ","))
	})
}

func testContext(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	t.Cleanup(cancel)
	return ctx
}

func uniqueName() string { return "pawl-test-" + strings.ToLower(rand.Text()[:10]) }

// newTopic creates a topic that lasts as long as the test, and returns its name,
// which it makes up unless spec has one.
func newTopic(t *testing.T, c *kafkatest.Cluster, spec kafkatest.Topic) string {
	t.Helper()
	if spec.Name == "" {
		spec.Name = uniqueName()
	}
	require.NoError(t, c.CreateTopic(testContext(t), spec))
	t.Cleanup(func() {
		if t.Failed() {
			return // the brokers may be down
		}
		ctx, cancel := context.WithTimeout(context.Background(), patience)
		defer cancel()
		require.NoError(t, c.DeleteTopic(ctx, spec.Name))
	})
	return spec.Name
}
