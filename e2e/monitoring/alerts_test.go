//go:build e2e

package monitoring

import (
	"context"
	"fmt"
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/IBM/sarama"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pawl/pawl/classify"
	"github.com/pawl/pawl/mocks"
	"github.com/pawl/pawl/pipeline"
	"github.com/pawl/pawl/producer"
)

const minute = time.Minute

// span says that an alert fires without a gap from one time to another, and no more after gone.
// A zero span lets it fire or not.
type span struct{ from, to, gone time.Duration }

func from(t time.Duration) span { return span{from: t, to: duration} }

// scenario names every alert that may fire in it.
type scenario struct {
	run    func(*world)
	alerts map[string]span
}

// silentThen dials senders whose records get no answer, and after n of them calls then.
func (w *world) silentThen(n int32, then pipeline.Dialer, opts ...producer.Option) pipeline.Dialer {
	var dials atomic.Int32
	return func(ctx context.Context, first ...producer.Option) (*producer.Sender, error) {
		if dials.Add(1) > n {
			return then(ctx, first...)
		}
		sender, _ := mocks.NewProducer(w, append(first, opts...)...)
		return sender, nil
	}
}

// kafkaDown has the cluster fall silent, and then refuse connections.
func kafkaDown(w *world, opts ...pipeline.Option) {
	w.cluster.FailDials(syscall.ECONNREFUSED)
	w.start(pipeline.Stream{Dial: w.silentThen(1, w.cluster.Dial)}, opts...)
}

func rejectOne(w *world, after time.Duration) {
	s := reading(func(ctx context.Context, from string, out *pipeline.Output) error {
		_ = sleep(ctx, after)
		_ = out.Reject(ctx, record, pipeline.Locator{}, nil)
		return steady(ctx, from, out)
	})
	s.DeadLetter = func(context.Context, pipeline.DeadLetter) error { return nil }
	w.start(s)
}

var retryAll = pipeline.WithDisposition(func(error, classify.Verdict) classify.Disposition { return classify.Retriable })

