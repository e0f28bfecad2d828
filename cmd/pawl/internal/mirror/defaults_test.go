package mirror

import (
	"crypto/rand"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/pawl/pawl/cmd/pawl/internal/exit"
	"github.com/pawl/pawl/internal/testsupport/testlog"
)

// get returns what a mirror with --listen answers on route, or "" before it is served.
func get(log *testlog.Log, route string) string {
	for _, line := range log.With("serving /status") {
		_, address, _ := strings.Cut(strings.TrimSpace(line), "address=")
		response, err := (&http.Client{Transport: &http.Transport{DisableKeepAlives: true}}).Get("http://" + address + route)
		if err == nil {
			defer response.Body.Close()
			body, _ := io.ReadAll(response.Body)
			return fmt.Sprintf("%d %s", response.StatusCode, body)
		}
	}
	return ""
}

// inTurn is done once each step has returned true. A step is called until it does.
func inTurn(steps ...func(*testlog.Log) bool) func(*testlog.Log) bool {
	return func(log *testlog.Log) bool {
		if len(steps) > 0 && steps[0](log) {
			steps = steps[1:]
		}
		return len(steps) == 0
	}
}

func shows(route string, texts ...string) func(*testlog.Log) bool {
	return func(log *testlog.Log) bool {
		answer := get(log, route)
		for _, text := range texts {
			if !strings.Contains(answer, text) {
				return false
			}
		}
		return true
	}
}

func then(act func()) func(*testlog.Log) bool {
	return func(*testlog.Log) bool { act(); return true }
}

func TestKeylessRecordsStayTogetherAndKeysGoWhereJavaPutsThem(t *testing.T) {
	const keyless = 200
	for _, engine := range []string{"sarama", "franz"} {
		t.Run(engine, func(t *testing.T) {
			t.Parallel()
			c := newMirrorCluster(t, "east")
			c.create(t, 5, "in")
			c.create(t, 3, "out")
			var records []*kgo.Record
			for i := range keyless {
				value := fmt.Appendf(nil, "%04d%1000s", i, "")
				records = append(records, &kgo.Record{Topic: "in", Partition: 2, Value: value}, &kgo.Record{Topic: "in", Partition: 4, Value: value})
			}
			records = append(records, &kgo.Record{Topic: "in", Partition: 2, Key: []byte("abc")}) // its hash is 479470107
			require.NoError(t, c.client(t, kgo.RecordPartitioner(kgo.ManualPartitioner())).ProduceSync(t.Context(), records...).FirstErr())
			c.mirrorUntil(t, "--from-topic in --topic out --engine "+engine, func(*testlog.Log) bool {
				return c.count("out", 0)+c.count("out", 1)+c.count("out", 2) == int64(len(records))
			})
			require.Equal(t, []int64{1, keyless, keyless}, []int64{c.count("out", 0), c.count("out", 1), c.count("out", 2)})

			for reader, read := c.client(t, kgo.ConsumeTopics("out")), 0; read < len(records); {
				for r := range reader.PollFetches(t.Context()).RecordsAll() {
					if read++; r.Key == nil {
						require.Equal(t, fmt.Sprintf("%04d", r.Offset), string(r.Value[:4]))
					}
				}
			}
		})
	}
}

func TestOnlyTheOutputTopicLimitsARecordsSize(t *testing.T) {
	const small = 3000
	noise := func(size int) []byte {
		value := make([]byte, size)
		_, _ = rand.Read(value) // it never fails
		return value
	}
	for _, engine := range []string{"sarama", "franz"} {
		t.Run(engine, func(t *testing.T) {
			t.Parallel()
			c := newMirrorCluster(t, "east")
			for _, topic := range []string{"big", "copy.big"} {
				require.NoError(t, c.CreateTopic(topic, 1, map[string]string{"max.message.bytes": "5000000"}))
			}
			c.create(t, 1, "copy.a")
			large := &kgo.Record{Topic: "big", Value: noise(2_000_000)}
			require.NoError(t, c.client(t, kgo.ProducerBatchMaxBytes(5_000_000)).ProduceSync(t.Context(), large).FirstErr())
			var records []*kgo.Record
			for range small { // together they exceed the usual limit, which "copy.a" has
				records = append(records, &kgo.Record{Value: noise(4000)})
			}
			require.NoError(t, c.client(t).ProduceSync(t.Context(), records...).FirstErr())

			_, output := c.mirrorUntil(t, "--from-topic a,big --topic copy.{topic} --engine "+engine, func(*testlog.Log) bool {
				return c.count("copy.big", 0) == 1 && c.count("copy.a", 0) >= small
			})
			assert.Contains(t, output, "mirror stopped: 3001 records acknowledged")
			assert.NotContains(t, output, "restart")

			status, output := c.mirror(t, 0, "--group other --from-topic big --topic b --engine "+engine)
			assert.Equal(t, exit.Failure, status)
			assert.Contains(t, output, "max.message.bytes")
		})
	}
}

func TestTopicWithoutAnOutputFailsReadinessAndVerification(t *testing.T) {
	t.Parallel()
	c := newMirrorCluster(t, "east")
	c.create(t, 1, "copy.a")
	c.write(t, "a", 0, 2)
	c.write(t, "b", 0, 3)
	const route = "--from-pattern a|b --topic copy.{topic}"
	_, output := c.mirrorUntil(t, route+" --discovery-interval 50ms --listen 127.0.0.1:0", inTurn(
		func(*testlog.Log) bool { return c.committed() == 2 },
		shows("/readyz", "503 ", `create the output "copy.b" for "b"`),
		shows("/status", `"failing": true`, `"missing_topic"`),
		then(func() {
			output := c.verify(t, exit.Failure, route)
			assert.Contains(t, output, "copy.a verified: 2 records, 0 missing")
			assert.Contains(t, output, `--from-pattern matches "b"`)
			c.create(t, 1, "copy.b")
		}),
		func(*testlog.Log) bool { return c.GroupInfo("g").Commits["b"][0].Offset == 3 },
		shows("/readyz", "200 ok"),
		shows("/status", `"failing": false`, `"restarts": 0`, `"restarts_left": -1`),
	))
	assert.Equal(t, 1, strings.Count(output, "create the output"), "it warns once")
	c.verify(t, exit.OK, route)
}

func TestOutageOfAnIdleMirrorsOutputShowsAsFailing(t *testing.T) {
	t.Parallel()
	east, west := newMirrorCluster(t, "east"), newMirrorCluster(t, "west")
	east.write(t, "a", 0, 1)
	var down atomic.Bool
	west.Control(func(kmsg.Request) (kmsg.Response, error, bool) {
		west.KeepControl()
		return nil, io.EOF, down.Load()
	})
	east.mirrorUntil(t, "--from-topic a --topic a --discovery-interval 50ms --listen 127.0.0.1:0 --to-brokers "+west.addr, inTurn(
		func(*testlog.Log) bool { return east.committed() == 1 },
		shows("/status", `"failing": false`),
		then(func() { down.Store(true) }),
		shows("/status", `"failing": true`, "the output: "),
		then(func() { down.Store(false) }),
		shows("/status", `"failing": false`, `"running"`),
	))
}
