package filesource_test

import (
	"context"
	"errors"
	"fmt"
	"io"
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

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/internal/tail"
	"github.com/pawl/pawl/internal/testsupport/logtest"
	"github.com/pawl/pawl/pipeline"
	"github.com/pawl/pawl/pipeline/filesource"
	"github.com/pawl/pawl/producer"
)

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
		assert.Regexp(r, `^v2:0:3:21:[0-9a-f]{8}:[0-9a-f]{12}$`, string(records[1].Headers[1].Value))

		// A record's header is a position from which to go on.
		r.reset(r.headers(1)[0])
		require.NoError(r, r.relay(r.Context(), filesource.WithHeaders("app")))
		assert.Equal(r, r.headers(1)[1], r.headers(1)[2])
		assert.Equal(r, []string{`{"id":1}`, `{"id":"b"}`, `{"id":"b"}`}, r.values())
	})
}

func TestBadLineStopsAfterTheLinesBeforeItAndCanBeMended(t *testing.T) {
	const good = `{"id":1}` + "\n"
	for name, bad := range map[string]string{
		"no key":        `{"secret":1}`,
		"over a record": `{"id":"secret` + strings.Repeat("x", 2<<20) + `"}`,
		"over a line":   strings.Repeat("secret", 2<<20),
	} {
		t.Run(name, func(t *testing.T) {
			withFile(t, good+good+bad+"\n"+good, func(r *rig) {
				err := r.relay(r.Context(), filesource.WithKeyField("id"))
				r.requireFatal(err, "line 3")
				assert.NotContains(r, err.Error(), "secret")
				assert.Equal(r, 1, r.cluster.Dials())

				r.Rewrite(live, strings.Repeat(good, 4))
				require.NoError(r, r.relay(r.Context(), filesource.WithKeyField("id")))
				assert.Len(r, r.values(), 4)
			})
		})
	}
}

func TestDeadLettersAreWholeUpToTheLineLimit(t *testing.T) {
	big := strings.Repeat("x", 2<<20)
	withFile(t, "a\n"+big+"\n\nc\n"+big+big+"\nd\n", func(r *rig) {
		dead := map[string]string{}
		r.deadLetter = func(_ context.Context, d pipeline.DeadLetter) error {
			dead[d.At.String()] = string(d.Record.Value)
			return nil
		}
		r.expect([]string{"a", "c", "d"}, filesource.WithMaxLineBytes(3<<20))
		assert.Equal(r, map[string]string{"line 2": big, "line 5": ""}, dead)
	})
}

