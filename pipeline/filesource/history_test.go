package filesource_test

import (
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/IBM/sarama"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pawl/pawl/internal/testsupport/logtest"
	"github.com/pawl/pawl/pipeline"
	"github.com/pawl/pawl/pipeline/filesource"
	"github.com/pawl/pawl/producer"
)

var seeds = flag.Uint64("seeds", 15, "how many histories the property test tries")

// Three logs in one folder are rotated in three ways, while two relays with standby and a limit on the files come and
// go, and Kafka fails. Every line arrives whole and in order, and twice only after a failure. Run more with -seeds.
func TestNoLineIsLostFromASet(t *testing.T) {
	for seed := range *seeds {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			inFolder(t, func(r *rig) { tryHistory(r, rand.New(rand.NewPCG(seed, 24))) })
		})
	}
}

func tryHistory(r *rig, random *rand.Rand) {
	var story []string
	var writers []*logtest.Writer
	for _, stem := range []string{"app", "app-error", "web"} {
		w := &logtest.Writer{Folder: r.Folder, Style: logtest.RandomStyle(random), Stem: stem, Random: random, Story: &story}
		w.Keep = 0
		w.Tell("%s: %+v", stem, w.Style)
		r.Add(stem+".log", w.Header)
		writers = append(writers, w)
	}
	patterns, maxFiles := []string{[]string{"*.log", "*.log*", "**/*"}[random.IntN(3)]}, 1+random.IntN(3)
	opts := []filesource.Option{filesource.WithRotatedDir("old"), filesource.WithRotationWait(time.Second), filesource.WithMaxFiles(maxFiles)}
	report := func() string {
		return fmt.Sprintf("%s, %d at once\n%s\n%s", patterns, maxFiles, strings.Join(story, "\n"), r.Logged())
	}
	r.options = []pipeline.Option{pipeline.WithStandby(), pipeline.WithMaxRestarts(-1)}
	_, err := r.runSet(r.Context(), patterns, opts...)
	require.NoError(r, err)

	var relays [2]func() error
	toggle := func(i int) {
		if writers[0].Tell("toggle relay %d", i); relays[i] == nil {
			relays[i] = background(r.Context(), func(ctx context.Context) error {
				_, err := r.runSet(ctx, patterns, append(slices.Clip(opts), filesource.WithFollow())...)
				return err
			})
			r.pass(0)
			return
		}
		require.EqualError(r, relays[i](), context.Canceled.Error(), report())
		relays[i] = nil
	}
	failed := false
	for range 50 {
		switch w, n := writers[random.IntN(len(writers))], random.IntN(40); {
		case n < 18:
			w.Write()
		case n < 26:
			w.Rotate()
		case n < 32:
			r.pass(3 * time.Second)
		case n < 39:
			toggle(random.IntN(2))
		default:
			w.Tell("Kafka fails")
			r.cluster.FailRecords(func(producer.Record) error { return sarama.ErrNotEnoughReplicas })
			w.Write()
			r.pass(time.Second)
			r.cluster.FailRecords(nil)
			failed = true
		}
	}
	if relays[0] == nil {
		toggle(0)
	}
	r.pass(2 * time.Minute)
	for i, running := range relays {
		if running != nil {
			toggle(i)
		}
	}

	for _, w := range writers {
		var got, want []string
		for _, value := range r.values() {
			if strings.HasPrefix(value, "<"+w.Stem+" ") && (!failed || !slices.Contains(got, value)) {
				got = append(got, value)
			}
		}
		for n := range w.Written {
			want = append(want, w.Line(n+1))
		}
		if w.KeepsOrder() {
			require.Equal(r, want, got, report())
		} else {
			require.ElementsMatch(r, want, got, report())
		}
	}
	assert.Len(r, r.logs(), len(writers), report())
}

func TestStandbySendsALogThatIsMadeAgainAfterATakeover(t *testing.T) {
	for _, absentFor := range []time.Duration{25 * time.Second, time.Minute} {
		withFile(t, "a\n", func(r *rig) {
			r.Add("other.log", "")
			r.options = []pipeline.Option{pipeline.WithStandby()}
			stopHolder, stopStandby := r.followSet("*.log"), r.followSet("*.log")
			r.Remove(live)
			r.pass(absentFor - 10*time.Second)
			require.Equal(r, context.Canceled, stopHolder())
			r.pass(5 * time.Second)
			r.Add(live, "b\n")
			r.pass(10 * time.Second) // a standby waits out a lease before it takes a stream that was removed
			require.Equal(r, context.Canceled, stopStandby())
			assert.Equal(r, []string{"a", "b"}, r.values(), "%v\n%s", absentFor, r.Logged())
		})
	}
}

func TestLateLinesAreSentWhileALogWaitsForItsTurn(t *testing.T) {
	withFile(t, "a\n", func(r *rig) {
		r.Add(live+".1", "before the stream\n")
		r.Add("a.log", "")
		stop := r.followSet("*.log", filesource.WithMaxFiles(1))
		r.Add(live+".1", "late\n")
		r.Add(live, "b\n")
		r.CopyTruncate("c\n")
		require.ErrorIs(r, stop(), context.Canceled)
		assert.Equal(r, []string{"a", "late", "b", "c"}, r.values())
	})
}
