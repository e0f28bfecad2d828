package filesource_test

import (
	"context"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/IBM/sarama"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pawl/pawl/pipeline"
	"github.com/pawl/pawl/pipeline/filesource"
	"github.com/pawl/pawl/producer"
)

func bytesRead(t *testing.T) (n int) {
	counts, err := os.ReadFile("/proc/self/io")
	require.NoError(t, err)
	_, err = fmt.Sscanf(string(counts), "rchar: %d", &n)
	require.NoError(t, err)
	return n
}

func TestRefusedLinesDoNotHaveTheFileReadAgain(t *testing.T) {
	withFile(t, strings.Repeat(strings.Repeat("x", 1023)+"\n", 8<<10), func(r *rig) {
		dead := map[string]bool{}
		r.deadLetter = func(_ context.Context, d pipeline.DeadLetter) error {
			dead[d.At.String()] = true
			return nil
		}
		r.cluster.FailRecords(func(record producer.Record) error {
			if string(record.Value) == "refused" {
				return sarama.ErrInvalidRecord
			}
			return nil
		})
		stop := r.follow(filesource.WithStartAtEnd())
		before := bytesRead(r.T)
		for range 5 {
			r.Add(live, "refused\nfine\n")
			r.pass(10 * time.Second)
		}
		assert.Less(r, bytesRead(r.T)-before, 1<<20, "the file has 8 MiB")
		stop()
		assert.Len(r, dead, 5)
		assert.GreaterOrEqual(r, r.pipeline.Load().Status()[0].Restarts, uint64(5))
	})
}

func TestGrowingFileIsNotReadAgain(t *testing.T) {
	text := strings.Repeat(strings.Repeat("x", 1023)+"\n", 8<<10)
	for name, tc := range map[string]struct {
		backup, gain string
		dead         int
	}{
		"its last line has no end": {gain: strings.Repeat("y", 1000), dead: 1},
		"a backup lies beside it":  {backup: text, gain: "y\n"},
	} {
		t.Run(name, func(t *testing.T) {
			withFile(t, text, func(r *rig) {
				var dead []pipeline.DeadLetter
				r.deadLetter = func(_ context.Context, d pipeline.DeadLetter) error {
					dead = append(dead, d)
					return nil
				}
				stop := r.follow(filesource.WithStartAtEnd(), filesource.WithMaxLineBytes(2000))
				r.Add(live+".1", tc.backup)
				r.pass(10 * time.Second)
				before := bytesRead(r.T)
				for range 200 {
					r.Add(live, tc.gain)
					r.pass(200 * time.Millisecond)
				}
				r.Add(live, "\nlast\n")
				r.pass(time.Second)
				assert.Less(r, bytesRead(r.T)-before, 4<<20, "the file has 8 MiB")
				stop()
				assert.Len(r, dead, tc.dead)
				assert.Equal(r, "last", r.values()[len(r.values())-1])
			})
		})
	}
}
