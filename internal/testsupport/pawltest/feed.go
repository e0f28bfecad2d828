//go:build unix

package pawltest

import (
	"bytes"
	"context"
	"fmt"
	"math/rand/v2"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/pawl/pawl/internal/wait"
)

// KeyField is the JSON field of a value that holds its key.
const KeyField = "key"

// KeysInARow is how many consecutive records have different keys.
const KeysInARow = 200

const valueStart = `{"n":`

// AppendKey appends the key of record n. A key has ten records that lie close
// together, so that no later one can make up for their disorder.
func AppendKey(to []byte, n int64) []byte {
	to = append(strconv.AppendInt(to, n/(10*KeysInARow), 10), '-')
	return strconv.AppendInt(to, n%KeysInARow, 10)
}

// AppendValue appends record n, which is about 30 bytes of JSON.
func AppendValue(to []byte, n int64) []byte {
	to = strconv.AppendInt(append(to, valueStart...), n, 10)
	to = AppendKey(append(to, `,"`+KeyField+`":"`...), n)
	return append(to, `"}`...)
}

func numberOf(value []byte) (int64, error) {
	digits, _, _ := bytes.Cut(bytes.TrimPrefix(value, []byte(valueStart)), []byte(","))
	n, err := strconv.ParseInt(string(digits), 10, 64)
	if err != nil {
		return 0, fmt.Errorf("%.200q is not a record of the feed", value)
	}
	return n, nil
}

// feedChunk is the most records that a feed writes in one call.
const feedChunk = 50_000

// Feed writes records, numbered from 1, in the background.
type Feed struct {
	t       testing.TB
	ending  atomic.Bool
	writing sync.Mutex
	done    chan struct{}
	written atomic.Int64
	err     error
}

// StartFeed spreads at least total records over a span of time, and then goes on
// at a quarter of that rate, so that no fault meets an idle pipeline.
func StartFeed(ctx context.Context, t testing.TB, total int64, span time.Duration, write func(ctx context.Context, first, last int64) error) *Feed {
	return StartBursts(ctx, t, total, span, 20*time.Millisecond, write)
}

// StartBursts is StartFeed with pauses of about this length between writes. Longer ones
// mean fewer requests, and those are what costs the brokers most.
func StartBursts(ctx context.Context, t testing.TB, total int64, span, pause time.Duration, write func(ctx context.Context, first, last int64) error) *Feed {
	f := &Feed{t: t, done: make(chan struct{})}
	ctx, cancel := context.WithCancel(ctx)
	t.Cleanup(func() {
		cancel()
		<-f.done
	})
	go func() {
		defer close(f.done)
		for began := time.Now(); f.err == nil && (!f.ending.Load() || f.Written() < total); {
			share := float64(time.Since(began)) / float64(span)
			due := int64(float64(total) * min(share, 1+(share-1)/4))
			if f.ending.Load() {
				due = total
			}
			if last := min(due, f.Written()+feedChunk); last > f.Written() {
				f.writing.Lock()
				f.err = write(ctx, f.Written()+1, last)
				f.written.Store(last)
				f.writing.Unlock()
			}
			if f.err == nil {
				f.err = ctx.Err()
			}
			if f.Written() >= due {
				wait.Sleep(ctx, pause/2+rand.N(pause))
			}
		}
	}()
	return f
}

// Written returns the number of the last record so far.
func (f *Feed) Written() int64 { return f.written.Load() }

// Pause keeps the feed from writing until resume is called. It then makes up for the time.
func (f *Feed) Pause() (resume func()) {
	f.writing.Lock()
	return f.writing.Unlock
}

// End writes what is missing of the total at once, and returns the last number.
func (f *Feed) End() int64 {
	f.t.Helper()
	f.ending.Store(true)
	<-f.done
	require.NoError(f.t, f.err)
	return f.Written()
}
