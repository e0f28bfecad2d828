package filesource_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"

	"github.com/IBM/sarama"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/checkpoint"
	"github.com/pawl/pawl/classify"
	"github.com/pawl/pawl/mocks"
	"github.com/pawl/pawl/pipeline"
	"github.com/pawl/pawl/pipeline/filesource"
	"github.com/pawl/pawl/producer"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var quiet = slog.New(slog.DiscardHandler)

// rig relays one file to a mock cluster.
type rig struct {
	*testing.T
	path       string
	cluster    *mocks.Cluster
	store      *mocks.Store
	deadLetter pipeline.DeadLetterFunc
}

func withFile(t *testing.T, content string, test func(r *rig)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		r := &rig{T: t, path: filepath.Join(t.TempDir(), "app.log"), cluster: mocks.NewCluster(), store: mocks.NewStore()}
		r.write(content)
		test(r)
	})
}

func (r *rig) write(content string) { require.NoError(r, os.WriteFile(r.path, []byte(content), 0o600)) }

func (r *rig) relay(ctx context.Context, opts ...filesource.Option) error {
	source, err := filesource.New(r.path, "logs", append(opts, filesource.WithLogger(quiet))...)
	if err != nil {
		return err
	}
	return r.run(ctx, source)
}

func (r *rig) run(ctx context.Context, source pipeline.Source) error {
	return pipeline.Run(ctx, pipeline.Stream{ID: "app", Source: source, Destination: "mock", Dial: r.cluster.Dial, Store: r.store, DeadLetter: r.deadLetter},
		pipeline.WithLogger(quiet))
}

// background runs until the returned function cancels it.
func background(ctx context.Context, run func(context.Context) error) (stop func() error) {
	ctx, cancel := context.WithCancel(ctx)
	done := make(chan error, 1)
	go func() { done <- run(ctx) }()
	return func() error {
		cancel()
		return <-done
	}
}

func (r *rig) values() (values []string) {
	for _, record := range r.cluster.Records() {
		values = append(values, string(record.Value))
	}
	return values
}

func (r *rig) position() string {
	info, err := checkpoint.NewRegistry(r.store).Get(r.Context(), "app")
	require.NoError(r, err)
	return info.Position
}

func (r *rig) requireFatal(err error, cause string) {
	r.Helper()
	require.ErrorContains(r, err, cause)
	assert.Equal(r, classify.Fatal, classify.Classify(err).Disposition)
}

func TestRecordsHaveKeysAndPositions(t *testing.T) {
	withFile(t, "{\"id\":1}\r\n\n{\"id\":\"b\"}", func(r *rig) {
		for range 2 {
			require.NoError(r, r.relay(r.Context(), filesource.WithKeyField("id"), filesource.WithHeaders("app")))
		}
		records := r.cluster.Records()
		require.Len(r, records, 2, "the second run sends nothing")
		assert.Equal(r, "1", string(records[0].Key))
		assert.Equal(r, "b", string(records[1].Key))
		assert.Equal(r, producer.Header{Key: "pawl-stream", Value: []byte("app")}, records[1].Headers[0])
		assert.Equal(r, "pawl-position", records[1].Headers[1].Key)
		assert.Regexp(r, `^v1:0:3:21:[0-9a-f]{8}$`, string(records[1].Headers[1].Value))

		// A record's header is a position from which to go on.
		require.NoError(r, checkpoint.NewRegistry(r.store).Reset(r.Context(), checkpoint.Stream{ID: "app"}, string(records[0].Headers[1].Value)))
		require.NoError(r, r.relay(r.Context()))
		assert.Equal(r, []string{`{"id":1}`, `{"id":"b"}`, `{"id":"b"}`}, r.values())
	})
}

func TestBadLineStopsAfterTheLinesBeforeItAndCanBeMended(t *testing.T) {
	const good = `{"id":1}` + "\n"
	for name, bad := range map[string]string{
		"no key":        `{"secret":1}`,
		"not UTF-8":     "{\"id\":\"secret\xe9\"}",
		"over a record": `{"id":"secret` + strings.Repeat("x", 2<<20) + `"}`,
		"over a line":   strings.Repeat("secret", 2<<20),
	} {
		t.Run(name, func(t *testing.T) {
			withFile(t, good+good+bad+"\n"+good, func(r *rig) {
				err := r.relay(r.Context(), filesource.WithKeyField("id"))
				r.requireFatal(err, "line 3")
				assert.NotContains(r, err.Error(), "secret")
				assert.Equal(r, 1, r.cluster.Dials())

				r.write(strings.Repeat(good, 4))
				require.NoError(r, r.relay(r.Context(), filesource.WithKeyField("id")))
				assert.Len(r, r.values(), 4)
			})
		})
	}
}

func TestDeadLettersAreWholeOrTheRunStops(t *testing.T) {
	big := strings.Repeat("x", 2<<20)
	withFile(t, "a\n"+big+"\nb\xff\nc\n"+big+big+"\nd\n", func(r *rig) {
		dead := map[string]string{}
		r.deadLetter = func(_ context.Context, d pipeline.DeadLetter) error {
			dead[d.At.String()] = string(d.Record.Value)
			return nil
		}
		r.requireFatal(r.relay(r.Context(), filesource.WithMaxLineBytes(3<<20)), "line 5 is longer")
		assert.Equal(r, map[string]string{"line 2": big, "line 3": "b\xff"}, dead)
		assert.Equal(r, []string{"a", "c"}, r.values())
		assert.Regexp(r, "^v1:0:4:", r.position())
	})
}