var scenarios = map[string]scenario{
	"healthy with a budget of three": {run: func(w *world) { w.start(pipeline.Stream{}, pipeline.WithMaxRestarts(3)) }},
	"idle after a few restarts": {run: func(w *world) {
		w.cluster.FailDials(syscall.ECONNREFUSED)
		w.start(reading(idle), pipeline.WithMaxRestarts(3))
		time.Sleep(1200 * time.Millisecond)
		w.cluster.FailDials(nil)
	}},
	"a clean takeover": {run: func(w *world) {
		w.at(5*minute, w.start(reporting(pipeline.SourceStatus{LagRecords: 5}, steady), pipeline.WithStandby()).stop)
		w.start(pipeline.Stream{}, pipeline.WithStandby())
	}},

	"Kafka is down for twenty minutes": {func(w *world) {
		kafkaDown(w)
		w.at(20*minute, func() { w.cluster.FailDials(nil) })
	}, map[string]span{
		"PawlStalled":       {45 * time.Second, 2*minute + 30*time.Second, 4 * minute},
		"PawlCannotDeliver": {2 * minute, 20 * minute, 23 * minute},
		"PawlKeepsFailing":  {gone: 23 * minute},
	}},
	"Kafka is down until the budget ends": {func(w *world) {
		kafkaDown(w, pipeline.WithMaxRestarts(4), pipeline.WithBackoff(minute, minute))
	}, map[string]span{
		"PawlStalled": {}, "PawlCannotDeliver": {2 * minute, 4 * minute, 8 * minute},
		"PawlRestartsRunningOut": {2*minute + 30*time.Second, 4 * minute, 7 * minute}, "PawlFailed": from(7 * minute),
	}},
	"Kafka connects and never answers": {func(w *world) {
		w.start(pipeline.Stream{Dial: w.silentThen(1000, nil, producer.WithDeliveryTimeout(8*time.Second))},
			pipeline.WithBackoff(time.Second, time.Second))
	}, map[string]span{"PawlCannotDeliver": from(3 * minute), "PawlKeepsFailing": from(8 * minute)}},
	"the store is down": {func(w *world) {
		w.start(pipeline.Stream{})
		w.at(minute, func() { w.store.FailReads(syscall.ECONNREFUSED); w.store.FailWrites(syscall.ECONNREFUSED) })
	}, map[string]span{"PawlCannotDeliver": from(3 * minute), "PawlKeepsFailing": {}}},
	"the process is gone": {func(w *world) {
		p := w.start(pipeline.Stream{})
		w.at(minute, func() { p.down = true })
		w.at(25*minute, func() { p.down = false })
	}, map[string]span{"PawlDown": {3 * minute, 25 * minute, 27 * minute}}},
	"a credential is refused": {func(w *world) {
		w.cluster.FailDials(sarama.ErrSASLAuthenticationFailed)
		w.start(pipeline.Stream{})
	}, map[string]span{"PawlAuthRefused": from(0)}},
	"a credential is renewed on an idle stream": {func(w *world) {
		w.cluster.FailDials(sarama.ErrSASLAuthenticationFailed)
		w.start(reading(idle), retryAll)
		w.at(10*minute, func() { w.cluster.FailDials(nil) })
	}, map[string]span{
		"PawlAuthRefused": {0, 10 * minute, 14 * minute}, "PawlCannotDeliver": {2 * minute, 10 * minute, 13 * minute}, "PawlKeepsFailing": {gone: 17 * minute},
	}},

	"the source waits, and fails, and waits": {func(w *world) {
		w.start(reporting(pipeline.SourceStatus{Waiting: "no broker"}, failAfter(2*minute)))
	}, map[string]span{"PawlCannotDeliver": from(2 * minute), "PawlKeepsFailing": {}}},
	"the source looks well until it fails": {func(w *world) {
		w.start(reading(failAfter(3 * minute)))
	}, map[string]span{"PawlKeepsFailing": from(11 * minute), "PawlCannotDeliver": {}}},
	"the source hangs": {func(w *world) {
		w.start(reporting(pipeline.SourceStatus{LagRecords: 7}, idle))
	}, map[string]span{"PawlSourceStuck": from(4 * minute)}},
	"the source never marks": {func(w *world) {
		w.start(reading(func(ctx context.Context, _ string, out *pipeline.Output) error {
			for sleep(ctx, time.Second) == nil {
				_ = out.Send(ctx, record)
			}
			return ctx.Err()
		}))
	}, map[string]span{"PawlCheckpointStuck": from(9 * minute)}},
	"the source is behind, and its slot keeps the log": {func(w *world) {
		w.start(reporting(pipeline.SourceStatus{Lag: time.Hour, RetainedBytes: 6 << 30}, steady))
	}, map[string]span{"PawlSourceBehind": from(11 * minute), "PawlRetainedLog": from(6 * minute)}},
	"input was lost before the first scrape": {func(w *world) {
		w.start(reporting(pipeline.SourceStatus{Losses: 1}, steady))
	}, map[string]span{"PawlInputLost": {0, 14 * minute, 16 * minute}}},
	"a table is out of sync for ten minutes": {func(w *world) {
		w.start(reading(func(ctx context.Context, from string, out *pipeline.Output) error {
			out.Report(pipeline.SourceStatus{OutOfSync: []pipeline.OutOfSync{{Table: "public.log", Code: "no_key"}}})
			defer time.AfterFunc(10*minute, func() { out.Report(pipeline.SourceStatus{}) }).Stop()
			return steady(ctx, from, out)
		}))
	}, map[string]span{"PawlTableOutOfSync": {0, 10 * minute, 13 * minute}}},
	"a dead letter before the first scrape": {func(w *world) { rejectOne(w, 0) }, map[string]span{"PawlDeadLetters": {0, 14 * minute, 16 * minute}}},
	"a later dead letter":                   {func(w *world) { rejectOne(w, 20*minute) }, map[string]span{"PawlDeadLetters": from(21 * minute)}},

	"the standby cannot dial": {func(w *world) {
		w.start(pipeline.Stream{}, pipeline.WithStandby())
		unreachable := mocks.NewCluster()
		unreachable.FailDials(syscall.ECONNREFUSED)
		w.start(pipeline.Stream{Dial: unreachable.Dial}, pipeline.WithStandby())
	}, map[string]span{"PawlStandbyNotReady": from(3 * minute)}},
	"no replica can dial": {func(w *world) {
		kafkaDown(w, pipeline.WithStandby())
		w.start(pipeline.Stream{}, pipeline.WithStandby())
	}, map[string]span{"PawlCannotDeliver": from(2 * minute), "PawlStalled": {}, "PawlStandbyNotReady": {}, "PawlKeepsFailing": {}}},

	"a quota slows a weak topic": {func(w *world) {
		w.start(pipeline.Stream{}).forced = map[string]string{"pawl_quota_throttled": "1", "pawl_oldest_pending_age_seconds": "40", "pawl_weak_topics": "1"}
	}, map[string]span{"PawlThrottled": from(11 * minute), "PawlWeakTopic": from(6 * minute)}},
	"a quota lets nothing through": {func(w *world) {
		w.start(pipeline.Stream{Dial: w.silentThen(1, nil, producer.WithDeliveryTimeout(time.Hour))}).forced = map[string]string{"pawl_quota_throttled": "1"}
	}, map[string]span{"PawlThrottled": {}, "PawlCannotDeliver": from(2 * minute)}},
}

func failAfter(d time.Duration) readFunc {
	return func(ctx context.Context, _ string, _ *pipeline.Output) error {
		if err := sleep(ctx, d); err != nil {
			return err
		}
		return syscall.ECONNRESET
	}
}

func TestAlerts(t *testing.T) {
	for name, s := range scenarios {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			others := fmt.Sprintf(`ALERTS{alertstate="firing",alertname!~%q}`, strings.Join(slices.Collect(maps.Keys(s.alerts)), "|"))
			checks := []check{noResult("count_over_time("+others+"[1h])", duration)}
			for alert, when := range s.alerts {
				firing := fmt.Sprintf(`ALERTS{alertstate="firing",alertname=%q}`, alert)
				for at := when.from; when.to > 0 && at <= when.to; at += scrapeEvery {
					checks = append(checks, someResult(firing, at))
				}
				if when.gone > 0 {
					checks = append(checks, noResult(fmt.Sprintf("count_over_time(%s[%v])", firing, duration-when.gone), duration))
				}
			}
			verify(t, observe(t, s.run), checks)
		})
	}
}

func TestEveryAlertIsTestedAndExplained(t *testing.T) {
	promtool(t, "check", "rules", "--lint-fatal", rulesFile)
	tested := map[string]bool{}
	for _, s := range scenarios {
		for alert, when := range s.alerts {
			if when.to > 0 {
				tested[alert] = true
			}
		}
	}
	for _, file := range []string{rulesFile, "../../docs/operations.md"} {
		text, err := os.ReadFile(file)
		require.NoError(t, err)
		named := slices.Compact(slices.Sorted(slices.Values(regexp.MustCompile(`Pawl[A-Z]\w+`).FindAllString(string(text), -1))))
		assert.Equal(t, slices.Sorted(maps.Keys(tested)), named, file)
	}
}