func TestChangedFileAndForeignPositionAreFatal(t *testing.T) {
	withFile(t, "head\na\n", func(r *rig) {
		require.NoError(r, r.relay(r.Context()))
		before := r.position()
		r.Replace(live, "head\nb\nc\n")
		err := r.relay(r.Context())
		r.requireFatal(err, "was replaced or edited")
		assert.ErrorIs(r, err, filesource.ErrChanged)
		assert.ErrorIs(r, err, pawl.ErrSourceFailed)
		assert.Equal(r, before, r.position())

		r.reset("42")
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
		r.Rewrite(live, "b\nhalf")
		time.Sleep(5 * time.Second)
		r.cluster.FailRecords(nil)
		time.Sleep(time.Minute)

		assert.Regexp(r, "^v2:1:1:", r.shortPosition(), "stored while the source waits")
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

func TestLineThatIsNotUTF8GetsOneWarningForItsFile(t *testing.T) {
	withFile(t, "ok\nP caf\xc3\nF \xa9\n", func(r *rig) {
		r.expect([]string{"ok", "P caf\xc3", "F \xa9"})
		assert.Equal(r, 1, strings.Count(r.Logged(), "not valid UTF-8"))
		assert.Regexp(r, "Latin-1.*app.log line=2", r.Logged())
	})
}

func TestCoveredStopsAtThePosition(t *testing.T) {
	withFile(t, "a\n\nb\n", func(r *rig) {
		require.NoError(r, r.relay(r.Context(), filesource.WithHeaders("app")))
		r.Rewrite(live, "a\n\nb\nc\n")
		require.NoError(r, os.Rename(r.path, r.path+".1"))

		var got []string
		_, err := tail.Covered(r.Context(), r.config(), r.position(), func(line *tail.Line) error {
			assert.Equal(r, r.cluster.Records()[len(got)].Headers[1].Value, []byte(line.ID.String()))
			got = append(got, fmt.Sprint(line.ID.Line, string(line.Text)))
			return nil
		})
		require.NoError(r, err)
		assert.Equal(r, []string{"1a", "3b"}, got)
	})
}

func TestCoveredFailsIfThePositionsFileWasReplaced(t *testing.T) {
	withFile(t, "a\n", func(r *rig) {
		r.expect([]string{"a"})
		r.Replace(live, "b\n")
		_, err := tail.Covered(r.Context(), r.config(), r.position(), func(*tail.Line) error { return nil })
		assert.ErrorIs(r, err, filesource.ErrChanged)
	})
}

func TestLinesWithNULsAreSentAsTheyAreOnlyWithAnyBytes(t *testing.T) {
	withFile(t, "1\x00A\x00alice\n2\x00B\x00bobby\n", func(r *rig) {
		r.requireFatal(r.relay(r.Context()), "binary data, or UTF-16 without")
		r.expect([]string{"1\x00A\x00alice", "2\x00B\x00bobby"}, filesource.WithAnyBytes())
	})
}

func TestCoveredHasWhatWasSentAndStillExists(t *testing.T) {
	inFolder(t, func(r *rig) {
		r.Add(live+".1", "before the stream\n")
		r.Add(live, "skipped\n")
		options := []filesource.Option{filesource.WithHeaders("app"), filesource.WithStartAtEnd()}
		r.expect(nil, options...)
		r.Add(live, "a\n")
		r.Rotate("b\n")
		r.Rotate("c\n")
		r.Rotate("d\n")
		r.expect([]string{"a", "b", "c", "d"}, options...)
		r.Compress(live+".3", ".gz")
		r.Remove(live + ".2")
		r.Add(live, "not yet\n")

		var got []string
		unread, err := tail.Covered(r.Context(), r.config(), r.position(), func(line *tail.Line) error {
			assert.Contains(r, r.headers(1), line.ID.String())
			got = append(got, filepath.Base(line.Path)+" "+string(line.Text))
			return nil
		})
		require.NoError(r, err)
		assert.Equal(r, []string{"app.log.3.gz a", "app.log.1 c", "app.log d"}, got)
		assert.EqualValues(r, 1, unread)
	})
}

func TestStartAtEndSkipsOnlyOnce(t *testing.T) {
	withFile(t, "a\nb\nha", func(r *rig) {
		r.follow(filesource.WithStartAtEnd())()
		r.Add(live, "lf\nc\n")
		r.expect([]string{"half", "c"}, filesource.WithStartAtEnd())
	})
}

func TestFollowWaitsForAFileThatDoesNotExistYet(t *testing.T) {
	inFolder(t, func(r *rig) {
		r.path = r.Path("later/" + live)
		stop := r.follow(filesource.WithStartAtEnd())
		assert.Contains(r, r.status().Waiting, "app.log")
		r.Add("later/"+live, "a\n")
		r.Rename("later/"+live, "later/"+live+".1")
		r.Add("later/"+live, "b\n")
		stop()
		assert.Equal(r, []string{"a", "b"}, r.values())
		assert.Empty(r, r.status().Waiting)
	})
}

func TestStartWithACheckpointWaitsOutARotation(t *testing.T) {
	withFile(t, "a\n", func(r *rig) {
		r.expect([]string{"a"})
		r.Add(live, "b\n")
		r.Rename(live, "on the way")
		r.Add(live, "c\n")
		time.AfterFunc(time.Second, func() { r.Rename("on the way", live+".1") })
		r.expect([]string{"b", "c"})
	})
}

func TestAcceptedLossIsCounted(t *testing.T) {
	withFile(t, "a\n", func(r *rig) {
		r.expect([]string{"a"})
		r.Rotate("lost\n")
		r.Rotate("c\n")
		r.Remove(live + ".1")
		r.requireFatal(r.relay(r.Context()), "numbered 1")
		r.expect([]string{"c"}, filesource.WithAcceptLoss())
		assert.EqualValues(r, 1, r.status().Losses)
		r.expect(nil)
	})
}

func TestCompressedInputIsReadAndResumed(t *testing.T) {
	for _, ext := range []string{".gz", ".zst"} {
		inFolder(t, func(r *rig) {
			r.path = r.Path("orders.jsonl" + ext)
			r.Add("orders.jsonl"+ext, logtest.Pack(r, ext, "\ufeffa\r\nb\r\nc"))
			r.expect([]string{"a", "b", "c"}, filesource.WithHeaders("app"))
			r.expect(nil)
			r.reset(r.headers(1)[0])
			r.expect([]string{"b", "c"})

			stop, more := r.follow(), logtest.Pack(r, ext, "\nd\n")
			r.Add("orders.jsonl"+ext, more[:7])
			r.pass(time.Minute)
			assert.Contains(r, r.status().Waiting, "yet to be completed")
			r.Add("orders.jsonl"+ext, more[7:])
			stop()
			assert.Equal(r, []string{"d"}, r.values()[5:])

			r.Add("orders.jsonl"+ext, more[:7])
			r.requireFatal(r.relay(r.Context()), "damaged or incomplete")
		})
	}
}

func TestPositionBeforeALine(t *testing.T) {
	withFile(t, "a\n\nb\nc", func(r *rig) {
		r.Add(live+".1", "older\n")
		r.expect([]string{"a", "b", "c"})
		for line, want := range map[int64][]string{1: {"a", "b", "c"}, 2: {"b", "c"}, 3: {"b", "c"}, 4: {"c"}, 5: nil} {
			position, err := tail.Before(r.Context(), r.path, line)
			require.NoError(r, err)
			r.reset(position)
			r.expect(want)
		}
		_, err := tail.Before(r.Context(), r.path, 6)
		assert.ErrorContains(r, err, "ends with line 4")

		short, err := tail.ShortPosition(r.position())
		require.NoError(r, err)
		assert.Regexp(r, `^v2:0:4:6:\w+:\w+$`, short)
		_, err = tail.ShortPosition("51")
		assert.ErrorContains(r, err, "not a file position")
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
		require.NoError(r, relay(r, strings.NewReader(logtest.Pack(r, ".zst", "c\n")))(r.Context()))
		require.NoError(r, relay(r, strings.NewReader("("))(r.Context()))
		assert.Equal(r, []string{"a", "b", "c", "("}, r.values())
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