func TestChangedFileAndForeignPositionAreFatal(t *testing.T) {
	withFile(t, "head\na\n", func(r *rig) {
		require.NoError(r, r.relay(r.Context()))
		before := r.position()
		r.write("head\nb\nc\n")
		err := r.relay(r.Context())
		r.requireFatal(err, "reset the stream")
		assert.ErrorIs(r, err, filesource.ErrChanged)
		assert.ErrorIs(r, err, pawl.ErrSourceFailed)
		assert.Equal(r, before, r.position())

		require.NoError(r, checkpoint.NewRegistry(r.store).Reset(r.Context(), checkpoint.Stream{ID: "app"}, "42"))
		r.requireFatal(r.relay(r.Context()), "not a file position")
		assert.Len(r, r.values(), 2)
	})
}

func TestRotationBeforeTheFirstAcknowledgementLosesNothing(t *testing.T) {
	withFile(t, "a\n", func(r *rig) {
		r.cluster.FailRecords(func(producer.Record) error { return sarama.ErrNotEnoughReplicas })
		stop := background(r.Context(), func(ctx context.Context) error { return r.relay(ctx, filesource.WithFollow()) })
		time.Sleep(5 * time.Second)
		require.NoError(r, os.Rename(r.path, r.path+".1"))
		r.write("b\nhalf")
		time.Sleep(5 * time.Second)
		r.cluster.FailRecords(nil)
		time.Sleep(time.Minute)

		assert.Regexp(r, "^v1:1:1:", r.position(), "stored while the source waits")
		require.ErrorIs(r, stop(), context.Canceled)
		assert.Equal(r, []string{"a", "b"}, r.values())
	})
}

func TestCancellingRepeatsNoLine(t *testing.T) {
	const count = 3000
	withFile(t, strings.Repeat(strings.Repeat("x", 100)+"\n", count), func(r *rig) {
		ctx, cancel := context.WithCancel(r.Context())
		defer cancel()
		seen := 0
		r.cluster.FailRecords(func(producer.Record) error {
			if seen++; seen == 700 {
				cancel()
			}
			return nil
		})
		source, err := filesource.New(r.path, "logs")
		require.NoError(r, err)
		dial := func(ctx context.Context, opts ...producer.Option) (*producer.NonTransactionalSender, error) {
			return r.cluster.Dial(ctx, append(opts, producer.WithMaxBufferedBytes(1))...) // every Send waits
		}
		require.ErrorIs(r, pipeline.Run(ctx, pipeline.Stream{ID: "app", Source: source, Destination: "mock", Dial: dial, Store: r.store}), context.Canceled)
		require.Less(r, len(r.values()), count)
		require.NoError(r, r.relay(r.Context()))
		assert.Len(r, r.values(), count)
	})
}

func TestCoveredStopsAtThePosition(t *testing.T) {
	withFile(t, "a\n\nb\n", func(r *rig) {
		require.NoError(r, r.relay(r.Context(), filesource.WithHeaders("app")))
		r.write("a\n\nb\nc\n")
		require.NoError(r, os.Rename(r.path, r.path+".1"))

		var got []string
		require.NoError(r, filesource.Covered(r.Context(), r.path, r.position(), func(line filesource.Line) error {
			assert.Equal(r, r.cluster.Records()[len(got)].Headers[1].Value, line.Position)
			got = append(got, fmt.Sprint(line.Number, string(line.Text)))
			return nil
		}))
		assert.Equal(r, []string{"1a", "3b"}, got)
	})
}

func TestPipe(t *testing.T) {
	relay := func(r *rig, input io.Reader) func(context.Context) error {
		source, err := filesource.FromReader(input, "logs")
		require.NoError(r, err)
		return func(ctx context.Context) error { return r.run(ctx, source) }
	}
	withFile(t, "", func(r *rig) {
		require.NoError(r, relay(r, strings.NewReader("a\r\nb"))(r.Context()))
		assert.Equal(r, []string{"a", "b"}, r.values())
	})
	withFile(t, "", func(r *rig) {
		broken := errors.New("broken")
		require.ErrorIs(r, relay(r, io.MultiReader(strings.NewReader("a\nhalf"), iotest.ErrReader(broken)))(r.Context()), broken)
		assert.Equal(r, []string{"a"}, r.values())
		assert.Equal(r, 1, r.cluster.Dials())
	})
	withFile(t, "", func(r *rig) {
		input, writer := io.Pipe()
		defer writer.Close()
		stop := background(r.Context(), relay(r, input))
		_, err := io.WriteString(writer, "a\nhalf")
		require.NoError(r, err)
		synctest.Wait()
		began := time.Now()
		require.ErrorIs(r, stop(), context.Canceled)
		assert.Zero(r, time.Since(began), "a silent pipe does not hold up a stop")
		assert.Equal(r, []string{"a"}, r.values())
	})
}

func TestNewRefusesWhatItCannotRead(t *testing.T) {
	dir := t.TempDir()
	_, err := filesource.New(filepath.Join(dir, "absent"), "logs")
	assert.ErrorIs(t, err, os.ErrNotExist)
	_, err = filesource.New(dir, "logs")
	assert.ErrorContains(t, err, "is a folder")
	_, err = filesource.New(dir, "logs", filesource.WithMaxLineBytes(0))
	assert.ErrorContains(t, err, "WithMaxLineBytes")
}
